#pragma once

#include <cstdint>
#include <functional>

#include <dodiff/tensor.h>

namespace dodiff {

/// Makes a variable's first value, of any element type; it is converted. The seed follows from the graph's seed and
/// the variable's name.
using WeightInit = std::function<Tensor(const Sizes& shape, uint64_t seed)>;

/// Below, n and m are the fan-in and fan-out. A matrix is [n, m]; with more axes, weights are [m, n, kernel...] and
/// both fans count the kernel's elements.
namespace init {

DODIFF_API WeightInit constant(double value);
inline WeightInit zero() { return constant(0); }
inline WeightInit one() { return constant(1); }
/// Ones on a matrix's diagonal.
DODIFF_API WeightInit identity();

DODIFF_API WeightInit normal(double mean, double standardDeviation);
DODIFF_API WeightInit uniform(double low, double high);

/// Normal, with variance 2 / (n + m).
DODIFF_API WeightInit xavier();
/// Uniform, with the same variance.
DODIFF_API WeightInit xavierUniform();
/// Normal, with variance 1 / n.
DODIFF_API WeightInit xavierFanIn();
/// Uniform, with the same variance.
DODIFF_API WeightInit lecunUniform();
/// Normal, with variance 2 / n.
DODIFF_API WeightInit relu();
/// Uniform, with the same variance.
DODIFF_API WeightInit reluUniform();

}  // namespace init
}  // namespace dodiff
