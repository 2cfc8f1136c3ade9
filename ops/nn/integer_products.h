#pragma once

// Matmuls and convolutions of 8-bit integers less their zero points. Their sums are exact in i32.

#include <dodiff/cnn.h>

#include "graph/op_def.h"

namespace dodiff {

// Both take (a, b, a's zero point, b's zero point), where a zero point broadcasts against its values. The attribute
// `to` is i32, or f32 for the sums cast to that.
extern const OpDef kIntegerMmul;
/// It has the attributes of `conv` too.
extern const OpDef kIntegerConv;

/// So many products of two numbers up to 255 stay below 2^24, up to which f32 holds every whole number.
inline constexpr int64_t kExactTerms = 256;

/// Whether sums of that many terms fit i32, whatever the bytes are.
bool cannotOverflow(const Dim& terms);
/// The number of terms in each sum of a matmul or a convolution that has these weights.
Dim termsOfSums(const Shape& weights, bool isConv);

// A zero point may be an empty handle, for 0.
SDVariable integerMmul(const SDVariable& a, const SDVariable& b, const SDVariable& aZero, const SDVariable& bZero);
SDVariable integerConv(const SDVariable& x, const SDVariable& weights, const SDVariable& xZero,
                       const SDVariable& weightZero, const cnn::ConvConfig& config);

}  // namespace dodiff
