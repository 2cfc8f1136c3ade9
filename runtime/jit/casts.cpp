#include "runtime/jit/casts.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/tensor/dispatch.h"

namespace dodiff::jit {
namespace {

/// Shifting an f16 left by this much aligns its mantissa with that of an f32.
constexpr unsigned kHalfShift = 13;
/// The difference between the exponent biases of f32 and f16, in a float's exponent field.
constexpr uint32_t kHalfRebias = (127 - 15) << 23;
constexpr double kLeastNormalHalf = 0x1p-14;

Expr integer(uint64_t value) { return Expr::ofBits(value); }
unsigned bitsIn(DType dtype) { return 8 * static_cast<unsigned>(byteSize(dtype)); }

/// Drops the low `count` bits, rounding to nearest and ties to even.
Expr shiftRightRounding(Expr bits, unsigned count) {
  return intAdd(intAdd(bits, integer((1U << (count - 1)) - 1)), (bits >> count) & integer(1)) >> count;
}

Expr halfToFloat(Expr half) {
  const Expr size = half & integer(0x7fff);
  const Expr normal = intAdd(size << kHalfShift, integer(kHalfRebias));
  const Expr finite = select(normal < kLeastNormalHalf, intToFloat(size) * 0x1p-24, normal);
  return finite | select(normal >= 0x1p16, std::numeric_limits<double>::infinity(), 0) | signBit(half << 16);
}

Expr floatToHalf(Expr x) {
  const Expr size = atMost(abs(x), 0x1p16);
  const Expr normal = shiftRightRounding(intSub(size, integer(kHalfRebias)), kHalfShift);
  // Adding 0.5 rounds to a denormal f16, whose bits are then the lowest of the sum: the ulp of 0.5 is 2⁻²⁴.
  const Expr denormal = intSub(size + 0.5, 0.5);
  return select(isNan(x), integer(0x7e00), select(size < kLeastNormalHalf, denormal, normal)) | (signBit(x) >> 16);
}

/// Whether the type is unsigned and fills the lane, so that its large values would be taken for negative.
bool exceedsSigned(Expr lane, DType dtype) { return !isSignedInteger(dtype) && bitsIn(dtype) == lane.bitCount(); }

Expr integerToFloat(Expr value, DType from) {
  if (!exceedsSigned(value, from)) return intToFloat(extended(value, from));
  const unsigned half = value.bitCount() / 2;
  return mulAdd(intToFloat(value >> half), std::exp2(half), intToFloat(value & integer(lowBits(half))));
}

/// Folds the low 11 bits of a large 64-bit integer into a sticky bit. It is then exact as an f64, so converting it to
/// f32 by way of f64 rounds only once.
Expr withStickyBit(Expr value, DType dtype) {
  const Expr low = integer(lowBits(11));
  return select(abs(integerToFloat(value, dtype)) < 0x1p53, value, andNot(value | intAdd(value & low, low), low));
}

Expr floatToInteger(Expr x, DType to) {
  const unsigned digits = bitsIn(to) - (isSignedInteger(to) ? 1 : 0);
  const double end = std::exp2(digits);
  // A float holds the bounds of a narrow type exactly. This `max` gives its second operand for NaN.
  if (bitsIn(to) <= 16 && !isSignedInteger(to)) return floatToInt(atMost(emit(Opcode::max, {x, 0}), end - 1));
  const Expr bounded = atLeast(x, isSignedInteger(to) ? -end : 0);
  Expr result = floatToInt(bounded);
  if (exceedsSigned(x, to)) result = select(x < end / 2, result, floatToInt(bounded - end / 2) ^ kSignBit);
  return andNot(select(x >= end, integer(lowBits(digits)), wrapped(result, to)), isNan(x));
}

/// To f32 in 32-bit lanes, and to f64 in 64-bit lanes.
Expr toFloat(Expr value, DType from) {
  switch (from) {
    case DType::boolean:
      return select(value, 1, 0);
    case DType::f16:
      return halfToFloat(value);
    case DType::bf16:
      return value << 16;
    case DType::f32:
      return value.width() == Width::bits64 ? emit(Opcode::widenFloat, {value}) : value;
    case DType::f64:
      return value;
    default:
      return integerToFloat(value, from);
  }
}

Expr fromFloat(Expr x, DType to) {
  switch (to) {
    case DType::boolean:
      return x != 0;
    case DType::f16:
      return floatToHalf(x);
    case DType::bf16:
      return select(isNan(x), integer(0x7fc0), shiftRightRounding(x, 16));
    case DType::f32:
      return x.width() == Width::bits64 ? emit(Opcode::narrowFloat, {x}) : x;
    case DType::f64:
      return x;
    default:
      return floatToInteger(x, to);
  }
}

}  // namespace

Expr fromMemory(Expr stored, DType dtype) { return dtype == DType::boolean ? intGreater(stored, integer(0)) : stored; }

Expr toMemory(Expr value, DType dtype) { return dtype == DType::boolean ? value & integer(1) : value; }

Expr extended(Expr value, DType dtype) {
  const unsigned spare = value.bitCount() - bitsIn(dtype);
  return isSignedInteger(dtype) && spare > 0 ? shiftRightSigned(value << spare, spare) : value;
}

Expr wrapped(Expr value, DType dtype) {
  return bitsIn(dtype) < value.bitCount() ? value & integer(lowBits(bitsIn(dtype))) : value;
}

bool canCast(DType from, DType to) { return std::max(bitsIn(from), bitsIn(to)) <= 32 || !(isHalf(from) || isHalf(to)); }

Expr cast(Expr value, DType from, DType to) {
  if (from == DType::boolean && isInteger(to)) return toMemory(value, from);
  if (isInteger(from) && isInteger(to)) return wrapped(extended(value, from), to);
  if (isInteger(from) && to == DType::boolean) return ~intEqual(value, integer(0));
  const bool roundsTwice = isInteger(from) && bitsIn(from) == 64 && to == DType::f32;
  return fromFloat(toFloat(roundsTwice ? withStickyBit(value, from) : value, from), to);
}

}  // namespace dodiff::jit
