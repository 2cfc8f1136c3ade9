#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/jit/program.h"

namespace dodiff::jit {

/// Long enough to hide the choice of an instruction, and short enough for dozens of tiles in the first-level cache.
inline constexpr int64_t kSubBlockLanes = 256;
/// Strides work in groups of this many lanes. A value that is the same in the whole block takes one group.
inline constexpr int64_t kGroupLanes = 64;

/// An instruction whose values have places in scratch memory. ScratchLayout count lanes.
struct BytecodeOp {
  struct Arg {
    int64_t offset = 0;
    /// From one group to the next: `kGroupLanes` or 0.
    int64_t stride = 0;
  };

  Opcode opcode;
  uint64_t immediate;
  Access access;
  int64_t result = 0;
  std::array<Arg, 3> args;
};

/// A program as the tile interpreter runs it. A tile's place is used again once its value is dead.
struct Bytecode {
  explicit Bytecode(const Program& program);

  Width width;
  std::vector<BytecodeOp> once;
  std::vector<BytecodeOp> perSubBlock;
  int64_t scratchLanes = 0;
};

}  // namespace dodiff::jit
