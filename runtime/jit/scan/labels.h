#pragma once

// Ops that move data need no rules for scalars. Their plain implementation runs on *labels* in the place of elements,
// and the labels in its result tell which scalar has gone where.

#include "runtime/jit/scan/unroll.h"

namespace dodiff::jit {

/// The longest batch axis whose indices fit a label.
inline constexpr int64_t kMaxBatch = (int64_t{1} << 24) - 1;

/// The labels for an array of these sizes, which count its batch axis in full. That of `kNone` is 0.
Tensor labelsOf(const BodyArray& array, const Sizes& sizes);

/// The scalars that such labels stand for in an array like `outline`, with `blank` for the label 0. Absent if labels
/// have been added up, or if an element has changed its index along the batch axis.
std::optional<std::vector<Scalar>> scalarsOf(const Tensor& labels, const BodyArray& outline, Scalar blank);

}  // namespace dodiff::jit
