#pragma once

#include <dodiff/sdvariable.h>

namespace dodiff::nn {

/// max(x, 0). Its gradient at 0 is 0.
DODIFF_API SDVariable relu(const SDVariable& x);
/// x where x >= 0, else alpha * (exp(x) - 1).
DODIFF_API SDVariable elu(const SDVariable& x, double alpha = 1);
/// x where x > 0, else slope * x. The gradient at 0 is the slope.
DODIFF_API SDVariable leakyRelu(const SDVariable& x, double slope = 0.01);
/// The same with slopes that can be learned. They broadcast against x.
DODIFF_API SDVariable prelu(const SDVariable& x, const SDVariable& slopes);
/// 0 where x <= threshold, else x.
DODIFF_API SDVariable thresholdedRelu(const SDVariable& x, double threshold = 1);
/// scale * x where x > 0, else scale * alpha * (exp(x) - 1). The defaults keep a mean of 0 and a variance of 1.
DODIFF_API SDVariable selu(const SDVariable& x, double alpha = 1.6732632423543772, double scale = 1.0507009873554805);
/// x where x > 0, else alpha * (exp(x / alpha) - 1). Throws if alpha is 0.
DODIFF_API SDVariable celu(const SDVariable& x, double alpha = 1);

DODIFF_API SDVariable sigmoid(const SDVariable& x);
/// log(sigmoid(x)), without underflow.
DODIFF_API SDVariable logSigmoid(const SDVariable& x);
/// slope * x + offset, clipped to [0, 1]. The gradient at the two kinks is 0.
DODIFF_API SDVariable hardSigmoid(const SDVariable& x, double slope = 0.2, double offset = 0.5);
/// log(1 + exp(x)), without overflow.
DODIFF_API SDVariable softplus(const SDVariable& x);
/// x / (1 + |x|).
DODIFF_API SDVariable softsign(const SDVariable& x);

/// x times the standard normal distribution function of x.
DODIFF_API SDVariable gelu(const SDVariable& x);
/// The approximation of that by tanh, which GPT-2 uses.
DODIFF_API SDVariable tanhGelu(const SDVariable& x);
/// x * sigmoid(beta * x), also known as SiLU.
DODIFF_API SDVariable swish(const SDVariable& x, double beta = 1);
/// x * hardSigmoid(x, 1 / 6.0). The gradient is 0 at -3 and 1 at 3.
DODIFF_API SDVariable hardSwish(const SDVariable& x);
/// x * tanh(softplus(x)).
DODIFF_API SDVariable mish(const SDVariable& x);

/// Stable for large values. An element of -infinity gets 0; a slice of nothing else gets NaN.
DODIFF_API SDVariable softmax(const SDVariable& x, int64_t axis = -1);
DODIFF_API SDVariable logSoftmax(const SDVariable& x, int64_t axis = -1);

}  // namespace dodiff::nn
