#include "runtime/fused/casts.h"

#include <limits>

namespace dodiff::fused {
namespace {

/// The bits of an f16 that lie this much higher line up with a float's.
constexpr unsigned kHalfShift = 13;
/// The difference between the exponent biases of f32 and f16, in a float's exponent field.
constexpr uint32_t kHalfRebias = (127 - 15) << 23;
constexpr double kLeastNormalHalf = 0x1p-14;

Lane integer(uint32_t value) { return Lane::ofBits(value); }

/// Drops the low `count` bits, rounding to nearest and ties to even.
Lane shiftRightRounding(Lane bits, unsigned count) {
  return intAdd(intAdd(bits, integer((1U << (count - 1)) - 1)), (bits >> count) & integer(1)) >> count;
}

Lane halfToFloat(Lane half) {
  const Lane size = half & integer(0x7fff);
  const Lane normal = intAdd(size << kHalfShift, integer(kHalfRebias));
  const Lane finite = select(normal < kLeastNormalHalf, intToFloat(size) * 0x1p-24, normal);
  return finite | select(normal >= 0x1p16, std::numeric_limits<double>::infinity(), 0) | signBit(half << 16);
}

Lane floatToHalf(Lane x) {
  const Lane size = atMost(abs(x), 0x1p16);
  const Lane normal = shiftRightRounding(intSub(size, integer(kHalfRebias)), kHalfShift);
  // Floats just above 0.5 are as far apart as denormal halves.
  const Lane denormal = intSub(size + 0.5, 0.5);
  return select(isNan(x), integer(0x7e00), select(size < kLeastNormalHalf, denormal, normal)) | (signBit(x) >> 16);
}

Lane toFloat(Lane value, DType from) {
  switch (from) {
    case DType::boolean:
      return select(value, 1, 0);
    case DType::i8:
      return intToFloat(shiftRightSigned(value << 24, 24));
    case DType::i16:
      return intToFloat(shiftRightSigned(value << 16, 16));
    case DType::u32:
      return mulAdd(intToFloat(value >> 16), 0x1p16, intToFloat(value & integer(0xffff)));
    case DType::f16:
      return halfToFloat(value);
    case DType::bf16:
      return value << 16;
    case DType::f32:
      return value;
    default:
      return intToFloat(value);
  }
}

Lane fromFloat(Lane x, DType to) {
  switch (to) {
    case DType::boolean:
      return x != 0;
    case DType::f16:
      return floatToHalf(x);
    case DType::bf16:
      return select(isNan(x), integer(0x7fc0), shiftRightRounding(x, 16));
    default:
      return x;
  }
}

}  // namespace

Lane fromMemory(Lane stored, DType dtype) { return dtype == DType::boolean ? intGreater(stored, integer(0)) : stored; }

Lane toMemory(Lane value, DType dtype) { return dtype == DType::boolean ? value & integer(1) : value; }

bool canCast(DType from, DType to) { return fitsLane(from) && fitsLane(to) && !isInteger(to); }

Lane cast(Lane value, DType from, DType to) { return fromFloat(toFloat(value, from), to); }

}  // namespace dodiff::fused
