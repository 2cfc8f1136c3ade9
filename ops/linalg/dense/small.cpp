#include "ops/linalg/dense/small.h"

#include "graph/support/compiled_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/linalg/dense/small.cpp"
#include <hwy/foreach_target.h>

#include "ops/linalg/dense/small_elimination.h"
#include "ops/linalg/dense/small_exponential.h"
#include "ops/linalg/dense/small_orthogonal.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::dense::HWY_NAMESPACE {
namespace {

template <class T>
constexpr Small<T> kSmall{cholesky<T>, choleskyBackward<T>, lu<T>, luSolve<T>, triangularSolve<T>, qr<T>, svd<T>,
                          eigh<T>,     exponential<T>};

const Small<float>& smallInF32() { return kSmall<float>; }
const Small<double>& smallInF64() { return kSmall<double>; }

}  // namespace
}  // namespace dodiff::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::dense {

HWY_EXPORT(smallInF32);
HWY_EXPORT(smallInF64);

template <>
const Small<float>& Small<float>::get() {
  return HWY_DYNAMIC_DISPATCH(smallInF32)();
}

template <>
const Small<double>& Small<double>::get() {
  return HWY_DYNAMIC_DISPATCH(smallInF64)();
}

}  // namespace dodiff::dense
#endif
