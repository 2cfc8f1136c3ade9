#pragma once

// The three ops of ops/nn/convolution.h in f32, over one to three spatial axes. Images have their channels last.

#include "runtime/epilogue/epilogue.h"
#include "runtime/schedule/lowering.h"

namespace dodiff::onednn {

/// It declines an epilogue that would cost it its fast kernel.
Arrays lowerConv(const LowerContext& c, const Epilogue& epilogue);
Arrays lowerDeconv(const LowerContext& c);
Arrays lowerConvWeights(const LowerContext& c);

}  // namespace dodiff::onednn
