#include "runtime/jit/expr.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace dodiff::jit {

Width Expr::width() const { return builder_->width(); }

Expr Expr::constantBeside(uint64_t bits) const { return builder_->constant(bits); }

size_t ProgramBuilder::addOperand(const Access& access) {
  program_.operands.push_back(access);
  return program_.operands.size() - 1;
}

Expr ProgramBuilder::constant(uint64_t bits) {
  const auto low = static_cast<uint32_t>(bits);
  const uint64_t narrow = onHalves ? low | (bits << 32) : low;
  const bool is64Bit = width() == Width::bits64;
  return {this, intern({.opcode = Opcode::constant, .immediate = is64Bit ? bits : narrow}),
          is64Bit ? std::bit_cast<double>(bits) : std::bit_cast<float>(low)};
}

Expr ProgramBuilder::load(size_t operand) {
  const Instruction load{.opcode = Opcode::load, .rate = program_.operands[operand].rate, .immediate = operand};
  return {this, intern(load)};
}

void ProgramBuilder::write(Opcode opcode, size_t operand, Expr value) {
  intern({.opcode = opcode, .rate = Rate::perElement, .args = {indexOf(value), kNone, kNone}, .immediate = operand});
}

Expr ProgramBuilder::add(Opcode opcode, std::initializer_list<Expr> args, uint64_t immediate) {
  Instruction instruction{.opcode = opcode, .onHalves = onHalves, .immediate = immediate};
  for (size_t position = 0; const Expr& arg : args) {
    const Index index = indexOf(arg);
    instruction.args[position++] = index;
    instruction.rate = std::max(instruction.rate, program_.code[index].rate);
  }
  return {this, intern(instruction)};
}

Program ProgramBuilder::finish() const {
  const std::vector<Instruction>& code = program_.code;
  std::vector<bool> needed(code.size());
  for (size_t index = code.size(); index-- > 0;) {
    needed[index] = needed[index] || code[index].writesMemory();
    for (const Index arg : code[index].args) {
      if (needed[index] && arg != kNone) needed[arg] = true;
    }
  }

  Program result{.width = width(), .operands = program_.operands};
  std::vector<Index> renumbered(code.size());
  for (size_t index = 0; index < code.size(); ++index) {
    if (!needed[index]) continue;
    renumbered[index] = static_cast<Index>(result.code.size());
    for (Index& arg : result.code.emplace_back(code[index]).args) arg = arg == kNone ? kNone : renumbered[arg];
  }
  return result;
}

Index ProgramBuilder::indexOf(Expr expr) {
  if (expr.builder_ != nullptr) return expr.index_;
  if (!expr.number_) return constant(expr.bits_).index_;
  if (width() == Width::bits64) return constant(std::bit_cast<uint64_t>(*expr.number_)).index_;
  return constant(std::bit_cast<uint32_t>(static_cast<float>(*expr.number_))).index_;
}

Index ProgramBuilder::intern(const Instruction& instruction) {
  const auto [entry, isNew] = known_.try_emplace(instruction, static_cast<Index>(program_.code.size()));
  if (isNew) program_.code.push_back(instruction);
  return entry->second;
}

Expr emit(Opcode opcode, std::initializer_list<Expr> args, uint64_t immediate) {
  const Expr* built = std::ranges::find_if(args, [](const Expr& arg) { return arg.builder_ != nullptr; });
  return built->builder_->add(opcode, args, immediate);
}

Expr operator/(Expr a, Expr b) {
  // Only a power of two has an exact reciprocal.
  const double divisor = b.number().value_or(0);
  const bool isInRange = std::isnormal(static_cast<float>(divisor));
  if (!a.number() && isInRange && std::fma(divisor, 1 / divisor, -1) == 0) return a * (1 / divisor);
  return emit(Opcode::div, {a, b});
}

Expr select(Expr mask, Expr a, Expr b) {
  const auto hasNoBits = [](Expr expr) { return expr.number() == 0.0 && !std::signbit(*expr.number()); };
  if (hasNoBits(b)) return mask & a;
  if (hasNoBits(a)) return andNot(b, mask);
  return emit(Opcode::select, {mask, a, b});
}

Expr callWhere(Expr mask, ScalarFunction function, Expr a, Expr b, Expr otherwise) {
  return select(mask, emit(Opcode::call, {mask, a, b}, std::bit_cast<uint64_t>(function)), otherwise);
}

}  // namespace dodiff::jit
