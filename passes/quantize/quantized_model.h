#pragma once

#include <dodiff/quantization_scheme.h>

#include "graph/model/model.h"
#include "passes/quantize/candidates.h"
#include "passes/quantize/rounding.h"

namespace dodiff {

/// As in `QuantizeOptions`.
struct QuantizerSettings {
  bool hasBlocks() const { return scheme == Quantization::int8Weights || scheme == Quantization::int4Weights; }

  Quantization scheme;
  int64_t blockSize;
  bool roundInputs;
};

/// False where smaller weights are all that a node could gain, and its rows are too short to pay for scales and
/// padding.
bool shrinks(const Graph& graph, const Candidate& candidate, const QuantizerSettings& settings);

/// A copy of the model in which these nodes read quantized weights, and values that have a range are quantized and
/// dequantized. Values keep their names. A weight that nothing reads any more is gone.
Model quantizedModel(const Model& model, std::span<const Candidate> candidates, const QuantizerSettings& settings,
                     const std::map<ValueId, Range>& ranges);

}  // namespace dodiff
