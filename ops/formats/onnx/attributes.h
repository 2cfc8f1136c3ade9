#pragma once

#include <string_view>

namespace dodiff::onnx_ops {

/// Whether the op computes the same whatever value the attribute has, so that its translator need not read it.
bool changesNothing(std::string_view op, std::string_view attribute);

}  // namespace dodiff::onnx_ops
