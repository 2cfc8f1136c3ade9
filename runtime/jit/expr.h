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
class Expr {
 public:
  Expr(double literal) : number_(literal) {}
  /// A literal bit pattern. 32-bit lanes take the low half.
  static Expr ofBits(uint64_t bits) { return {nullptr, kNone, std::nullopt, bits}; }

  /// Its value as a float, if that is known while the program is built.
  std::optional<double> number() const { return number_; }

  // These are not for literals.
  Width width() const;
  /// A constant with these bits, in the program of this value.
  Expr constantBeside(uint64_t bits) const;
  unsigned bitCount() const { return static_cast<unsigned>(width()); }

 private:
  friend class ProgramBuilder;
  friend Expr emit(Opcode opcode, std::initializer_list<Expr> args, uint64_t immediate);

  Expr(ProgramBuilder* builder, Index index, std::optional<double> number = std::nullopt, uint64_t bits = 0)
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

  Width width() const { return onHalves ? Width::bits32 : program_.width; }
  /// Returns its index.
  size_t addOperand(const Access& access);
  Expr constant(uint64_t bits);
  Expr load(size_t operand);
  void write(Opcode opcode, size_t operand, Expr value);
  Expr add(Opcode opcode, std::initializer_list<Expr> args, uint64_t immediate);

  /// The program, after dead-code elimination.
  Program finish() const;

  /// While it is set, a program with 64-bit lanes gets the instructions and constants of one with 32-bit lanes.
  bool onHalves = false;

 private:
  Index indexOf(Expr expr);
  Index intern(const Instruction& instruction);

  Program program_;
  std::map<Instruction, Index> known_;
};

/// Adds an instruction to the program of its arguments.
Expr emit(Opcode opcode, std::initializer_list<Expr> args, uint64_t immediate = 0);

inline constexpr double kSignBit = -0.0;
inline constexpr uint64_t kAllBits = ~uint64_t{0};

/// The lowest `count` bits, from 1 to 64.
constexpr uint64_t lowBits(size_t count) { return kAllBits >> (64 - count); }

inline Expr operator&(Expr a, Expr b) { return emit(Opcode::bitAnd, {a, b}); }
inline Expr operator|(Expr a, Expr b) { return emit(Opcode::bitOr, {a, b}); }
inline Expr operator^(Expr a, Expr b) { return emit(Opcode::bitXor, {a, b}); }
inline Expr operator~(Expr a) { return a ^ Expr::ofBits(kAllBits); }
inline Expr andNot(Expr a, Expr b) { return emit(Opcode::bitAndNot, {b, a}); }
inline Expr operator<<(Expr a, unsigned count) { return emit(Opcode::shiftLeft, {a, Expr::ofBits(count)}); }
inline Expr operator>>(Expr a, unsigned count) { return emit(Opcode::shiftRight, {a, Expr::ofBits(count)}); }
inline Expr shiftRightSigned(Expr a, unsigned count) {
  return emit(Opcode::shiftRightSigned, {a, Expr::ofBits(count)});
}
inline Expr intAdd(Expr a, Expr b) { return emit(Opcode::intAdd, {a, b}); }
inline Expr intSub(Expr a, Expr b) { return emit(Opcode::intSub, {a, b}); }
inline Expr intMul(Expr a, Expr b) { return emit(Opcode::intMul, {a, b}); }
inline Expr intEqual(Expr a, Expr b) { return emit(Opcode::intEqual, {a, b}); }
inline Expr intGreater(Expr a, Expr b) { return emit(Opcode::intGreater, {a, b}); }
inline Expr intToFloat(Expr a) { return emit(Opcode::intToFloat, {a}); }
inline Expr floatToInt(Expr a) { return emit(Opcode::floatToInt, {a}); }

inline Expr operator+(Expr a, Expr b) { return emit(Opcode::add, {a, b}); }
inline Expr operator-(Expr a, Expr b) { return emit(Opcode::sub, {a, b}); }
inline Expr operator*(Expr a, Expr b) { return emit(Opcode::mul, {a, b}); }
Expr operator/(Expr a, Expr b);
inline Expr operator-(Expr a) { return a ^ kSignBit; }
inline Expr sqrt(Expr a) { return emit(Opcode::sqrt, {a}); }
inline Expr mulAdd(Expr a, Expr b, Expr c) { return emit(Opcode::mulAdd, {a, b, c}); }
inline Expr negMulAdd(Expr a, Expr b, Expr c) { return emit(Opcode::negMulAdd, {a, b, c}); }
inline Expr round(Expr a, Rounding mode) { return emit(Opcode::round, {a}, static_cast<uint64_t>(mode)); }
/// These two keep a NaN in `x`, and ignore one in `bound`.
inline Expr atMost(Expr x, Expr bound) { return emit(Opcode::min, {bound, x}); }
inline Expr atLeast(Expr x, Expr bound) { return emit(Opcode::max, {bound, x}); }
inline Expr abs(Expr a) { return a & Expr::ofBits(lowBits(a.bitCount() - 1)); }
inline Expr signBit(Expr a) { return a & kSignBit; }

inline Expr operator==(Expr a, Expr b) { return emit(Opcode::equal, {a, b}); }
inline Expr operator!=(Expr a, Expr b) { return emit(Opcode::notEqual, {a, b}); }
inline Expr operator<(Expr a, Expr b) { return emit(Opcode::less, {a, b}); }
inline Expr operator<=(Expr a, Expr b) { return emit(Opcode::lessEqual, {a, b}); }
inline Expr operator>(Expr a, Expr b) { return b < a; }
inline Expr operator>=(Expr a, Expr b) { return b <= a; }
inline Expr isNan(Expr a) { return emit(Opcode::notEqual, {a, a}); }
Expr select(Expr mask, Expr a, Expr b);
/// NaN where the mask is set, else `a`.
inline Expr nanWhere(Expr mask, Expr a) { return mask | a; }

/// `function(a, b)` where the mask is set, else `otherwise`. It costs little as long as no lane is set.
Expr callWhere(Expr mask, ScalarFunction function, Expr a, Expr b, Expr otherwise);

}  // namespace dodiff::jit
