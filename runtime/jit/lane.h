#pragma once

// Operator overloads that build a `Program` from C++ expressions: `x * 2 + 1` adds instructions to the program of `x`.

#include <initializer_list>
#include <map>
#include <optional>
#include <vector>

#include "runtime/jit/program.h"

namespace dodiff::jit {

class ProgramBuilder;

/// An SSA value of a program that is being built, or a literal. Each operation needs at least one SSA value among its
/// arguments, which tells the program to add to.
class Lane {
 public:
  Lane(double literal) : number_(literal) {}
  /// A literal bit pattern. 32-bit lanes take the low half.
  static Lane ofBits(uint64_t bits) { return {nullptr, kNone, std::nullopt, bits}; }

  /// Its value as a float, if that is known while the program is built.
  std::optional<double> number() const { return number_; }

  // These are not for literals.
  Width width() const;
  /// A constant with these bits, in the program of this value.
  Lane constantBeside(uint64_t bits) const;
  unsigned bitCount() const { return static_cast<unsigned>(width()); }

 private:
  friend class ProgramBuilder;
  friend Lane emit(Opcode opcode, std::initializer_list<Lane> args, uint64_t immediate);

  Lane(ProgramBuilder* builder, Index index, std::optional<double> number = std::nullopt, uint64_t bits = 0)
      : builder_(builder), index_(index), number_(number), bits_(bits) {}

  ProgramBuilder* builder_ = nullptr;
  Index index_ = kNone;
  std::optional<double> number_;
  uint64_t bits_ = 0;
};

/// Builds a program. Equal instructions are added once (value numbering), so formulas share their common
/// subexpressions.
class ProgramBuilder {
 public:
  ProgramBuilder(Width width, std::vector<Access> operands)
      : program_{.width = width, .operands = std::move(operands)} {}

  Width width() const { return program_.width; }
  Lane constant(uint64_t bits);
  Lane load(size_t operand);
  void write(Opcode opcode, size_t operand, Lane value);
  Lane add(Opcode opcode, std::initializer_list<Lane> args, uint64_t immediate);

  /// The program, after dead-code elimination.
  Program finish() const;

 private:
  Index indexOf(Lane lane);
  Index intern(const Instruction& instruction);

  Program program_;
  std::map<Instruction, Index> known_;
};

/// Adds an instruction to the program of its arguments.
Lane emit(Opcode opcode, std::initializer_list<Lane> args, uint64_t immediate = 0);

inline constexpr double kSignBit = -0.0;
inline constexpr uint64_t kAllBits = ~uint64_t{0};

/// The lowest `count` bits, from 1 to 64.
constexpr uint64_t lowBits(size_t count) { return kAllBits >> (64 - count); }

inline Lane operator&(Lane a, Lane b) { return emit(Opcode::bitAnd, {a, b}); }
inline Lane operator|(Lane a, Lane b) { return emit(Opcode::bitOr, {a, b}); }
inline Lane operator^(Lane a, Lane b) { return emit(Opcode::bitXor, {a, b}); }
inline Lane operator~(Lane a) { return a ^ Lane::ofBits(kAllBits); }
inline Lane andNot(Lane a, Lane b) { return emit(Opcode::bitAndNot, {b, a}); }
inline Lane operator<<(Lane a, unsigned count) { return emit(Opcode::shiftLeft, {a, Lane::ofBits(count)}); }
inline Lane operator>>(Lane a, unsigned count) { return emit(Opcode::shiftRight, {a, Lane::ofBits(count)}); }
inline Lane shiftRightSigned(Lane a, unsigned count) {
  return emit(Opcode::shiftRightSigned, {a, Lane::ofBits(count)});
}
inline Lane intAdd(Lane a, Lane b) { return emit(Opcode::intAdd, {a, b}); }
inline Lane intSub(Lane a, Lane b) { return emit(Opcode::intSub, {a, b}); }
inline Lane intMul(Lane a, Lane b) { return emit(Opcode::intMul, {a, b}); }
inline Lane intEqual(Lane a, Lane b) { return emit(Opcode::intEqual, {a, b}); }
inline Lane intGreater(Lane a, Lane b) { return emit(Opcode::intGreater, {a, b}); }
inline Lane intToFloat(Lane a) { return emit(Opcode::intToFloat, {a}); }
inline Lane floatToInt(Lane a) { return emit(Opcode::floatToInt, {a}); }

inline Lane operator+(Lane a, Lane b) { return emit(Opcode::add, {a, b}); }
inline Lane operator-(Lane a, Lane b) { return emit(Opcode::sub, {a, b}); }
inline Lane operator*(Lane a, Lane b) { return emit(Opcode::mul, {a, b}); }
Lane operator/(Lane a, Lane b);
inline Lane operator-(Lane a) { return a ^ kSignBit; }
inline Lane sqrt(Lane a) { return emit(Opcode::sqrt, {a}); }
inline Lane mulAdd(Lane a, Lane b, Lane c) { return emit(Opcode::mulAdd, {a, b, c}); }
inline Lane negMulAdd(Lane a, Lane b, Lane c) { return emit(Opcode::negMulAdd, {a, b, c}); }
inline Lane round(Lane a, Rounding mode) { return emit(Opcode::round, {a}, static_cast<uint64_t>(mode)); }
/// These two keep a NaN in `x`, and ignore one in `bound`.
inline Lane atMost(Lane x, Lane bound) { return emit(Opcode::min, {bound, x}); }
inline Lane atLeast(Lane x, Lane bound) { return emit(Opcode::max, {bound, x}); }
inline Lane abs(Lane a) { return a & Lane::ofBits(lowBits(a.bitCount() - 1)); }
inline Lane signBit(Lane a) { return a & kSignBit; }

inline Lane operator==(Lane a, Lane b) { return emit(Opcode::equal, {a, b}); }
inline Lane operator!=(Lane a, Lane b) { return emit(Opcode::notEqual, {a, b}); }
inline Lane operator<(Lane a, Lane b) { return emit(Opcode::less, {a, b}); }
inline Lane operator<=(Lane a, Lane b) { return emit(Opcode::lessEqual, {a, b}); }
inline Lane operator>(Lane a, Lane b) { return b < a; }
inline Lane operator>=(Lane a, Lane b) { return b <= a; }
inline Lane isNan(Lane a) { return emit(Opcode::notEqual, {a, a}); }
Lane select(Lane mask, Lane a, Lane b);
/// NaN where the mask is set, else `a`.
inline Lane nanWhere(Lane mask, Lane a) { return mask | a; }

/// `function(a, b)` where the mask is set, else `otherwise`. It costs little as long as no lane is set.
Lane callWhere(Lane mask, ScalarFunction function, Lane a, Lane b, Lane otherwise);
Lane call(ScalarFunction function, Lane a, Lane b);

}  // namespace dodiff::jit
