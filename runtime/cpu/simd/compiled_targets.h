#pragma once

// The instruction sets that Highway compiles our kernels for. They keep vectors in arrays, which rules out
// those of unknown length; of x86's they need one of each width.
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | HWY_RVV)
