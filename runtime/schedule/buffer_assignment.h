#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace dodiff {

/// Memory that is in use from one step to another, both included.
struct Block {
  size_t bytes = 0;
  int64_t start = 0;
  int64_t end = 0;
  size_t position = 0;
};

/// Sets the positions so that blocks which are in use at one time do not overlap, and returns where the highest ends.
size_t pack(std::span<Block> blocks);

/// The largest total of the blocks that are in use at one time. No packing takes less.
size_t peakUse(std::span<const Block> blocks);

}  // namespace dodiff
