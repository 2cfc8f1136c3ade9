#include "runtime/jit/x86/arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>

namespace dodiff::jit::x86 {
namespace {

bool isCommutative(Opcode opcode) {
  using enum Opcode;
  constexpr std::array kOpcodes = {add, mul, equal, notEqual, bitAnd, bitOr, bitXor, intAdd, intMul, intEqual};
  return std::ranges::find(kOpcodes, opcode) != kOpcodes.end();
}

void emitSimple(const Instruction& instruction, Assembler& code, RegisterAllocator& registers) {
  Index a = instruction.args[0];
  Index b = instruction.args[1] == kNone ? a : instruction.args[1];
  if (isCommutative(instruction.opcode) && !registers.isInRegister(a)) std::swap(a, b);
  const VectorReg first = registers.inRegister(a);
  const RegOrMem second = registers.anywhere(b);
  if (!code.lacks(instruction.opcode)) return code.compute(instruction, registers.result(), first, second.operand());
  const std::array spares = {registers.spare(), registers.spare()};
  code.emulate(instruction.opcode, registers.result(), first, second.operand(), spares);
}

/// Picks among the three forms of FMA, which overwrite a factor or the addend and take one other argument from
/// memory.
void emitMulAdd(const Instruction& instruction, Assembler& code, RegisterAllocator& registers) {
  auto [a, b, c] = instruction.args;
  if (registers.diesHere(b) || !registers.isInRegister(a)) std::swap(a, b);
  const bool overwritesFactor = registers.diesHere(a) && !registers.diesHere(c);
  if (!overwritesFactor) {
    const VectorReg factor = registers.inRegister(a);
    const RegOrMem other = registers.anywhere(b);
    return code.mulAdd(instruction.opcode, FmaForm::form231, registers.resultFrom(c), factor, other.operand());
  }
  const bool factorInMemory = !registers.isInRegister(b) && registers.isInRegister(c);
  const VectorReg second = registers.inRegister(factorInMemory ? c : b);
  const RegOrMem third = registers.anywhere(factorInMemory ? b : c);
  const FmaForm form = factorInMemory ? FmaForm::form132 : FmaForm::form213;
  code.mulAdd(instruction.opcode, form, registers.resultFrom(a), second, third.operand());
}

void emitSelect(const Instruction& instruction, Assembler& code, RegisterAllocator& registers) {
  const VectorReg mask = registers.inRegister(instruction.args[0]);
  const VectorReg b = registers.inRegister(instruction.args[2]);
  const RegOrMem a = registers.anywhere(instruction.args[1]);
  code.select(registers.result(), mask, a.operand(), b);
}

void emitCall(const Instruction& instruction, Assembler& code, RegisterAllocator& registers) {
  const VectorReg mask = registers.inRegister(instruction.args[0]);
  const VectorReg a = registers.inRegister(instruction.args[1]);
  const VectorReg b = registers.inRegister(instruction.args[2]);
  code.callWhere(std::bit_cast<ScalarFunction>(instruction.immediate), registers.result(), mask, a, b);
}

void emitPermute(const Instruction& instruction, Assembler& code, RegisterAllocator& registers) {
  const VectorReg value = registers.inRegister(instruction.args[0]);
  const VectorReg spare = registers.spare();
  code.permute(registers.result(), value, instruction.immediate, spare);
}

void emitBlend(const Instruction& instruction, Assembler& code, RegisterAllocator& registers) {
  const VectorReg a = registers.inRegister(instruction.args[0]);
  const RegOrMem b = registers.anywhere(instruction.args[1]);
  code.blend(registers.result(), a, b.operand(), instruction.immediate);
}

}  // namespace

void emitArithmetic(const Instruction& instruction, Assembler& code, RegisterAllocator& registers) {
  const auto width = code.onHalvesIf(instruction.onHalves);
  switch (instruction.opcode) {
    case Opcode::mulAdd:
    case Opcode::negMulAdd:
      return emitMulAdd(instruction, code, registers);
    case Opcode::select:
      return emitSelect(instruction, code, registers);
    case Opcode::permute:
      return emitPermute(instruction, code, registers);
    case Opcode::blend:
      return emitBlend(instruction, code, registers);
    case Opcode::call:
      return emitCall(instruction, code, registers);
    default:
      return emitSimple(instruction, code, registers);
  }
}

}  // namespace dodiff::jit::x86
