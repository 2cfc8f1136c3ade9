#pragma once

// What the standard's attention ops share with ONNX Runtime's own.

#include "ops/formats/onnx/translators/translators.h"
#include "ops/nn/attention.h"

namespace dodiff::onnx_ops {

/// The options that the attributes `scale` and `softcap` give.
nn::AttentionOptions scoreOptions(const ForeignNode& n);

/// Appends to the keys or values of earlier steps, if there are any. Both are [batch, heads, length, features].
SDVariable afterPast(const SDVariable& past, const SDVariable& x);

/// One number for each example, made to broadcast against the scores.
SDVariable perExample(const SDVariable& numbers);

/// Rotates [batch, heads, length, features] by the angles of each [batch, length, pair].
SDVariable rotateHeads(const SDVariable& x, const SDVariable& cosines, const SDVariable& sines, nn::RotaryPairs pairs);
nn::RotaryPairs rotaryPairs(const ForeignNode& n, std::string_view flag);

}  // namespace dodiff::onnx_ops
