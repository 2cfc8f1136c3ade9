// The x86-64 backend. It compiles a program to one function for a block:
//
//   the perBlock instructions
//   for each row:
//     the perRow instructions
//     the perElement instructions: in an unrolled loop, in a loop over single vectors, and masked for the tail
//     the horizontal reductions of the row's totals

#include <algorithm>
#include <cstddef>
#include <map>

#include "runtime/jit/backend.h"
#include "runtime/jit/x86/arithmetic.h"
#include "runtime/jit/x86/assembler.h"
#include "runtime/jit/x86/register_allocator.h"
#include "runtime/jit/x86/row_pointers.h"

namespace dodiff::jit::x86 {
namespace {

using Xbyak::Label;
using Xbyak::util::ptr;
using Xbyak::util::rax;

/// Unrolling gives the CPU independent instructions with which to hide latency. That pays even if values spill, as long
/// as the loop fits the micro-op cache.
int unrollFactorFor(const Program& program) {
  constexpr int64_t kMaxInstructions = 1200;
  return static_cast<int>(std::clamp<int64_t>(kMaxInstructions / costOf(program), 1, kMaxUnroll));
}

class Generator {
 public:
  Generator(const Program& program, Assembler& assembler)
      : program_(program), code_(assembler), registers_(program, assembler), rows_(program, assembler) {
    for (const Instruction& instruction : program.code) {
      if (instruction.opcode == Opcode::reduceRow) rowTotals_.emplace(instruction.immediate, registers_.reserve());
    }
  }

  void emitFunction() {
    rows_.begin();
    code_.prepareTail();
    emitSection(Rate::perBlock, 1, Coverage::whole);
    Label nextRow;
    code_.L(nextRow);
    emitRow();
    rows_.advance();
    code_.dec(kRows);
    code_.jnz(nextRow);
    rows_.end();
    code_.finish();
  }

 private:
  void emitRow() {
    emitSection(Rate::perRow, 1, Coverage::whole);
    clearRowTotals();
    code_.xor_(kColumn, kColumn);
    if (const int copies = unrollFactorFor(program_); copies > 1) emitColumnLoop(copies);
    emitColumnLoop(1);
    Label done;
    code_.cmp(kColumn, kColumns);
    code_.je(done);
    emitSection(Rate::perElement, 1, Coverage::tail);
    code_.L(done);
    storeRowTotals();
  }

  /// A loop that is unrolled `copies` times. It runs while that many whole vectors are left.
  void emitColumnLoop(int copies) {
    const int step = copies * code_.lanes();
    const auto compareWithEnd = [&] {
      code_.lea(rax, ptr[kColumn + step]);
      code_.cmp(rax, kColumns);
    };
    Label next;
    Label done;
    compareWithEnd();
    code_.jg(done);
    code_.L(next);
    emitSection(Rate::perElement, copies, Coverage::whole);
    code_.add(kColumn, step);
    compareWithEnd();
    code_.jle(next);
    code_.L(done);
  }

  void clearRowTotals() {
    for (const auto& [operand, total] : rowTotals_) {
      code_.vmovups(code_.vector(0), code_.floatConstant(identityOf(program_.operands[operand].reduceOp)));
      code_.copy(total.operand(), code_.vector(0));
    }
  }

  void storeRowTotals() {
    for (const auto& [operand, total] : rowTotals_) {
      code_.vmovups(code_.vector(0), total.operand());
      code_.combineLanes(program_.operands[operand].reduceOp);
      code_.storeFirstLane(rows_.elements(operand, 0), code_.vector(0));
    }
  }

  void emitSection(Rate rate, int copies, Coverage coverage) {
    registers_.beginSection(rate, copies);
    for (Index index = 0; index < std::ssize(program_.code); ++index) {
      const Instruction& instruction = program_.code[index];
      if (instruction.rate != rate || instruction.opcode == Opcode::constant) continue;
      // `reduceRow` is emitted once, after the last copy, and takes all copies of its argument.
      for (int copy = instruction.opcode == Opcode::reduceRow ? copies - 1 : 0; copy < copies; ++copy) {
        registers_.beginInstruction(index, copy);
        emitInstruction(instruction, copy, coverage);
        registers_.endInstruction();
      }
    }
  }

  void emitInstruction(const Instruction& instruction, int copy, Coverage coverage) {
    switch (instruction.opcode) {
      case Opcode::load:
        return emitLoad(instruction, copy, coverage);
      case Opcode::store:
        return emitStore(instruction, copy, coverage);
      case Opcode::accumulate:
        return emitAccumulate(instruction, copy);
      case Opcode::reduceRow:
        return emitReduceRow(instruction, copy + 1, coverage);
      default:
        return emitArithmetic(instruction, code_, registers_);
    }
  }

  void emitLoad(const Instruction& instruction, int copy, Coverage coverage) {
    const Access& access = program_.operands[instruction.immediate];
    const VectorReg target = registers_.result();
    const Xbyak::RegExp source = rows_.elements(instruction.immediate, copy);
    if (access.rate != Rate::perElement) return code_.broadcast(target, source, access.bytes);
    code_.load(target, source, access.bytes, coverage);
  }

  void emitStore(const Instruction& instruction, int copy, Coverage coverage) {
    const int bytes = program_.operands[instruction.immediate].bytes;
    const VectorReg value = registers_.inRegister(instruction.args[0]);
    const VectorReg spare = bytes == code_.laneBytes() && coverage == Coverage::whole ? value : registers_.spare();
    code_.store(rows_.elements(instruction.immediate, copy), value, bytes, coverage, spare);
  }

  void emitAccumulate(const Instruction& instruction, int copy) {
    const VectorReg value = registers_.inRegister(instruction.args[0]);
    const VectorReg spare = registers_.spare();
    const VectorReg sum = registers_.spare();
    const Xbyak::Address total = ptr[rows_.elements(instruction.immediate, copy)];
    code_.combine(program_.operands[instruction.immediate].reduceOp, sum, value, total, spare);
    code_.vmovups(total, sum);
  }

  /// The copies are combined with each other first, so the loop-carried dependency is one operation for each iteration.
  void emitReduceRow(const Instruction& instruction, int copies, Coverage coverage) {
    const size_t operand = instruction.immediate;
    const ReduceOp reduceOp = program_.operands[operand].reduceOp;
    const VectorReg spare = registers_.spare();
    const VectorReg sum = registers_.spare();
    const auto value = [&](int copy) { return registers_.anywhere(instruction.args[0], copy); };
    if (coverage == Coverage::tail) {
      code_.fillBeyondTail(sum, value(0).operand(), identityOf(reduceOp), spare);
    } else {
      code_.vmovups(sum, value(0).operand());
    }
    for (int copy = 1; copy < copies; ++copy) code_.combine(reduceOp, sum, sum, value(copy).operand(), spare);
    const Xbyak::Operand& total = rowTotals_.at(operand).operand();
    code_.combine(reduceOp, sum, sum, total, spare);
    code_.copy(total, sum);
  }

  const Program& program_;
  Assembler& code_;
  RegisterAllocator registers_;
  RowPointers rows_;
  /// By operand: a vector of partial totals for each `reduceRow`.
  std::map<size_t, RegOrMem> rowTotals_;
};

class NativeProgram final : public CompiledProgram {
 public:
  NativeProgram(const Program& program, Backend backend) : code_(backend, program.width) {
    Generator(program, code_).emitFunction();
  }

  size_t scratchBytes() const override { return code_.scratchBytes(); }

  void run(Cursor* cursors, int64_t rows, int64_t columns, std::byte* scratch) const override {
    using Entry = void (*)(Cursor*, int64_t, int64_t, std::byte*, const std::byte*);
    code_.getCode<Entry>()(cursors, rows, columns, scratch, code_.constantPool());
  }

 private:
  Assembler code_;
};

}  // namespace
}  // namespace dodiff::jit::x86

namespace dodiff::jit {

std::shared_ptr<const CompiledProgram> compileToX86(const Program& program, Backend backend) try {
  return std::make_shared<x86::NativeProgram>(program, backend);
} catch (const Xbyak::Error& error) {
  x86::failToGenerate(error);
}

}  // namespace dodiff::jit
