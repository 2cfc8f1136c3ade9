#pragma once

// The instruction set that loops are written in and that every backend implements.

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace dodiff::jit {

/// Each instruction maps untyped lanes `a`, `b` and `c` to one lane. Floats and integers fill their lanes. A mask has
/// all bits set or none.
enum class Opcode : uint8_t {
  constant,  ///< The immediate's bits.
  load,      ///< The element of the operand that the immediate numbers, zero-extended.

  add,
  sub,
  mul,
  div,
  sqrt,
  mulAdd,     ///< a * b + c, rounded once.
  negMulAdd,  ///< c - a * b, rounded once.
  min,        ///< a < b ? a : b
  max,        ///< a > b ? a : b
  round,      ///< To an integer, by the `Rounding` in the immediate.

  equal,
  notEqual,
  less,
  lessEqual,
  select,  ///< b where the mask a is set, else c.

  bitAnd,
  bitOr,
  bitXor,
  bitAndNot,  ///< ~a & b
  intAdd,
  intSub,
  intMul,
  intEqual,
  intGreater,
  shiftLeft,  ///< Shifts are by b, taken as unsigned. Beyond the lane's width they go on shifting bits out.
  shiftRight,
  shiftRightSigned,

  intToFloat,
  floatToInt,   ///< Truncates. The result is arbitrary if it does not fit.
  widenFloat,   ///< For wide lanes: from the f32 in the low half.
  narrowFloat,  ///< The reverse, with zeros in the high half.

  call,  ///< The `ScalarFunction` in the immediate, of b and c, where the mask a is set. Other lanes are arbitrary.

  // These have no result. They write `a` to the operand that the immediate numbers.
  store,       ///< To the element, which can hold it.
  accumulate,  ///< Folded into the element. The operand's rows are padded to a multiple of `kMaxLanes`.
  reduceRow,   ///< Folded over the row, to the row's one element.
};

enum class Rounding : uint8_t { nearest, down, up, towardZero };

using ScalarFunction = double (*)(double, double);

/// The number of bits in a program's lanes.
enum class Width : uint8_t { bits32 = 32, bits64 = 64 };

constexpr size_t bytesOf(Width width) { return static_cast<size_t>(width) / 8; }

/// The most lanes in a vector of any backend.
inline constexpr int64_t kMaxLanes = 16;

/// How a reduction combines two floats. All propagate NaN.
enum class ReduceOp : uint8_t { sum, max, min };

/// The result for no elements.
float identityOf(ReduceOp reduceOp);

/// How often a value changes within a block of rows and columns.
enum class Rate : uint8_t { perBlock, perRow, perElement };

/// How a program addresses one operand. Elements that differ along a row are neighbours in memory.
struct Access {
  auto operator<=>(const Access&) const = default;

  uint8_t bytes = 4;
  Rate rate = Rate::perElement;
  /// For `accumulate` and `reduceRow`.
  ReduceOp reduceOp = ReduceOp::sum;
};

/// An instruction's place in its program, which also names its result.
using Index = int32_t;
inline constexpr Index kNone = -1;

struct Instruction {
  bool writesMemory() const { return opcode >= Opcode::store; }
  auto operator<=>(const Instruction&) const = default;

  Opcode opcode = Opcode::constant;
  /// The fastest of its arguments' rates. Backends hoist what is slower than `perElement`.
  Rate rate = Rate::perBlock;
  std::array<Index, 3> args = {kNone, kNone, kNone};
  uint64_t immediate = 0;
};

/// Straight-line code for one element, in which every result is used. Backends keep the order of loads and writes.
struct Program {
  auto operator<=>(const Program&) const = default;

  Width width = Width::bits32;
  std::vector<Access> operands;
  std::vector<Instruction> code;
};

/// The number of instructions that run for each element.
int64_t costOf(const Program& program);

/// For each instruction, those that read its result, in order.
std::vector<std::vector<Index>> usersOf(const Program& program);

/// Runs `Opcode::call` on arrays of lanes.
template <class Real>
void callWhere(ScalarFunction function, const Real* mask, const Real* a, const Real* b, Real* result, int64_t count);

}  // namespace dodiff::jit
