#pragma once

#include <dodiff/quantization_scheme.h>

#include "graph/model.h"
#include "passes/quantize/candidates.h"
#include "passes/quantize/rounding.h"

namespace dodiff {

/// As in `QuantizeOptions`.
struct QuantizerSettings {
  Quantization scheme;
  int64_t blockSize;
  bool roundInputs;
};

/// A copy of the model in which these nodes read quantized weights, and all readers of a value that has a range read it
/// quantized and dequantized. Values keep their names. A weight that nothing reads any more is gone.
Model quantizedModel(const Model& model, std::span<const Candidate> candidates, const QuantizerSettings& settings,
                     const std::map<ValueId, Range>& ranges);

}  // namespace dodiff
