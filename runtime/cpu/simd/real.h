#pragma once

// Most of our kernels are templates over `Real`, the type that they compute in: float or double.

#include <type_traits>

#include <dodiff/dtype.h>

#include "graph/tensor/memory.h"
#include "graph/threads/denormals.h"

namespace dodiff::cpu {

/// Returns `action<Real>()` for f32 or f64.
decltype(auto) withReal(DType dtype, const auto& action) {
  return dtype == DType::f64 ? action.template operator()<double>() : action.template operator()<float>();
}

/// Instantiates a function template for both.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a template.
#define DODIFF_FOR_EACH_REAL(function)                \
  template decltype(function<float>) function<float>; \
  template decltype(function<double>) function<double>
// NOLINTEND(bugprone-macro-parentheses)

template <class Real>
Real* reals(std::byte* address) {
  return reinterpret_cast<Real*>(address);
}

/// The elements in a cache line.
template <class Real>
inline constexpr int64_t kPerLine = kAlignment / sizeof(Real);

/// Kernels flush the denormals of f32, and keep those of f64.
template <class Real>
using DenormalMode = std::conditional_t<std::is_same_v<Real, float>, FlushDenormals, KeepDenormals>;

}  // namespace dodiff::cpu
