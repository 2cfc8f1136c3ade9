#include "runtime/cpu/simd/target.h"

#include <fmt/format.h>

#include "runtime/cpu/simd/compiled_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/target.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

int64_t laneCount() { return kLanes; }
const char* targetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(laneCount);
HWY_EXPORT(targetName);

int64_t laneCount() { return HWY_DYNAMIC_DISPATCH(laneCount)(); }

std::string implementationName(std::string_view kernel, int threads) {
  return fmt::format("{} {}, {} thread{}", kernel, HWY_DYNAMIC_DISPATCH(targetName)(), threads, threads > 1 ? "s" : "");
}

}  // namespace dodiff::cpu
#endif
