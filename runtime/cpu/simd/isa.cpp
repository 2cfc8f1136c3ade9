#include "runtime/cpu/simd/isa.h"

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.h>

#include "graph/support/compiled_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/isa.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

template <class Real>
int64_t laneCount() {
  return kLanesOf<Real>;
}

int64_t target() { return HWY_TARGET; }

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(target);

namespace {

/// Each of oneDNN's instruction sets has the bits of those that it includes.
bool has(dnnl_cpu_isa_t isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; }

}  // namespace

void followIsaLimitOfOneDnn() {
  if (!HWY_ARCH_X86 || has(dnnl_cpu_isa_avx512_core)) return;
  // Highway's better targets have lower bits.
  const int64_t ruledOut = has(dnnl_cpu_isa_avx2) ? HWY_AVX2 - 1 : (HWY_AVX2 << 1) - 1;
  if ((hwy::SupportedTargets() & ruledOut) != 0) hwy::DisableTargets(ruledOut);
}

template <class Real>
int64_t laneCount() {
  HWY_EXPORT_T(Table, laneCount<Real>);
  return HWY_DYNAMIC_DISPATCH_T(Table)();
}
DODIFF_FOR_EACH_REAL(laneCount);

bool hasVnni() {
  static const int64_t targets =
      (has(dnnl_cpu_isa_avx512_core_vnni) ? HWY_AVX3 : 0) | (has(dnnl_cpu_isa_avx2_vnni) ? HWY_AVX2 : 0);
  return (HWY_DYNAMIC_DISPATCH(target)() & targets) != 0;
}

std::string implementationName(std::string_view kernel, int threads) {
  return withThreadCount(fmt::format("{} {}", kernel, hwy::TargetName(HWY_DYNAMIC_DISPATCH(target)())), threads);
}

}  // namespace dodiff::cpu
#endif
