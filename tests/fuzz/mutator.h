#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace dodiff::test {

struct FileParts {
  std::string_view message;
  /// Absent unless the file has a sound .ddg header. Any other is taken for a bare message.
  std::optional<std::string_view> weights;
};

FileParts partsOf(std::string_view bytes);

/// Changes a few fields of a reader's protobuf file. Nearly every change of a byte stops at the parser; these get past
/// it, and past the checksum of a .ddg file. Values and whole messages may be taken over from `donor`, which may be the
/// same file. Absent if the reader's files are no protobuf, or either does not parse.
std::optional<std::string> withChangedFields(std::string_view reader, std::string_view bytes, std::string_view donor,
                                             uint64_t seed);

}  // namespace dodiff::test
