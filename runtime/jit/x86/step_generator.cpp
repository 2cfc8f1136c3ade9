// Compiles a `StepProgram` to one function:
//
//   the perBlock instructions
//   the carried vectors, from memory to their homes
//   for each step: the perElement instructions, and the cursors' moves
//   the carried vectors, back to memory

#include <cstddef>
#include <set>

#include "runtime/jit/scan/step_program.h"
#include "runtime/jit/x86/arithmetic.h"

namespace dodiff::jit::x86 {
namespace {

using Xbyak::util::ptr;
using Xbyak::util::r10;
using Xbyak::util::rax;

constexpr Xbyak::Reg64 kSteps = kRows;
constexpr Xbyak::Reg64 kCarried = kColumns;

class StepGenerator {
 public:
  StepGenerator(const StepProgram& step, Assembler& assembler)
      : step_(step), code_(assembler), registers_(step.program, assembler) {
    while (homes_.size() < step.carried.size()) homes_.push_back(registers_.reserve());
  }

  void emitFunction() {
    emitSection(Rate::perBlock);
    for (size_t i = 0; i < homes_.size(); ++i) {
      code_.vmovups(code_.vector(0), inMemory(i));
      code_.copy(homes_[i].operand(), code_.vector(0));
    }
    Xbyak::Label nextStep;
    code_.L(nextStep);
    emitSection(Rate::perElement);
    for (const size_t cursor : movingCursors_) {
      code_.mov(rax, field(cursor, offsetof(Cursor, rowStride)));
      code_.add(field(cursor, offsetof(Cursor, address)), rax);
    }
    emitBranchTo(nextStep);
    for (size_t i = 0; i < homes_.size(); ++i) {
      code_.vmovups(code_.vector(0), homes_[i].operand());
      code_.vmovups(inMemory(i), code_.vector(0));
    }
    code_.mov(rax, kSteps);
    code_.finish();
  }

 private:
  static Xbyak::Address field(size_t cursor, size_t offset) {
    return ptr[kCursors + ((cursor * sizeof(Cursor)) + offset)];
  }
  Xbyak::Address inMemory(size_t carried) const {
    return ptr[kCarried + (carried * code_.lanes() * code_.laneBytes())];
  }

  void emitBranchTo(const Xbyak::Label& nextStep) {
    code_.dec(kSteps);
    if (!step_.condition) return code_.jnz(nextStep);
    Xbyak::Label done;
    code_.jz(done);
    code_.mov(rax, field(*step_.condition, offsetof(Cursor, address)));
    code_.cmp(Xbyak::util::byte[rax], 0);
    code_.jne(nextStep);
    code_.L(done);
  }

  void emitSection(Rate rate) {
    registers_.beginSection(rate, 1);
    for (Index index = 0; index < std::ssize(step_.program.code); ++index) {
      const Instruction& instruction = step_.program.code[index];
      if (instruction.rate != rate || instruction.opcode == Opcode::constant) continue;
      registers_.beginInstruction(index, 0);
      if (instruction.opcode == Opcode::load) {
        emitLoad(instruction.immediate, registers_.result());
      } else if (instruction.opcode == Opcode::store) {
        emitStore(instruction.immediate, registers_.inRegister(instruction.args[0]));
      } else {
        emitArithmetic(instruction, code_, registers_);
      }
      registers_.endInstruction();
    }
  }

  /// The address of an operand that is not carried, and its size in bytes.
  std::pair<Xbyak::RegExp, int> locate(size_t operand) {
    const Access& access = step_.program.operands[operand];
    const StepProgram::Place& place = step_.places[operand - homes_.size()];
    if (access.rate == Rate::perElement) movingCursors_.insert(place.cursor);
    code_.mov(r10, field(place.cursor, offsetof(Cursor, address)));
    return {r10 + static_cast<size_t>(place.byteOffset), place.count * access.bytes};
  }

  void emitLoad(size_t operand, const VectorReg& target) {
    if (operand < homes_.size()) return code_.vmovups(target, homes_[operand].operand());
    const auto [source, bytes] = locate(operand);
    bytes <= code_.laneBytes() ? code_.broadcast(target, source, bytes) : code_.loadRepeated(target, source, bytes);
  }

  void emitStore(size_t operand, const VectorReg& value) {
    if (operand < homes_.size()) return code_.copy(homes_[operand].operand(), value);
    const auto [target, bytes] = locate(operand);
    code_.storeLowBytes(target, value, bytes);
  }

  const StepProgram& step_;
  Assembler& code_;
  RegisterAllocator registers_;
  /// Where each carried vector stays from one step to the next.
  std::vector<RegOrMem> homes_;
  std::set<size_t> movingCursors_;
};

class NativeSteps final : public CompiledSteps {
 public:
  NativeSteps(const StepProgram& step, Backend backend) : code_(backend, step.program.width) {
    StepGenerator(step, code_).emitFunction();
  }

  size_t scratchBytes() const override { return code_.scratchBytes(); }

  int64_t run(Cursor* cursors, int64_t steps, std::byte* carried, std::byte* scratch) const override {
    using Entry = int64_t (*)(Cursor*, int64_t, std::byte*, std::byte*, const std::byte*);
    return code_.getCode<Entry>()(cursors, steps, carried, scratch, code_.constantPool());
  }

 private:
  Assembler code_;
};

}  // namespace
}  // namespace dodiff::jit::x86

namespace dodiff::jit {

std::unique_ptr<const CompiledSteps> compileStepsToX86(const StepProgram& step, Backend backend) try {
  return std::make_unique<x86::NativeSteps>(step, backend);
} catch (const Xbyak::Error& error) {
  x86::failToGenerate(error);
}

}  // namespace dodiff::jit
