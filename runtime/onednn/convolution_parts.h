#pragma once

#include <vector>

#include "ops/nn/convolution.h"

namespace dodiff::onednn {

/// Whole images of a batch, or some rows of one image, as a convolution of their own. Rows lie along the first spatial
/// axis, so with the channels last a part is contiguous.
struct ConvolutionPart {
  Convolution sizes;
  Interval batch;
  Interval imageRows;
  Interval resultRows;
};

/// The side on which parts share the rows at their borders, because the op only reads it.
enum class Overlap : uint8_t { image, results };

/// Cuts a convolution that does not crop into parts for that many threads.
std::vector<ConvolutionPart> cutConvolution(const Convolution& whole, int threads, Overlap overlap);

}  // namespace dodiff::onednn
