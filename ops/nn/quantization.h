#pragma once

// Arithmetic on quantized values. It uses the fast f32 kernels, on whole numbers that f32 holds exactly.
// A zero point broadcasts against its values, and may be an empty handle for 0.

#include <dodiff/cnn.h>

namespace dodiff {

/// `steps` rounded, with ties to even, plus the zero point, as integers of `dtype`, which saturate.
SDVariable quantized(const SDVariable& steps, const SDVariable& zero, DType dtype);

/// The integers less their zero point, in f32.
SDVariable centred(const SDVariable& x, const SDVariable& zero);
/// The same for the operands of the two functions below. Throws unless x and the zero point have 8 bits.
SDVariable centredBytes(const SDVariable& x, const SDVariable& zero);

// The i32 results of `mmul` and `cnn::conv`, without rounding.
SDVariable exactProduct(const SDVariable& a, const SDVariable& b);
SDVariable exactConv(const SDVariable& x, const SDVariable& weights, const cnn::ConvConfig& config);

}  // namespace dodiff
