#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace dodiff::test {

/// Changes a few fields of a reader's protobuf file. Nearly every change of a byte stops at the parser; these get past
/// it. Values and whole messages may be taken over from `donor`, which may be the same file.
/// Absent if the reader's files are no protobuf, or either does not parse.
std::optional<std::string> withChangedFields(std::string_view reader, std::string_view bytes, std::string_view donor,
                                             uint64_t seed);

}  // namespace dodiff::test
