// The x86-64 backend. It compiles a program to one function for a block:
//
//   the perBlock instructions
//   for each row:
//     the perRow instructions
//     the perElement instructions: in an unrolled loop, in a loop over single vectors, and masked for the tail
//     the horizontal reductions of the row's totals

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <map>

#include "graph/support/fail.h"
#include "graph/tensor/memory.h"
#include "runtime/jit/backend.h"
#include "runtime/jit/x86/assembler.h"
#include "runtime/jit/x86/register_allocator.h"
#include "runtime/jit/x86/row_pointers.h"

namespace dodiff::jit::x86 {
namespace {

using Xbyak::Label;
using Xbyak::util::ptr;
using Xbyak::util::rax;

bool isCommutative(Opcode opcode) {
  using enum Opcode;
  constexpr std::array kOpcodes = {add, mul, equal, notEqual, bitAnd, bitOr, bitXor, intAdd, intMul, intEqual};
  return std::ranges::find(kOpcodes, opcode) != kOpcodes.end();
}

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
      case Opcode::mulAdd:
      case Opcode::negMulAdd:
        return emitMulAdd(instruction);
      case Opcode::select:
        return emitSelect(instruction);
      case Opcode::call:
        return emitCall(instruction);
      default:
        return emitSimple(instruction);
    }
  }

  void emitSimple(const Instruction& instruction) {
    Index a = instruction.args[0];
    Index b = instruction.args[1] == kNone ? a : instruction.args[1];
    if (isCommutative(instruction.opcode) && !registers_.isInRegister(a)) std::swap(a, b);
    const VectorReg first = registers_.inRegister(a);
    const RegOrMem second = registers_.anywhere(b);
    if (!code_.lacks(instruction.opcode))
      return code_.compute(instruction, registers_.result(), first, second.operand());
    const std::array spares = {registers_.spare(), registers_.spare()};
    code_.emulate(instruction.opcode, registers_.result(), first, second.operand(), spares);
  }

  /// Picks among the three forms of FMA, which overwrite a factor or the addend and take one other argument from
  /// memory.
  void emitMulAdd(const Instruction& instruction) {
    auto [a, b, c] = instruction.args;
    if (registers_.diesHere(b) || !registers_.isInRegister(a)) std::swap(a, b);
    const bool overwritesFactor = registers_.diesHere(a) && !registers_.diesHere(c);
    if (!overwritesFactor) {
      const VectorReg factor = registers_.inRegister(a);
      const RegOrMem other = registers_.anywhere(b);
      return code_.mulAdd(instruction.opcode, FmaForm::form231, registers_.resultFrom(c), factor, other.operand());
    }
    const bool factorInMemory = !registers_.isInRegister(b) && registers_.isInRegister(c);
    const VectorReg second = registers_.inRegister(factorInMemory ? c : b);
    const RegOrMem third = registers_.anywhere(factorInMemory ? b : c);
    const FmaForm form = factorInMemory ? FmaForm::form132 : FmaForm::form213;
    code_.mulAdd(instruction.opcode, form, registers_.resultFrom(a), second, third.operand());
  }

  void emitSelect(const Instruction& instruction) {
    const VectorReg mask = registers_.inRegister(instruction.args[0]);
    const VectorReg b = registers_.inRegister(instruction.args[2]);
    const RegOrMem a = registers_.anywhere(instruction.args[1]);
    code_.select(registers_.result(), mask, a.operand(), b);
  }

  void emitCall(const Instruction& instruction) {
    const VectorReg mask = registers_.inRegister(instruction.args[0]);
    const VectorReg a = registers_.inRegister(instruction.args[1]);
    const VectorReg b = registers_.inRegister(instruction.args[2]);
    code_.callWhere(std::bit_cast<ScalarFunction>(instruction.immediate), registers_.result(), mask, a, b);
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
    const std::span<const std::byte> constants = std::as_bytes(std::span(code_.constants()));
    constants_ = allocate(constants.size());
    std::ranges::copy(constants, constants_.get());
  }

  size_t scratchBytes() const override { return code_.scratchBytes(); }

  void run(Cursor* cursors, int64_t rows, int64_t columns, std::byte* scratch) const override {
    using Entry = void (*)(Cursor*, int64_t, int64_t, std::byte*, const std::byte*);
    code_.getCode<Entry>()(cursors, rows, columns, scratch, constants_.get());
  }

 private:
  Assembler code_;
  /// Aligned to a cache line.
  std::shared_ptr<std::byte> constants_;
};

}  // namespace
}  // namespace dodiff::jit::x86

namespace dodiff::jit {

std::shared_ptr<const CompiledProgram> compileToX86(const Program& program, Backend backend) try {
  return std::make_shared<x86::NativeProgram>(program, backend);
} catch (const Xbyak::Error& error) {
  fail("cannot generate a loop's code: {}; if this process may not run such code, set ONEDNN_MAX_CPU_ISA=AVX",
       error.what());
}

}  // namespace dodiff::jit
