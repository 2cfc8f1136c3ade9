#pragma once

#include <dodiff/sdvariable.h>

namespace dodiff::nn {

/// max(x, 0). Its gradient at 0 is 0.
DODIFF_API SDVariable relu(const SDVariable& x);
/// x where x >= 0, else alpha * (exp(x) - 1).
DODIFF_API SDVariable elu(const SDVariable& x, double alpha = 1);
DODIFF_API SDVariable sigmoid(const SDVariable& x);

/// Stable for large values. An element of -infinity gets 0; a slice of nothing else gets NaN.
DODIFF_API SDVariable softmax(const SDVariable& x, int64_t axis = -1);
DODIFF_API SDVariable logSoftmax(const SDVariable& x, int64_t axis = -1);

}  // namespace dodiff::nn
