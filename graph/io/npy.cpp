#include "graph/io/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fmt/ranges.h>

#include "graph/io/atomic_file.h"
#include "graph/io/input_file.h"
#include "graph/io/raw_tensor.h"
#include "graph/tensor/layout.h"
#include "graph/tensor/memory.h"
#include "graph/tensor/type.h"

namespace dodiff {
namespace {

// A file begins with the magic, two bytes of version, and the length of the Python dictionary that follows.
constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;

struct TypeCode {
  DType dtype;
  std::string_view code;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({{DType::boolean, "b1"},
                                                     {DType::i8, "i1"},
                                                     {DType::i16, "i2"},
                                                     {DType::i32, "i4"},
                                                     {DType::i64, "i8"},
                                                     {DType::u8, "u1"},
                                                     {DType::u16, "u2"},
                                                     {DType::u32, "u4"},
                                                     {DType::u64, "u8"},
                                                     {DType::f16, "f2"},
                                                     {DType::f32, "f4"},
                                                     {DType::f64, "f8"}});

struct Header {
  DType dtype = DType::f32;
  bool bigEndian = false;
  bool fortranOrder = false;
  Sizes shape;
  /// Where the elements begin.
  size_t length = 0;
};

/// Removes the first `count` bytes of the header and returns them.
std::string_view take(std::string_view& rest, size_t count) {
  if (rest.size() < count) fail("the file is cut off inside its header");
  return std::exchange(rest, rest.substr(count)).substr(0, count);
}

std::string_view takeDictionary(std::string_view& rest) {
  if (rest.empty()) fail("the file is empty");
  if (rest.starts_with("PK")) fail("the file is an archive of named arrays; give it the extension .npz");
  if (!kMagic.starts_with(rest.substr(0, kMagic.size()))) fail("it is not a .npy file, which numpy.save writes");
  const int version = static_cast<unsigned char>(take(rest, kLengthOffset)[kMagic.size()]);
  if (version < 1 || version > 3) fail("the file has .npy version {}, but only 1 to 3 are known", version);
  const std::string_view lengthBytes = take(rest, version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
  uint32_t length = 0;
  std::memcpy(&length, lengthBytes.data(), lengthBytes.size());
  return take(rest, length);
}

/// The dictionary's text from the value of `key` on.
std::string_view valueOf(std::string_view dictionary, std::string_view key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  if (colon == std::string_view::npos) fail("the header is damaged: it lacks {:?}", key);
  return absl::StripLeadingAsciiWhitespace(dictionary.substr(colon + 1));
}

/// The text between the first character of `value`, which is among `openers`, and the next of `closers`.
std::string_view enclosed(std::string_view value, std::string_view openers, std::string_view closers) {
  const size_t end = value.find_first_of(closers, 1);
  if (value.find_first_of(openers) != 0 || end == std::string_view::npos) fail("the header is damaged");
  return value.substr(1, end - 1);
}

void parseElementType(std::string_view value, Header& header) {
  if (value.starts_with('[')) fail("the array is structured; save each of its fields as an array of its own");
  const std::string_view description = enclosed(value, "'\"", "'\"");
  const std::string_view code = description.substr(description.find_first_of("<>|=") == 0 ? 1 : 0);
  if (code.starts_with('O')) {
    fail("the array holds pickled Python objects, which only Python can read; save numbers of one type and shape");
  }
  for (const TypeCode& known : kTypeCodes) {
    if (known.code != code) continue;
    header.dtype = known.dtype;
    header.bigEndian = description.starts_with('>');
    return;
  }
  fail("the element type {:?} is not supported; use astype to get bool, integers or float16 to float64", description);
}

Sizes parseShape(std::string_view value) {
  Sizes shape;
  for (const std::string_view size : absl::StrSplit(enclosed(value, "(", ")"), ',', absl::SkipWhitespace())) {
    // Python 2 wrote an L after long integers.
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &shape.emplace_back())) {
      fail("the header is damaged: {:?} is not a size", size);
    }
  }
  return shape;
}

Header parseHeader(std::string_view dictionary) {
  Header header;
  parseElementType(valueOf(dictionary, "descr"), header);
  const std::string_view order = valueOf(dictionary, "fortran_order");
  header.fortranOrder = order.starts_with("True");
  if (!header.fortranOrder && !order.starts_with("False")) fail("the header is damaged: it gives no axis order");
  header.shape = parseShape(valueOf(dictionary, "shape"));
  return header;
}

/// Reads the header at the start of a file, and checks that the rest is as long as it says.
Header readHeader(std::string_view start, uint64_t fileBytes) {
  std::string_view rest = start;
  Header header = parseHeader(takeDictionary(rest));
  header.length = start.size() - rest.size();
  const uint64_t present = fileBytes - header.length;
  if (const size_t needed = byteCount(header.dtype, header.shape); present < needed) {
    fail("the file is cut off: {} takes {} bytes, but only {} are there", Type{header.dtype, toShape(header.shape)},
         needed, present);
  }
  checkByteCount(header.dtype, header.shape, present);
  return header;
}

void swapBytes(Tensor& tensor) {
  const size_t width = byteSize(tensor.dataType());
  for (std::span<std::byte> rest = tensor.mutableBytes(); !rest.empty(); rest = rest.subspan(width)) {
    std::ranges::reverse(rest.first(width));
  }
}

Tensor fromFortranOrder(const Tensor& stored) {
  std::vector<size_t> outermostFirst(stored.shape().size());
  std::iota(outermostFirst.rbegin(), outermostFirst.rend(), 0);
  Tensor tensor = Tensor::uninitialized(stored.dataType(), stored.shape());
  copyElements(stored.dataType(), stored.bytes().data(), Layout::packed(stored.shape(), outermostFirst),
               tensor.mutableBytes().data(), Layout::rowMajor(stored.shape()));
  return tensor;
}

Tensor inNativeOrder(const Header& header, Tensor stored) {
  if (header.bigEndian) swapBytes(stored);
  return header.fortranOrder ? fromFortranOrder(stored) : stored;
}

std::string printHeader(const Tensor& tensor) {
  const DType dtype = tensor.dataType();
  std::string dictionary =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", byteSize(dtype) == 1 ? '|' : '<',
                  std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype)->code, fmt::join(tensor.shape(), ", "),
                  tensor.rank() == 1 ? "," : "");
  // Spaces and a newline pad the header, so that the elements are aligned.
  constexpr size_t kStart = kLengthOffset + sizeof(uint16_t);
  const size_t length = alignUp(kStart + dictionary.size() + 1) - kStart;
  if (length > UINT16_MAX) fail("NumPy cannot hold an array of rank {}", tensor.rank());
  dictionary.resize(length - 1, ' ');
  const std::string versionAndLength = {1, 0, static_cast<char>(length & 0xff), static_cast<char>(length >> 8)};
  return std::string(kMagic) + versionAndLength + dictionary + '\n';
}

}  // namespace

NpyParts encodeNpy(const Tensor& tensor) {
  Tensor stored = tensor.dataType() == DType::bf16 ? tensor.castTo(DType::f32) : tensor;
  return {printHeader(stored), std::move(stored)};
}

Tensor decodeNpy(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  const Header header = readHeader(asText(bytes), bytes.size());
  return inNativeOrder(header,
                       tensorFromBytes(header.dtype, header.shape, bytes.subspan(header.length), std::move(owner)));
}

Tensor loadNpy(const std::filesystem::path& path) {
  const InputFile file(path);
  const Header header = readHeader(file.readStart(), file.size());
  return inNativeOrder(header, file.readTensor(header.dtype, header.shape, header.length));
}

void saveNpy(const Tensor& tensor, const std::filesystem::path& path) {
  const NpyParts parts = encodeNpy(tensor);
  AtomicFile file(path);
  file.write(parts.header);
  file.write(asText(parts.tensor.bytes()));
  file.commit();
}

}  // namespace dodiff
