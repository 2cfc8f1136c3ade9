#pragma once

// What the ops of the domain ai.onnx.ml share. They hold their parameters in attributes.

#include "ops/formats/onnx/translators/translators.h"

namespace dodiff::onnx_ops {

/// The input as f32[examples, features]. A vector is one example.
SDVariable examplesOf(const SDVariable& x);

/// The floats of an attribute as a variable or a constant, named after the node and the attribute. It is a vector, or a
/// matrix of that many rows. Within a branch or a loop, which declares no variable, it is a constant.
SDVariable storedAttribute(const ForeignNode& n, std::string_view name, VariableType kind,
                           std::optional<int64_t> rows = std::nullopt);

/// Throws if the node has one of these attributes, which hold strings.
void refuseStrings(const ForeignNode& n, std::initializer_list<std::string_view> names);

}  // namespace dodiff::onnx_ops
