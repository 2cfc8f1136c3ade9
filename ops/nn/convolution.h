#pragma once

#include "graph/bound.h"
#include "ops/support/window.h"

namespace dodiff {

// A convolution ties an image, weights and results. Each of these ops gives one from the other two, so each one's
// gradients are the other two ops.

/// (image, weights).
extern const OpDef kConv;
/// (results, weights, the image's shape if it is not the one that `cnn::deconv` describes).
extern const OpDef kDeconv;
/// (image, results, the weights' shape).
extern const OpDef kConvWeights;

Attributes convAttributes(const cnn::ConvConfig& config);

/// The sizes of such a node.
struct Convolution {
  static Convolution of(const BoundNode& node);

  double flops() const;

  int64_t batch;
  int64_t groups;
  /// The channels of one group, in the image and in the results.
  int64_t channels;
  int64_t filters;
  Window window;
};

}  // namespace dodiff
