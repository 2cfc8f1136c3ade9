#pragma once

// In the place of compiled_targets.h, for the kernels that multiply bytes: they also have a form for AVX-512 with VNNI.
#define HWY_DISABLED_TARGETS ((HWY_AVX3_DL - 1) | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE | HWY_RVV)
