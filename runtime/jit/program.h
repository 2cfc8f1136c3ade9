#pragma once

// The JIT's intermediate representation: a small SIMD instruction set, in SSA form, that every backend implements. A
// program describes the work for one element, which is one lane of a vector; the backend adds the loops.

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
  load,      ///< The element of the operand whose index is the immediate, zero-extended.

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
  widenFloat,   ///< For 64-bit lanes: the f32 in the low half, as an f64.
  narrowFloat,  ///< The reverse, with zeros in the high half.

  // These are for the steps of a scan (scan/step_program.h), and only in machine code.
  permute,  ///< Each lane gets the lane of a that the next `kLaneIndexBits` of the immediate give.
  blend,    ///< b in the lanes whose bit is set in the immediate, else a.

  call,  ///< The `ScalarFunction` in the immediate, of b and c, where the mask a is set. Other lanes are arbitrary.

  // These have no result. They write `a` to the operand whose index is the immediate.
  store,       ///< Overwrites the element. The value's bits fit its size.
  accumulate,  ///< Reduces into the element. The operand's rows are padded to a multiple of `kMaxLanes`.
  reduceRow,   ///< Reduces the whole row to its one element.
};

enum class Rounding : uint8_t { nearest, down, up, towardZero };

using ScalarFunction = double (*)(double, double);

/// The number of bits in a program's lanes.
enum class Width : uint8_t { bits32 = 32, bits64 = 64 };

constexpr size_t bytesOf(Width width) { return static_cast<size_t>(width) / 8; }

/// The most lanes in a vector of any backend.
inline constexpr int64_t kMaxLanes = 16;
inline constexpr unsigned kLaneIndexBits = 4;

/// How a reduction combines two floats. All propagate NaN.
enum class ReduceOp : uint8_t { sum, max, min };

/// The identity element, which is the result for no elements.
float identityOf(ReduceOp reduceOp);

/// How often a value changes within a block of rows and columns, which is the loop depth at which it is computed.
/// Backends use it for loop-invariant code motion.
enum class Rate : uint8_t { perBlock, perRow, perElement };

/// How a program addresses one operand. The rows of a `perElement` operand are contiguous; the others are broadcast.
struct Access {
  auto operator<=>(const Access&) const = default;

  uint8_t bytes = 4;
  Rate rate = Rate::perElement;
  /// For `accumulate` and `reduceRow`.
  ReduceOp reduceOp = ReduceOp::sum;
};

/// An instruction's position in its program, which also names the SSA value that it defines.
using Index = int32_t;
inline constexpr Index kNone = -1;

struct Instruction {
  bool writesMemory() const { return opcode >= Opcode::store; }
  auto operator<=>(const Instruction&) const = default;

  Opcode opcode = Opcode::constant;
  /// The highest of its arguments' rates.
  Rate rate = Rate::perBlock;
  /// Whether it takes each 64-bit lane for two of 32 bits. Only machine code can.
  bool onHalves = false;
  std::array<Index, 3> args = {kNone, kNone, kNone};
  uint64_t immediate = 0;
};

/// Straight-line SSA code for one element, without dead instructions. Backends keep the order of loads and writes.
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

/// Whether one operand is loaded only before another is stored, so that the two may share their memory.
bool loadsBeforeStore(const Program& program, size_t read, size_t written);

/// Runs `Opcode::call` on arrays of lanes.
template <class Real>
void callWhere(ScalarFunction function, const Real* mask, const Real* a, const Real* b, Real* result, int64_t count);

}  // namespace dodiff::jit
