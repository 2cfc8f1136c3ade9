#pragma once

// Writes programs in the notation of C++ expressions.

#include <bit>
#include <initializer_list>
#include <map>
#include <optional>
#include <vector>

#include "runtime/fused/program.h"

namespace dodiff::fused {

class Builder;

/// A value in a program that is being built, or a literal. Each expression needs at least one of the former.
class Lane {
 public:
  Lane(double literal)  // NOLINT(google-explicit-constructor): numbers appear in formulas as they are
      : bits_(std::bit_cast<uint32_t>(static_cast<float>(literal))) {}
  static Lane ofBits(uint32_t bits) { return {nullptr, kNone, bits}; }

  /// Its bits, if they are known while the program is built.
  std::optional<uint32_t> bits() const { return bits_; }
  std::optional<float> number() const { return bits_ ? std::optional(std::bit_cast<float>(*bits_)) : std::nullopt; }

 private:
  friend class Builder;
  friend Lane emit(Opcode opcode, std::initializer_list<Lane> args, uint64_t immediate);

  Lane(Builder* builder, Index index, std::optional<uint32_t> bits) : builder_(builder), index_(index), bits_(bits) {}

  Builder* builder_ = nullptr;
  Index index_ = kNone;
  std::optional<uint32_t> bits_;
};

/// Adds each distinct instruction once, so formulas share whatever work they have in common.
class Builder {
 public:
  explicit Builder(std::vector<Access> operands) : program_{.operands = std::move(operands)} {}

  Lane constant(uint32_t bits);
  Lane load(size_t operand);
  void write(Opcode opcode, size_t operand, Lane value);
  Lane add(Opcode opcode, std::initializer_list<Lane> args, uint64_t immediate);

  /// The program, without the instructions that no write needs.
  Program finish() const;

 private:
  Index indexOf(Lane lane);
  Index intern(const Instruction& instruction);

  Program program_;
  std::map<Instruction, Index> known_;
};

/// Adds an instruction to the program of its arguments.
Lane emit(Opcode opcode, std::initializer_list<Lane> args, uint64_t immediate = 0);

inline constexpr uint32_t kSignBit = 0x80000000;
inline constexpr uint32_t kAllBits = 0xffffffff;

inline Lane operator&(Lane a, Lane b) { return emit(Opcode::bitAnd, {a, b}); }
inline Lane operator|(Lane a, Lane b) { return emit(Opcode::bitOr, {a, b}); }
inline Lane operator^(Lane a, Lane b) { return emit(Opcode::bitXor, {a, b}); }
inline Lane operator~(Lane a) { return a ^ Lane::ofBits(kAllBits); }
inline Lane operator<<(Lane a, unsigned count) { return emit(Opcode::shiftLeft, {a}, count); }
inline Lane operator>>(Lane a, unsigned count) { return emit(Opcode::shiftRight, {a}, count); }
inline Lane shiftRightSigned(Lane a, unsigned count) { return emit(Opcode::shiftRightSigned, {a}, count); }
inline Lane intAdd(Lane a, Lane b) { return emit(Opcode::intAdd, {a, b}); }
inline Lane intSub(Lane a, Lane b) { return emit(Opcode::intSub, {a, b}); }
inline Lane intGreater(Lane a, Lane b) { return emit(Opcode::intGreater, {a, b}); }
inline Lane intToFloat(Lane a) { return emit(Opcode::intToFloat, {a}); }

inline Lane operator+(Lane a, Lane b) { return emit(Opcode::add, {a, b}); }
inline Lane operator-(Lane a, Lane b) { return emit(Opcode::sub, {a, b}); }
inline Lane operator*(Lane a, Lane b) { return emit(Opcode::mul, {a, b}); }
Lane operator/(Lane a, Lane b);
inline Lane operator-(Lane a) { return a ^ Lane::ofBits(kSignBit); }
inline Lane sqrt(Lane a) { return emit(Opcode::sqrt, {a}); }
inline Lane mulAdd(Lane a, Lane b, Lane c) { return emit(Opcode::mulAdd, {a, b, c}); }
inline Lane negMulAdd(Lane a, Lane b, Lane c) { return emit(Opcode::negMulAdd, {a, b, c}); }
inline Lane round(Lane a, Rounding mode) { return emit(Opcode::round, {a}, static_cast<uint64_t>(mode)); }
/// These two keep a NaN in `x`, and ignore one in `bound`.
inline Lane atMost(Lane x, Lane bound) { return emit(Opcode::min, {bound, x}); }
inline Lane atLeast(Lane x, Lane bound) { return emit(Opcode::max, {bound, x}); }
inline Lane abs(Lane a) { return a & Lane::ofBits(~kSignBit); }
inline Lane signBit(Lane a) { return a & Lane::ofBits(kSignBit); }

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

}  // namespace dodiff::fused
