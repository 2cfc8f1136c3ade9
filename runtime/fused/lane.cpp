#include "runtime/fused/lane.h"

#include <algorithm>
#include <cmath>

namespace dodiff::fused {

Lane Builder::constant(uint32_t bits) { return {this, intern({.opcode = Opcode::constant, .immediate = bits}), bits}; }

Lane Builder::load(size_t operand) {
  const Instruction load{.opcode = Opcode::load, .rate = program_.operands[operand].rate, .immediate = operand};
  return {this, intern(load), std::nullopt};
}

void Builder::write(Opcode opcode, size_t operand, Lane value) {
  intern({.opcode = opcode, .rate = Rate::perElement, .args = {indexOf(value), kNone, kNone}, .immediate = operand});
}

Lane Builder::add(Opcode opcode, std::initializer_list<Lane> args, uint64_t immediate) {
  Instruction instruction{.opcode = opcode, .immediate = immediate};
  for (size_t position = 0; const Lane& arg : args) {
    const Index index = indexOf(arg);
    instruction.args[position++] = index;
    instruction.rate = std::max(instruction.rate, program_.code[index].rate);
  }
  return {this, intern(instruction), std::nullopt};
}

Program Builder::finish() const {
  const std::vector<Instruction>& code = program_.code;
  std::vector<bool> needed(code.size());
  for (size_t index = code.size(); index-- > 0;) {
    needed[index] = needed[index] || code[index].writesMemory();
    for (const Index arg : code[index].args) {
      if (needed[index] && arg != kNone) needed[arg] = true;
    }
  }

  Program result{.operands = program_.operands};
  std::vector<Index> renumbered(code.size());
  for (size_t index = 0; index < code.size(); ++index) {
    if (!needed[index]) continue;
    renumbered[index] = static_cast<Index>(result.code.size());
    for (Index& arg : result.code.emplace_back(code[index]).args) arg = arg == kNone ? kNone : renumbered[arg];
  }
  return result;
}

Index Builder::indexOf(Lane lane) { return lane.bits_ ? constant(*lane.bits_).index_ : lane.index_; }

Index Builder::intern(const Instruction& instruction) {
  const auto [entry, isNew] = known_.try_emplace(instruction, static_cast<Index>(program_.code.size()));
  if (isNew) program_.code.push_back(instruction);
  return entry->second;
}

Lane emit(Opcode opcode, std::initializer_list<Lane> args, uint64_t immediate) {
  const Lane* built = std::ranges::find_if(args, [](const Lane& arg) { return arg.builder_ != nullptr; });
  return built->builder_->add(opcode, args, immediate);
}

Lane operator/(Lane a, Lane b) {
  // Only a power of two has an exact reciprocal.
  const float divisor = b.number().value_or(0);
  if (!a.bits() && std::isnormal(divisor) && std::fma(divisor, 1 / divisor, -1.0F) == 0) return a * (1 / divisor);
  return emit(Opcode::div, {a, b});
}

Lane select(Lane mask, Lane a, Lane b) {
  if (b.bits() == 0U) return mask & a;
  if (a.bits() == 0U) return emit(Opcode::bitAndNot, {mask, b});
  return emit(Opcode::select, {mask, a, b});
}

Lane callWhere(Lane mask, ScalarFunction function, Lane a, Lane b, Lane otherwise) {
  return select(mask, emit(Opcode::call, {mask, a, b}, std::bit_cast<uint64_t>(function)), otherwise);
}

}  // namespace dodiff::fused
