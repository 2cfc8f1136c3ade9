#include "runtime/jit/x86/row_pointers.h"

#include <array>
#include <ranges>

#include "runtime/jit/backend.h"

namespace dodiff::jit::x86 {
namespace {

using Xbyak::util::ptr;
using Xbyak::util::rax;

/// The callee-saved registers. Their number is even, so saving them keeps the stack's alignment.
constexpr std::array kCalleeSaved = {Xbyak::util::rbx, Xbyak::util::rbp, Xbyak::util::r12,
                                     Xbyak::util::r13, Xbyak::util::r14, Xbyak::util::r15};

Xbyak::Address field(size_t operand, size_t offset) { return ptr[kCursors + ((operand * sizeof(Cursor)) + offset)]; }
Xbyak::Address addressOf(size_t operand) { return field(operand, offsetof(Cursor, address)); }
Xbyak::Address rowStrideOf(size_t operand) { return field(operand, offsetof(Cursor, rowStride)); }

}  // namespace

RowPointers::RowPointers(const Program& program, Assembler& assembler) : program_(program), code_(assembler) {
  for (const Rate rate : {Rate::perElement, Rate::perRow}) {
    for (size_t operand = 0; operand < program.operands.size() && registers_.size() < kCalleeSaved.size(); ++operand) {
      if (program.operands[operand].rate == rate) registers_.emplace(operand, kCalleeSaved.at(registers_.size()));
    }
  }
}

void RowPointers::begin() {
  for (const Xbyak::Reg64& saved : kCalleeSaved) code_.push(saved);
  for (const auto& [operand, pointer] : registers_) code_.mov(pointer, addressOf(operand));
}

void RowPointers::advance() {
  for (size_t operand = 0; operand < program_.operands.size(); ++operand) {
    if (registers_.contains(operand)) {
      code_.add(registers_.at(operand), rowStrideOf(operand));
    } else if (program_.operands[operand].rate != Rate::perBlock) {
      code_.mov(rax, rowStrideOf(operand));
      code_.add(addressOf(operand), rax);
    }
  }
}

void RowPointers::end() {
  for (const Xbyak::Reg64& saved : std::views::reverse(kCalleeSaved)) code_.pop(saved);
}

Xbyak::RegExp RowPointers::elements(size_t operand, int copy) {
  const bool isHeld = registers_.contains(operand);
  if (!isHeld && copy == 0) code_.mov(rax, addressOf(operand));
  const Xbyak::Reg64 row = isHeld ? registers_.at(operand) : rax;
  const Access& access = program_.operands[operand];
  if (access.rate != Rate::perElement) return row;
  return row + kColumn * access.bytes + static_cast<size_t>(copy) * code_.lanes() * access.bytes;
}

}  // namespace dodiff::jit::x86
