#pragma once

#include "runtime/epilogue/epilogue.h"
#include "runtime/schedule/lowering.h"

namespace dodiff::onednn {

/// An f32 `mmul`. Invariant weights are packed once. It declines an epilogue that would cost it its fast kernel.
Arrays lowerMatmul(const LowerContext& c, const Epilogue& epilogue);

}  // namespace dodiff::onednn
