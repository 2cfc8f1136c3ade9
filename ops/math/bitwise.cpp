#include <algorithm>
#include <climits>
#include <utility>

#include <dodiff/bitwise.h>

#include "ops/support/elementwise.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"
#include "ops/support/require.h"

namespace dodiff {
namespace {

const OpDef kBitAnd = commutative(binary<Kinds::integer>("bit_and", std::bit_and{}, nullptr));
const OpDef kBitOr = commutative(binary<Kinds::integer>("bit_or", std::bit_or{}, nullptr));
const OpDef kBitXor = commutative(binary<Kinds::integer>("bit_xor", std::bit_xor{}, nullptr));

template <class T>
bool keepsAnyBit(T count) {
  return std::cmp_greater_equal(count, 0) && std::cmp_less(count, sizeof(T) * CHAR_BIT);
}

const OpDef kLeftShift = binary<Kinds::integer>(
    "left_shift", []<class T>(T x, T count) { return keepsAnyBit(count) ? static_cast<T>(x << count) : T{0}; },
    nullptr);

const OpDef kRightShift = binary<Kinds::integer>(
    "right_shift",
    []<class T>(T x, T count) {
      const int fill = std::cmp_less(x, 0) ? -1 : 0;
      return keepsAnyBit(count) ? static_cast<T>(x >> count) : static_cast<T>(fill);
    },
    nullptr);

DTypes bitCastType(const InferContext& c) {
  const DType to = c.attr<DType>("to");
  if (to == DType::boolean) fail("most bits of {} are no bool; castTo converts values", c.type());
  if (byteSize(to) != byteSize(c.dtype())) fail("the elements of {} and {} are not equally wide", c.type(), to);
  return {to};
}

int64_t widthOf(const SDVariable& x) { return static_cast<int64_t>(byteSize(x.dataType())) * CHAR_BIT; }

/// The same bits, so that a shift to the right fills with zeros.
SDVariable asUnsigned(const SDVariable& x) {
  if (!isInteger(x.dataType())) fail("only integers have bits to work on, but {:?} is {}", x.name(), typeOf(x));
  const int64_t width = widthOf(x);
  return castTo(x, width == 8 ? DType::u8 : width == 16 ? DType::u16 : width == 32 ? DType::u32 : DType::u64);
}

/// Turns x to the left by `direction * count` bits.
SDVariable rotated(const SDVariable& x, const Operand& count, int64_t direction) {
  const SDVariable bits = asUnsigned(x);
  const SDVariable steps = asIndices("the counts of a cyclic shift", toVariable(count, x, DType::i64)) * direction;
  const SDVariable left = castTo(floorMod(steps, widthOf(x)), bits.dataType());
  return castTo(bitwise::bitOr(bitwise::leftShift(bits, left), bitwise::rightShift(bits, widthOf(x) - left)),
                x.dataType());
}

}  // namespace

const OpDef kBitCast{
    .name = "bit_cast",
    .traits = {.elementwise = true, .handlesHalves = true, .zeroGradient = true},
    .operands = {Role::data},
    .attributes = {{"to", DType::i32}},
    .inferTypes = bitCastType,
    .inferShapes = sameShape,
    .eval = [](const EvalContext& c) { std::ranges::copy(c.input().bytes(), c.output().mutableBytes().begin()); },
};

SDVariable bitwise::bitAnd(const Operand& a, const Operand& b) { return applyBinary(kBitAnd, a, b); }
SDVariable bitwise::bitOr(const Operand& a, const Operand& b) { return applyBinary(kBitOr, a, b); }
SDVariable bitwise::bitXor(const Operand& a, const Operand& b) { return applyBinary(kBitXor, a, b); }
SDVariable bitwise::leftShift(const Operand& x, const Operand& count) { return applyBinary(kLeftShift, x, count); }
SDVariable bitwise::rightShift(const Operand& x, const Operand& count) { return applyBinary(kRightShift, x, count); }
SDVariable bitwise::bitCast(const SDVariable& x, DType dtype) { return applyOp(kBitCast, {x}, {{"to", dtype}}); }

SDVariable bitwise::bitNot(const SDVariable& x) {
  return bitXor(x, constantBeside(x, Tensor::scalar(-1).castTo(x.dataType())));
}

SDVariable bitwise::leftShiftCyclic(const SDVariable& x, const Operand& count) { return rotated(x, count, 1); }
SDVariable bitwise::rightShiftCyclic(const SDVariable& x, const Operand& count) { return rotated(x, count, -1); }

SDVariable bitwise::bitsHammingDistance(const Operand& a, const Operand& b) {
  const SDVariable differences = asUnsigned(bitXor(a, b));
  // Neighbouring fields of 1, 2, 4... bits add up their counts.
  SDVariable counts = castTo(differences, DType::u64);
  for (int64_t field = 1; field < widthOf(differences); field *= 2) {
    const uint64_t everyOther = UINT64_MAX / ((uint64_t{1} << field) + 1);
    counts = bitAnd(counts, everyOther) + bitAnd(rightShift(counts, field), everyOther);
  }
  return sum(castTo(counts, DType::i64));
}

void registerBitwise(OpRegistry& registry) {
  registry.add({&kBitAnd, &kBitOr, &kBitXor, &kLeftShift, &kRightShift, &kBitCast});
}

}  // namespace dodiff
