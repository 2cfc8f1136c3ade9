#include "runtime/jit/interpreter/bytecode.h"

#include <utility>

namespace dodiff::jit {

Bytecode::Bytecode(const Program& program) : width(program.width) {
  const std::vector<std::vector<Index>> users = usersOf(program);
  std::vector<BytecodeOp::Arg> registers(program.code.size());
  std::vector<int64_t> freeRegisters;

  const auto newRegister = [&](Rate rate) -> BytecodeOp::Arg {
    if (rate == Rate::perBlock) return {std::exchange(scratchLanes, scratchLanes + kGroupLanes), 0};
    if (freeRegisters.empty()) return {std::exchange(scratchLanes, scratchLanes + kSubBlockLanes), kGroupLanes};
    const int64_t offset = freeRegisters.back();
    freeRegisters.pop_back();
    return {offset, kGroupLanes};
  };
  const auto releaseIfDead = [&](Index value, Index now) {
    BytecodeOp::Arg& held = registers[value];
    if (users[value].back() == now && std::exchange(held.stride, 0) != 0) freeRegisters.push_back(held.offset);
  };

  for (Index index = 0; index < std::ssize(program.code); ++index) {
    const Instruction& instruction = program.code[index];
    BytecodeOp op{.opcode = instruction.opcode, .immediate = instruction.immediate};
    if (op.opcode == Opcode::load || instruction.writesMemory()) op.access = program.operands[op.immediate];
    for (size_t i = 0; i < op.args.size(); ++i) {
      if (instruction.args[i] != kNone) op.args[i] = registers[instruction.args[i]];
    }
    for (const Index arg : instruction.args) {
      if (arg != kNone) releaseIfDead(arg, index);
    }
    if (!instruction.writesMemory()) registers[index] = newRegister(instruction.rate);
    op.result = registers[index].offset;
    (instruction.rate == Rate::perBlock ? once : perSubBlock).push_back(op);
  }
}

}  // namespace dodiff::jit
