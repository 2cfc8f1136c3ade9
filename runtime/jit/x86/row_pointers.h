#pragma once

#include <cstddef>
#include <map>

#include "runtime/jit/program.h"
#include "runtime/jit/x86/assembler.h"

namespace dodiff::jit::x86 {

/// Keeps the pointer to each operand's current row: the first few in registers, and the others in their cursors.
class RowPointers {
 public:
  RowPointers(const Program& program, Assembler& assembler);

  // These emit code for the function's prologue, the end of a row, and the function's epilogue.
  void begin();
  void advance();
  void end();

  /// The address of an operand's vector for one copy of the unrolled loop. Ask for the copies in order, and leave rax
  /// alone between them.
  Xbyak::RegExp elements(size_t operand, int copy);

 private:
  const Program& program_;
  Assembler& code_;
  std::map<size_t, Xbyak::Reg64> registers_;
};

}  // namespace dodiff::jit::x86
