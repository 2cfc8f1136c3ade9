#pragma once

#include "runtime/jit/x86/register_allocator.h"

namespace dodiff::jit::x86 {

/// Emits an instruction that neither reads nor writes an operand. The allocator has begun it.
void emitArithmetic(const Instruction& instruction, Assembler& code, RegisterAllocator& registers);

}  // namespace dodiff::jit::x86
