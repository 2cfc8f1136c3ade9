#pragma once

#include <vector>

#include "ops/nn/convolution.h"

namespace dodiff::onednn {

/// Whole images of a batch, or some rows of one image, as a convolution of their own. Rows lie along the first spatial
/// axis, so with the channels last a block is contiguous.
struct ConvolutionBlock {
  Convolution sizes;
  /// Counted over the whole batch.
  Interval imagePixels;
  Interval resultPixels;
};

/// The side on which neighbouring blocks share a halo of rows. The op only reads that side.
enum class Overlap : uint8_t { image, results };

/// Cuts a convolution that does not crop into about `count` blocks.
std::vector<ConvolutionBlock> cutConvolution(const Convolution& whole, int64_t count, Overlap overlap);

}  // namespace dodiff::onednn
