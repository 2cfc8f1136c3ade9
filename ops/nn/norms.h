#pragma once

#include <functional>

#include <dodiff/norms.h>

#include "graph/op_def.h"

namespace dodiff {

/// `nn::layerNorm` with its statistics. They keep the axes, and are f32 if x holds halves.
nn::Normalized normalized(const SDVariable& x, const SDVariable& scale, const SDVariable& bias, const Axes& axes,
                          double epsilon);

/// The p-norms of those sets of x's elements that `totalOf` sums. The gradient at the origin is 0.
SDVariable lpNormBy(const SDVariable& x, double p, const std::function<SDVariable(const SDVariable&)>& totalOf);

/// The axes of x from `first` to its last.
Axes axesFrom(const SDVariable& x, int64_t first);

/// An image as [batch, groups, channels of a group, positions].
SDVariable inGroups(const SDVariable& x, int64_t groups);

}  // namespace dodiff
