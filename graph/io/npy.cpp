#include "graph/io/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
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
};

/// Reads the start of a file, and keeps count of the bytes that are left.
class HeaderReader {
 public:
  HeaderReader(const NextElements& next, uint64_t fileBytes) : next_(next), left_(fileBytes) {}

  uint64_t left() const { return left_; }

  std::string takeDictionary() {
    if (left_ == 0) fail("the file is empty");
    const std::string magic = take(std::min<uint64_t>(kMagic.size(), left_));
    if (magic.starts_with("PK")) fail("the file is an archive of named arrays; give it the extension .npz");
    if (!kMagic.starts_with(magic)) fail("it is not a .npy file, which numpy.save writes");
    const int version = static_cast<unsigned char>(take(kLengthOffset - kMagic.size())[0]);
    if (version < 1 || version > 3) fail("the file has .npy version {}, but only 1 to 3 are known", version);
    const std::string lengthBytes = take(version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
    uint32_t length = 0;
    std::memcpy(&length, lengthBytes.data(), lengthBytes.size());
    return take(length);
  }

 private:
  std::string take(uint64_t count) {
    if (left_ < count) fail("the file is cut off inside its header");
    left_ -= count;
    return std::string(asText(next_(DType::u8, {static_cast<int64_t>(count)}).bytes()));
  }

  const NextElements& next_;
  uint64_t left_;
};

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
  if (value.starts_with('['))
    throw UnreadableElements("the array is structured; save each of its fields as an array of its own");
  const std::string_view description = enclosed(value, "'\"", "'\"");
  const std::string_view code = description.substr(description.find_first_of("<>|=") == 0 ? 1 : 0);
  if (code.starts_with('O')) {
    throw UnreadableElements(
        "the array holds pickled Python objects, which only Python can read; save numbers of one type and shape");
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    throw UnreadableElements(
        fmt::format("the element type {:?} is not supported: the array holds strings; save a number for each instead",
                    description));
  }
  for (const TypeCode& known : kTypeCodes) {
    if (known.code != code) continue;
    header.dtype = known.dtype;
    header.bigEndian = description.starts_with('>');
    return;
  }
  const std::string message = fmt::format(
      "the element type {:?} is not supported; use astype to get bool, integers or float16 to float64", description);
  // These are complex numbers, dates, durations and raw bytes. Any other code is likely damage.
  if (code.find_first_of("cMmV") == 0) throw UnreadableElements(message);
  throw Error(message);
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
Header readHeader(const NextElements& next, uint64_t fileBytes) {
  HeaderReader reader(next, fileBytes);
  Header header = parseHeader(reader.takeDictionary());
  const uint64_t present = reader.left();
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

/// Any byte other than 0 is a true bool.
Tensor asBooleans(Tensor bytes) {
  for (uint8_t& byte : bytes.mutableValues<uint8_t>()) byte = byte != 0 ? 1 : 0;
  const auto owner = std::make_shared<const Tensor>(std::move(bytes));
  return Tensor::borrowBytes(DType::boolean, owner->shape(), owner->bytes(), owner);
}

/// Fills a part of `tensor` from elements whose first axis changes fastest. It reads them in slabs, so that the array
/// is never held twice.
void readInFortranOrder(const NextElements& next, Tensor& tensor, Layout part) {
  constexpr int64_t kSlabElements = 1 << 20;
  size_t axis = part.rank() - 1;
  while (axis > 0 && part.sizes[axis] == 1) --axis;
  const int64_t length = std::exchange(part.sizes[axis], 1);
  const int64_t slice = elementCount(Sizes(part.sizes.begin(), part.sizes.end()));
  const int64_t step = std::max<int64_t>(kSlabElements / slice, 1);
  std::vector<size_t> outermostFirst(part.rank());
  std::iota(outermostFirst.rbegin(), outermostFirst.rend(), 0);
  for (int64_t done = 0; done < length; done += step, part.offset += step * part.strides[axis]) {
    part.sizes[axis] = std::min(step, length - done);
    if (slice > kSlabElements) {
      readInFortranOrder(next, tensor, part);
      continue;
    }
    const Tensor slab = next(tensor.dataType(), {slice * part.sizes[axis]});
    copyElements(tensor.dataType(), slab.bytes().data(), Layout::packed(part.sizes, outermostFirst),
                 tensor.mutableBytes().data(), part);
  }
}

Tensor readElements(const Header& header, const NextElements& next) {
  const DType dtype = storedType(header.dtype);
  if (!header.fortranOrder || header.shape.size() < 2 || elementCount(header.shape) == 0)
    return next(dtype, header.shape);
  Tensor tensor = Tensor::uninitialized(dtype, header.shape);
  readInFortranOrder(next, tensor, Layout::rowMajor(header.shape));
  return tensor;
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

Tensor readNpy(const NextElements& next, uint64_t fileBytes) {
  const Header header = readHeader(next, fileBytes);
  Tensor tensor = readElements(header, next);
  if (header.bigEndian) swapBytes(tensor);
  return header.dtype == DType::boolean ? asBooleans(std::move(tensor)) : tensor;
}

Tensor loadNpy(const std::filesystem::path& path) {
  const InputFile file(path);
  uint64_t offset = 0;
  const NextElements next = [&](DType dtype, const Sizes& shape) {
    return file.readTensor(dtype, shape, std::exchange(offset, offset + byteCount(dtype, shape)));
  };
  return readNpy(next, file.size());
}

void saveNpy(const Tensor& tensor, const std::filesystem::path& path) {
  const NpyParts parts = encodeNpy(tensor);
  AtomicFile file(path);
  file.write(parts.header);
  file.write(asText(parts.tensor.bytes()));
  file.commit();
}

}  // namespace dodiff
