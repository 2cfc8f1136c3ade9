#include "graph/io/onnx_tensor.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>

#include <onnx/onnx_pb.h>

#include "graph/io/messages.h"
#include "graph/io/raw_tensor.h"
#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/type.h"

namespace dodiff {
namespace {

namespace fs = std::filesystem;
using Message = onnx::TensorProto;

constexpr std::array<std::pair<DType, Message::DataType>, 13> kTypes = {{
    {DType::boolean, Message::BOOL},
    {DType::i8, Message::INT8},
    {DType::i16, Message::INT16},
    {DType::i32, Message::INT32},
    {DType::i64, Message::INT64},
    {DType::u8, Message::UINT8},
    {DType::u16, Message::UINT16},
    {DType::u32, Message::UINT32},
    {DType::u64, Message::UINT64},
    {DType::f16, Message::FLOAT16},
    {DType::bf16, Message::BFLOAT16},
    {DType::f32, Message::FLOAT},
    {DType::f64, Message::DOUBLE},
}};

Sizes shapeOf(const auto& message) { return {message.dims().begin(), message.dims().end()}; }

template <class T>
Tensor fromList(const google::protobuf::RepeatedField<T>& list, const Sizes& shape) {
  if (elementCount(shape) != list.size()) fail("it has {} elements for the shape {}", list.size(), toString(shape));
  return Tensor::from<T>(shape, std::span(list.data(), list.size()));
}

/// Narrow types lie in wider lists, and halves as their bits.
Tensor fromLists(const Message& message, DType dtype, const Sizes& shape) {
  switch (dtype) {
    case DType::f32:
      return fromList(message.float_data(), shape);
    case DType::f64:
      return fromList(message.double_data(), shape);
    case DType::i64:
      return fromList(message.int64_data(), shape);
    case DType::u32:
    case DType::u64:
      return fromList(message.uint64_data(), shape).castTo(dtype);
    case DType::f16:
    case DType::bf16:
      return tensorFromBytes(dtype, shape, fromList(message.int32_data(), shape).castTo(DType::u16).bytes());
    default:
      return fromList(message.int32_data(), shape).castTo(dtype);
  }
}

std::optional<std::string> externalEntry(const Message& message, std::string_view key) {
  for (const onnx::StringStringEntryProto& entry : message.external_data()) {
    if (entry.key() == key) return entry.value();
  }
  return std::nullopt;
}

size_t externalNumber(const Message& message, std::string_view key, size_t fallback) {
  const std::optional<std::string> text = externalEntry(message, key);
  if (!text) return fallback;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), number);
  if (error != std::errc() || *end != '\0') fail("the {} of its external data is {:?}, not a count", key, *text);
  return number;
}

bool isInside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// The row-major position of each of a sparse tensor's `count` values. It lists either those or the coordinates.
Sizes positionsOf(const Tensor& indices, int64_t count, const Sizes& shape) {
  const Sizes numbers = toVector<int64_t>(indices);
  const Sizes limits = indices.rank() == 1 ? Sizes{elementCount(shape)} : shape;
  if (indices.rank() != 1 && (indices.rank() != 2 || indices.shape()[1] != std::ssize(shape))) {
    fail("its indices are {}, which does not fit the shape {}", Type::of(indices), toString(shape));
  }
  if (indices.shape()[0] != count) fail("it has {} values but {} indices", count, indices.shape()[0]);
  Sizes positions(count);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const int64_t limit = limits[i % limits.size()];
    if (numbers[i] < 0 || numbers[i] >= limit) fail("its index {} is out of range for {}", numbers[i], toString(shape));
    int64_t& position = positions[i / limits.size()];
    position = (position * limit) + numbers[i];
  }
  return positions;
}

}  // namespace

DType fromOnnxType(int64_t number) {
  for (const auto& [dtype, theirs] : kTypes) {
    if (theirs == number) return dtype;
  }
  const bool isKnown = std::in_range<int>(number) && Message::DataType_IsValid(static_cast<int>(number));
  fail("the element type {} is not supported; dodiff has bool, 8- to 64-bit integers, f16, bf16, f32 and f64",
       isKnown ? Message::DataType_Name(static_cast<int>(number)) : std::to_string(number));
}

int toOnnxType(DType dtype) {
  return std::ranges::find(kTypes, dtype, [](auto& type) { return type.first; })->second;
}

Tensor OnnxTensorReader::read(const Message& message) {
  const DType dtype = fromOnnxType(message.data_type());
  const Sizes shape = shapeOf(message);
  if (message.data_location() == Message::EXTERNAL) return readExternal(message, dtype, shape);
  if (!message.has_raw_data()) return fromLists(message, dtype, shape);
  return tensorFromBytes(dtype, shape, std::as_bytes(std::span(message.raw_data())));
}

Tensor OnnxTensorReader::read(const onnx::SparseTensorProto& message) {
  const Tensor values = read(message.values());
  unpackedBytes_ += byteCount(values.dataType(), shapeOf(message));
  checkLimit(&Limits::unpackedBytes, unpackedBytes_, "the sparse tensors would unpack to");
  Tensor dense = Tensor::zeros(values.dataType(), shapeOf(message));
  const Sizes positions = positionsOf(read(message.indices()), values.size(), dense.shape());
  const size_t width = byteSize(values.dataType());
  for (size_t i = 0; i < positions.size(); ++i) {
    std::ranges::copy(values.bytes().subspan(i * width, width), &dense.mutableBytes()[positions[i] * width]);
  }
  return dense;
}

Tensor OnnxTensorReader::take(Message& message) {
  if (message.data_location() == Message::EXTERNAL || !message.has_raw_data()) return read(message);
  const std::shared_ptr<const std::string> bytes(message.release_raw_data());
  return tensorFromBytes(fromOnnxType(message.data_type()), shapeOf(message), std::as_bytes(std::span(*bytes)), bytes);
}

Tensor OnnxTensorReader::readExternal(const Message& message, DType dtype, const Sizes& shape) {
  const std::string location = externalEntry(message, "location").value_or("");
  const size_t offset = externalNumber(message, "offset", 0);
  checkByteCount(dtype, shape, externalNumber(message, "length", byteCount(dtype, shape)));
  return withContext([&] { return fmt::format("external data {:?}", location); },
                     [&] { return dataReader_.read(open(location), dtype, shape, offset); });
}

const InputFile& OnnxTensorReader::open(const std::string& location) {
  if (!dataFile_ || location != dataLocation_) {
    dataFile_.emplace(locate(location), options_);
    dataLocation_ = location;
  }
  return *dataFile_;
}

/// A Hugging Face cache links the model and its data into one other folder, so that one is allowed too.
fs::path OnnxTensorReader::locate(const std::string& location) const {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.is_absolute() || relative.empty() || *relative.begin() == "..") fail("it is outside the model's folder");
  const fs::path folder = realPath(fs::absolute(file_).parent_path());
  const fs::path realFolder = realPath(file_).parent_path();
  for (const fs::path& base : {folder, realFolder}) {
    if (std::error_code ignored; !fs::exists(base / relative, ignored)) continue;
    fs::path target = realPath(base / relative);
    if (!isInside(target, folder) && !isInside(target, realFolder)) fail("it is outside the model's folder");
    return target;
  }
  fail("there is no such file; it belongs beside the model, in {}", folder.string());
}

void describeTensor(const Tensor& tensor, Message& message) {
  message.set_data_type(toOnnxType(tensor.dataType()));
  message.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
}

void writeTensor(const Tensor& tensor, Message& message) {
  describeTensor(tensor, message);
  message.set_raw_data(asText(tensor.bytes()));
}

Tensor loadOnnxTensor(const fs::path& path) {
  Message message;
  if (!parseMessage(InputFile(path), message) || !message.has_data_type()) {
    fail("the file is cut off, damaged, or not an ONNX tensor");
  }
  return OnnxTensorReader(path).take(message);
}

void saveOnnxTensor(const Tensor& tensor, const fs::path& path) {
  Message message;
  writeTensor(tensor, message);
  if (message.ByteSizeLong() > INT_MAX) fail("a .pb file holds less than 2 GiB; use .npy");
  writeFile(path, message.SerializeAsString());
}

}  // namespace dodiff
