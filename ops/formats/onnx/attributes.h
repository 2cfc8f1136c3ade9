#pragma once

#include <string_view>

#include <onnx/onnx_pb.h>

namespace dodiff::onnx_ops {

/// Whether the op computes the same whatever value the attribute has, so that its translator need not read it.
bool changesNothing(std::string_view op, std::string_view attribute);

/// The first files do not state it, so there it is that of the field which is set.
onnx::AttributeProto::AttributeType kindOf(const onnx::AttributeProto& attribute);

}  // namespace dodiff::onnx_ops
