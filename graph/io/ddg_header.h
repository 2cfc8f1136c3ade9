#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace dodiff {

/// The latest version of dodiff's own file format.
inline constexpr uint32_t kFormatVersion = 2;

/// Throws unless this release reads that version.
void checkFormatVersion(uint32_t version);

/// The start of a .ddg file. The protobuf message follows, and then, aligned, the weights. See docs/file-format.md.
/// A file of format 1 has no header: it is the message alone.
struct DdgHeader {
  static constexpr size_t kBytes = 40;

  static bool isAtStartOf(std::string_view bytes);
  /// Throws if the header is cut off, damaged or of a later version.
  static DdgHeader parse(std::string_view bytes);

  uint64_t weightsOffset() const;
  uint64_t fileBytes() const { return weightsOffset() + weightsBytes; }

  uint64_t messageBytes = 0;
  uint64_t weightsBytes = 0;
  uint64_t messageChecksum = 0;
};

/// All that a .ddg file holds before its weights.
std::string withDdgHeader(std::string_view message, uint64_t weightsBytes);

}  // namespace dodiff
