#pragma once

#include <optional>

#include <onnx/onnx_pb.h>

#include "graph/tensor/type.h"

namespace dodiff::onnx_ops {

/// Absent if the file gives no type. Throws for a sequence, a map or an element type that dodiff lacks.
std::optional<Type> readType(const onnx::TypeProto& message);

/// Sizes that are neither numbers nor names are left open.
void writeType(const Type& type, onnx::TypeProto& message);

}  // namespace dodiff::onnx_ops
