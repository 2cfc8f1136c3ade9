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

/// For each stream, its element at index 0.
using Operands = std::span<std::byte* const>;

/// Cuts a space into equal units, in row-major order. A strip is a run of units.
struct StripMining {
  /// 0 if the space is run in blocks instead.
  int64_t units = 0;
  int64_t unitsPerStrip = 0;
};

/// Runs a program over a space. Threads share the work as chunks; each has `scratchBytes()` of its own, and runs some
/// blocks or some strips between `beginChunk` and `endChunk`.
class LoopDriver {
 public:
  /// With strips, the caller makes the chunks, and `threads` is 1.
  LoopDriver(IterationSpace space, Program program, const LoopOptions& options, const StripMining& strips = {});

  const IterationSpace& space() const { return space_; }
  const Blocking& blocking() const { return blocking_; }
  Backend backend() const { return backend_; }
  size_t scratchBytes() const { return offsets_.end; }
  /// Whether one stream may be written over another, at the same address.
  bool mayOverwrite(size_t written, size_t read) const;
  /// The size of a stream's share of one unit, if the units cut it into such shares. Otherwise 0.
  int64_t unitBytes(size_t stream) const { return strides_[stream].unit * strides_[stream].bytes; }

  void beginChunk(std::byte* scratch) const;
  void runBlocks(int64_t begin, int64_t end, Operands operands, std::byte* scratch) const;
  /// An operand that has `unitBytes` points to its share of the strip, and is complete on return.
  void runStrip(int64_t firstUnit, int64_t units, Operands operands, std::byte* scratch) const;
  void endChunk(Operands operands, std::byte* scratch) const;
  /// Completes the other reductions, once all chunks have ended. The chunks' scratches are `chunkStride` bytes apart.
  void mergeChunks(Operands operands, std::byte* scratch, int chunks, size_t chunkStride) const;

 private:
  /// Where the pieces of one chunk's scratch memory begin.
  struct ScratchLayout {
    size_t cursors = 0;
    size_t firsts = 0;
    size_t program = 0;
    /// For each stream that is staged or reduced.
    std::vector<size_t> streams;
    size_t end = 0;
  };

  /// How many elements a stream advances.
  struct Strides {
    int64_t row;
    int64_t column;
    int64_t unit;
    int64_t bytes;
  };

  struct Block {
    /// Numbers the indices along the axes before the rows.
    int64_t plane;
    int64_t row;
    int64_t column;
    Extent extent;
    int64_t firstUnit = 0;
  };

  int64_t totalCount(size_t stream, const StripMining& strips) const;
  void layOutScratch();
  void locate(const Block& block, int64_t* firsts) const;
  void runBlock(Block block, Operands operands, std::byte* scratch) const;
  void runLines(const Block& block, Operands operands, std::byte* scratch) const;

  IterationSpace space_;
  Program program_;
  Blocking blocking_;
  Backend backend_;
  std::shared_ptr<const CompiledProgram> compiled_;
  int64_t unitElements_;
  std::vector<Strides> strides_;
  /// By the number of their stream.
  std::vector<std::pair<size_t, Reducer>> reducers_;
  std::vector<size_t> packed_;
  ScratchLayout offsets_;
};

}  // namespace dodiff::jit
