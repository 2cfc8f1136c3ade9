#pragma once

// The instruction sets that Highway compiles our kernels for. They keep vectors in arrays, which rules out
// SVE and RVV. On x86 there is one for each width of vector.
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | HWY_RVV)
