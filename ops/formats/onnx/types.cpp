#include "ops/formats/onnx/types.h"

#include "graph/io/onnx_tensor.h"
#include "graph/support/fail.h"
#include "ops/formats/onnx/translators/translators.h"

namespace dodiff::onnx_ops {
namespace {

/// Some exporters write -1, "?" or "None" for every free size, which does not make them equal.
Dim readSize(const onnx::TensorShapeProto::Dimension& size) {
  if (size.has_dim_value() && size.dim_value() >= 0) return size.dim_value();
  const std::string& name = size.dim_param();
  return name.empty() || name == "?" || name == "None" || name == "-1" ? Dim::unknown() : Dim(name);
}

}  // namespace

DType elementType(int64_t number) { return fromOnnxType(number); }

DType elementType(const std::string& name) {
  onnx::TensorProto::DataType number{};
  if (!onnx::TensorProto::DataType_Parse(name, &number)) fail("there is no element type {:?}", name);
  return fromOnnxType(number);
}

std::optional<DType> unpackedType(int64_t number) {
  if (number == onnx::TensorProto::INT4) return DType::i8;
  return number == onnx::TensorProto::UINT4 ? std::optional(DType::u8) : std::nullopt;
}

std::optional<Type> readType(const onnx::TypeProto& message) {
  if (message.has_optional_type()) return readType(message.optional_type().elem_type());
  if (message.value_case() == onnx::TypeProto::VALUE_NOT_SET) return std::nullopt;
  if (!message.has_tensor_type()) fail("it is a {}, not a tensor", message.has_sequence_type() ? "sequence" : "map");
  const onnx::TypeProto::Tensor& tensor = message.tensor_type();
  if (tensor.elem_type() == onnx::TensorProto::UNDEFINED) return std::nullopt;
  Type type{fromOnnxType(tensor.elem_type())};
  if (tensor.has_shape()) type.shape.emplace();
  for (const auto& size : tensor.shape().dim()) type.shape->push_back(readSize(size));
  return type;
}

void writeType(const Type& type, onnx::TypeProto& message) {
  onnx::TypeProto::Tensor& tensor = *message.mutable_tensor_type();
  tensor.set_elem_type(toOnnxType(type.dtype));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const Dim& size : *type.shape) {
    onnx::TensorShapeProto::Dimension& written = *shape.add_dim();
    if (size.isNumber()) written.set_dim_value(size.number());
    if (const std::optional<std::string> name = size.name()) written.set_dim_param(*name);
  }
}

}  // namespace dodiff::onnx_ops
