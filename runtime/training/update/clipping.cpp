#include "runtime/training/update/clipping.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/reduce.h>

namespace dodiff {
namespace {

double leastNormal(DType dtype) { return dtype == DType::f64 ? DBL_MIN : FLT_MIN; }

double unitOf(const Magnitude& gradient, double valueLimit) {
  return std::max(std::min(gradient.largest, valueLimit > 0 ? valueLimit : HUGE_VAL), leastNormal(gradient.dtype));
}

template <class T>
Magnitude measure(std::span<const T> gradient, const TrainingConfig& config) {
  const T* values = gradient.data();
  T largest = 0;
  T nanIfNotFinite = 0;
#pragma omp simd reduction(max : largest) reduction(+ : nanIfNotFinite) simdlen(16)
  for (size_t i = 0; i < gradient.size(); ++i) {
    const T magnitude = std::abs(values[i]);
    largest = largest > magnitude ? largest : magnitude;
    nanIfNotFinite += magnitude * 0;
  }
  Magnitude result{dtypeOf<T>(), std::max<T>(largest, 0) + nanIfNotFinite};
  if (!clipsByNorm(config)) return result;

  const auto unit = static_cast<T>(unitOf(result, config.clipValue));
  double squares = 0;
#pragma omp simd reduction(+ : squares) simdlen(16)
  for (size_t i = 0; i < gradient.size(); ++i) {
    const T magnitude = std::abs(values[i]);
    const T relative = (magnitude < unit ? magnitude : unit) / unit;
    squares += relative * relative;
  }
  result.squares = squares;
  return result;
}

/// Lowers the bounds by a common factor, so that the gradients' joint norm stays within the limit.
void clipJointNorm(std::span<const Magnitude> gradients, double limit, std::span<ClipScale> scales) {
  const double unit = std::max(std::ranges::max(scales, {}, &ClipScale::bound).bound, DBL_MIN);
  double squares = 0;
  for (size_t i = 0; i < scales.size(); ++i) squares += std::pow(scales[i].bound / unit, 2) * gradients[i].squares;
  const double largestUnit = limit / std::sqrt(squares);
  if (unit <= largestUnit) return;
  for (ClipScale& scale : scales) scale.bound = scale.bound / unit * largestUnit;
}

}  // namespace

SDVariable clippedByValue(const SDVariable& gradient, double limit) {
  return limit > 0 ? minimum(maximum(gradient, -limit), limit) : gradient;
}

SDVariable relativeSquares(const SDVariable& gradient, const SDVariable& largest, double valueLimit) {
  const SDVariable unit = maximum(clippedByValue(largest, valueLimit), leastNormal(gradient.dataType()));
  return squaredNorm(clippedByValue(gradient, valueLimit) / unit);
}

Magnitude magnitudeOf(const Tensor& gradient, const TrainingConfig& config) {
  return gradient.dataType() == DType::f64 ? measure(gradient.values<double>(), config)
                                           : measure(gradient.values<float>(), config);
}

void findClipScales(std::span<const Magnitude> gradients, const TrainingConfig& config, std::span<ClipScale> scales) {
  for (size_t i = 0; i < scales.size(); ++i) {
    scales[i] = {.bound = unitOf(gradients[i], config.clipValue)};
    if (config.clipNorm > 0) clipJointNorm(gradients.subspan(i, 1), config.clipNorm, scales.subspan(i, 1));
  }
  if (config.clipGlobalNorm > 0) clipJointNorm(gradients, config.clipGlobalNorm, scales);
  for (size_t i = 0; i < scales.size(); ++i) {
    const double unit = unitOf(gradients[i], config.clipValue);
    if (scales[i].bound < unit) scales[i] = {.divisor = unit, .factor = scales[i].bound, .bound = scales[i].bound};
  }
}

}  // namespace dodiff
