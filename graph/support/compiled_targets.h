#pragma once

// The instruction sets that Highway compiles our kernels for. They keep vectors in arrays, which rules out
// SVE and RVV. On x86 there is one for each width of vector.
#ifdef __aarch64__
// Plain NEON only. The constructor of a std::array is compiled for that, so GCC cannot inline into it the constructor
// of a vector of any later set.
#define HWY_DISABLED_TARGETS (HWY_NEON | HWY_NEON_BF16 | HWY_ALL_SVE)
// Highway defines it since version 1.4.
#define HWY_REGISTERS 32
#else
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | HWY_RVV)
#endif
