// What the microkernels that multiply bytes share. Highway includes it once for each instruction set.
#if defined(DODIFF_QUANTIZED_BYTE_PRODUCTS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DODIFF_QUANTIZED_BYTE_PRODUCTS_H
#undef DODIFF_QUANTIZED_BYTE_PRODUCTS_H
#else
#define DODIFF_QUANTIZED_BYTE_PRODUCTS_H
#endif

#include <cstring>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {

inline constexpr hn::Rebind<int32_t, Floats> kInts;
inline constexpr hn::Repartition<int16_t, Floats> kShorts;
using Ints = hn::Vec<decltype(kInts)>;

/// Highway has no target for VNNI by itself. So kernels have a form with it, which they choose if `hasVnni()`.
inline constexpr bool kMayHaveVnni = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

/// Adds four products of an unsigned and a signed byte to each lane.
template <bool usesVnni>
HWY_INLINE Ints addProductsOfBytes(Ints unsignedBytes, Ints signedBytes, Ints sums) {
  if constexpr (usesVnni) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(unsignedBytes.raw), "v"(signedBytes.raw));
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(unsignedBytes.raw), "x"(signedBytes.raw));
#endif
    return sums;
  } else {
    return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(hn::Repartition<uint8_t, Floats>(), unsignedBytes),
                                      hn::BitCast(hn::Repartition<int8_t, Floats>(), signedBytes), sums);
  }
}

/// Four bytes from any address, in each lane.
HWY_INLINE Ints splatBytes(const void* address) {
  int32_t bytes = 0;
  std::memcpy(&bytes, address, sizeof(bytes));
  return hn::Set(kInts, bytes);
}

}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
