#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "runtime/jit/backend.h"
#include "runtime/jit/blocking.h"
#include "runtime/jit/iteration_space.h"
#include "runtime/jit/loop.h"
#include "runtime/jit/reducer.h"

namespace dodiff::jit {

/// For each stream, the address of its element at index 0.
using Operands = std::span<std::byte* const>;

/// How a `LoopNest` strip-mines each of its loops. The iteration space is cut into `units` equal ranges, in row-major
/// order; in a softmax, a unit is one row. A strip is `unitsPerStrip` consecutive units.
struct StripMining {
  /// 0 for a loop that runs by itself, in blocks.
  int64_t units = 0;
  int64_t unitsPerStrip = 0;
};

/// Runs compiled code over an iteration space, block by block.
///
/// The work is shared among threads as chunks, each with `scratchBytes()` of its own. For each chunk, call
/// `beginChunk`, then `runBlocks` or `runStrip` any number of times, then `endChunk`. At last call `mergeChunks` once.
class LoopDriver {
 public:
  /// With strips, the caller makes the chunks, and `threads` is 1.
  LoopDriver(IterationSpace space, std::shared_ptr<const LoopCode> code, int threads, const StripMining& strips = {});

  const IterationSpace& space() const { return space_; }
  const Blocking& blocking() const { return blocking_; }
  Backend backend() const { return code_->backend; }
  size_t scratchBytes() const { return offsets_.end; }
  /// Whether the stream `written` may have the address of the stream `read`.
  bool mayOverwrite(size_t written, size_t read) const;
  /// The bytes of a stream that belong to one unit. 0 if several units touch the same elements, as they do of a bias.
  int64_t unitBytes(size_t stream) const { return strides_[stream].unit * strides_[stream].bytes; }

  void beginChunk(std::byte* scratch) const;
  void runBlocks(int64_t begin, int64_t end, Operands operands, std::byte* scratch) const;
  /// An operand with non-zero `unitBytes` points to the part that belongs to this strip. If it is an output, that part
  /// is final on return.
  void runStrip(int64_t firstUnit, int64_t units, Operands operands, std::byte* scratch) const;
  void endChunk(Operands operands, std::byte* scratch) const;
  /// Completes the reductions that span chunks. The chunks' scratch memories are `chunkStride` bytes apart.
  void mergeChunks(Operands operands, std::byte* scratch, int chunks, size_t chunkStride) const;

 private:
  /// Where the pieces of one chunk's scratch memory begin.
  struct ScratchLayout {
    size_t cursors = 0;
    /// For each stream, the element offset at which the current block starts.
    size_t firsts = 0;
    size_t program = 0;
    /// For each stream that is packed or reduced.
    std::vector<size_t> streams;
    size_t end = 0;
  };

  /// How many elements a stream advances with each row, column and unit, and the size of one element.
  struct Strides {
    int64_t row;
    int64_t column;
    int64_t unit;
    int64_t bytes;
  };

  struct Block {
    /// The flat index along the axes before the rows.
    int64_t plane;
    int64_t row;
    int64_t column;
    BlockSize extent;
    int64_t firstUnit = 0;
  };

  int64_t totalCount(size_t stream, const StripMining& strips) const;
  void layOutScratch();
  void locate(const Block& block, int64_t* firsts) const;
  void runBlock(Block block, Operands operands, std::byte* scratch) const;
  void runLines(const Block& block, Operands operands, std::byte* scratch) const;

  IterationSpace space_;
  std::shared_ptr<const LoopCode> code_;
  Blocking blocking_;
  int64_t unitElements_;
  std::vector<Strides> strides_;
  /// Each with the index of its stream.
  std::vector<std::pair<size_t, Reducer>> reducers_;
  /// The indices of the streams that are packed.
  std::vector<size_t> packed_;
  ScratchLayout offsets_;
};

}  // namespace dodiff::jit
