#pragma once

// Elementary functions on lanes. Each is within a few ulp for all floats, and treats NaN, infinities, signed zeros and
// denormals as <cmath> does. On 64-bit lanes, pow, erf, erfc and the trigonometric functions call <cmath>.

#include "runtime/jit/lane.h"

namespace dodiff::jit {

Lane exp(Lane x);
/// A quicker `exp` for x ≤ 0 and NaN, as softmax has them. A result that would be denormal may be 0.
Lane expOfNonPositive(Lane x);
Lane expm1(Lane x);
Lane log(Lane x);
Lane log1p(Lane x);
Lane pow(Lane x, Lane y);
Lane fmod(Lane x, Lane y);

Lane sigmoid(Lane x);
Lane tanh(Lane x);
Lane atanh(Lane x);

Lane erf(Lane x);
Lane erfc(Lane x);
Lane sin(Lane x);
Lane cos(Lane x);
Lane tan(Lane x);
Lane atan(Lane x);
Lane atan2(Lane y, Lane x);

}  // namespace dodiff::jit
