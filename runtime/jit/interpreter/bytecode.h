#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/jit/program.h"

namespace dodiff::jit {

/// The interpreter applies one op to a sub-block of this many lanes before it goes to the next op. That is enough to
/// amortize the dispatch, and few enough for dozens of values to fit the L1 cache.
inline constexpr int64_t kSubBlockLanes = 256;
/// An op's inner loop is unrolled for a group of this many lanes. A value that is the same in the whole block is stored
/// as one group.
inline constexpr int64_t kGroupLanes = 64;

/// An instruction whose arguments and result have been given virtual registers, which are arrays in scratch memory.
/// Offsets count lanes.
struct BytecodeOp {
  struct Arg {
    int64_t offset = 0;
    /// From one group to the next: `kGroupLanes`, or 0 for a value that is stored as one group.
    int64_t stride = 0;
  };

  Opcode opcode;
  uint64_t immediate;
  Access access;
  int64_t result = 0;
  std::array<Arg, 3> args;
};

/// A program as the interpreter runs it. A virtual register is used again once its value is dead.
struct Bytecode {
  explicit Bytecode(const Program& program);

  Width width;
  /// The loop-invariant ops, which run once for each block.
  std::vector<BytecodeOp> once;
  std::vector<BytecodeOp> perSubBlock;
  int64_t scratchLanes = 0;
};

}  // namespace dodiff::jit
