#include "graph/io/ddg_header.h"

#include <algorithm>
#include <climits>
#include <cstring>

#include "graph/io/checksum.h"
#include "graph/io/files.h"
#include "graph/tensor/memory.h"

namespace dodiff {
namespace {

// A header is a preamble, the magic, and the fields of DdgHeader as they lie in memory.
constexpr size_t kPreambleBytes = 8;
constexpr std::string_view kMagic = "dodiff\r\n";
constexpr size_t kFieldsOffset = kPreambleBytes + kMagic.size();
static_assert(kFieldsOffset + sizeof(DdgHeader) == DdgHeader::kBytes);

/// In protobuf's wire format: `format_version`, and the tag and length of an unused field that spans the rest of the
/// file. So a reader that takes the file for a bare message still learns its version.
std::string preambleOf(const DdgHeader& header) {
  constexpr char kVersionTag = 0x08;
  constexpr char kUnusedTag = 0x7a;
  std::string preamble = {kVersionTag, kFormatVersion, kUnusedTag};
  for (uint64_t length = std::min<uint64_t>(header.fileBytes() - kPreambleBytes, INT_MAX);
       preamble.size() < kPreambleBytes; length >>= 7) {
    const bool isLast = preamble.size() + 1 == kPreambleBytes;
    preamble += static_cast<char>(isLast ? length : length | 0x80);
  }
  return preamble;
}

}  // namespace

void checkFormatVersion(uint32_t version) {
  if (version == 0) fail("the file is cut off or not a dodiff model: it has no format_version");
  if (version > kFormatVersion) {
    fail("the file has format version {}, but this release of dodiff reads only up to version {}; use a later release",
         version, kFormatVersion);
  }
}

bool DdgHeader::isAtStartOf(std::string_view bytes) {
  return bytes.size() >= kFieldsOffset && bytes.substr(kPreambleBytes).starts_with(kMagic);
}

DdgHeader DdgHeader::parse(std::string_view bytes) {
  checkFormatVersion(static_cast<unsigned char>(bytes.at(1)));
  if (bytes.size() < kBytes) fail("the file is cut off inside its header");
  DdgHeader header;
  std::memcpy(&header, &bytes[kFieldsOffset], sizeof header);
  if (header.messageBytes > INT_MAX || header.weightsBytes > INT64_MAX || !bytes.starts_with(preambleOf(header))) {
    fail("the file is damaged: its header contradicts itself");
  }
  return header;
}

uint64_t DdgHeader::weightsOffset() const { return alignUp(kBytes + messageBytes); }

std::string withDdgHeader(std::string_view message, uint64_t weightsBytes) {
  const DdgHeader header{message.size(), weightsBytes, checksumOf(message)};
  std::string bytes = preambleOf(header);
  bytes.append(kMagic).append(asText(std::as_bytes(std::span(&header, 1)))).append(message);
  bytes.resize(header.weightsOffset());
  return bytes;
}

}  // namespace dodiff
