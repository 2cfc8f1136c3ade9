#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "runtime/jit/blocking.h"
#include "runtime/jit/kernel.h"
#include "runtime/jit/reduction.h"
#include "runtime/jit/space.h"

namespace dodiff::jit {

/// For each stream, its element at index 0.
using Operands = std::span<std::byte* const>;

/// Cuts a space into equal units, in row-major order. A band is a run of units.
struct Banding {
  /// 0 if the space is run in blocks instead.
  int64_t units = 0;
  int64_t unitsPerBand = 0;
};

/// Runs a program over a space. Threads share the work as parts; each has `scratchBytes()` of its own, and runs some
/// blocks or some bands between `beginPart` and `endPart`.
class Sweep {
 public:
  /// With bands, the caller makes the parts, and `threads` is 1.
  Sweep(Space space, Program program, const LoopOptions& options, const Banding& banding = {});

  const Space& space() const { return space_; }
  const Blocking& blocking() const { return blocking_; }
  Backend backend() const { return backend_; }
  size_t scratchBytes() const { return offsets_.end; }
  /// Whether one stream may be written over another, at the same address.
  bool mayOverwrite(size_t written, size_t read) const;
  /// The size of a stream's share of one unit, if the units cut it into such shares. Otherwise 0.
  int64_t unitBytes(size_t stream) const { return steps_[stream].unit * steps_[stream].bytes; }

  void beginPart(std::byte* scratch) const;
  void runBlocks(int64_t begin, int64_t end, Operands operands, std::byte* scratch) const;
  /// An operand that has `unitBytes` points to its share of the band, and is complete on return.
  void runBand(int64_t firstUnit, int64_t units, Operands operands, std::byte* scratch) const;
  void endPart(Operands operands, std::byte* scratch) const;
  /// Completes the other reductions, once all parts have ended. The parts' scratches are `partStride` bytes apart.
  void mergeParts(Operands operands, std::byte* scratch, int parts, size_t partStride) const;

 private:
  /// Where the pieces of one part's scratch memory begin.
  struct Offsets {
    size_t cursors = 0;
    size_t firsts = 0;
    size_t kernel = 0;
    /// For each stream that is staged or reduced.
    std::vector<size_t> streams;
    size_t end = 0;
  };

  /// How many elements a stream advances.
  struct Steps {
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

  int64_t totalCount(size_t stream, const Banding& banding) const;
  void layOutScratch();
  void locate(const Block& block, int64_t* firsts) const;
  void runBlock(Block block, Operands operands, std::byte* scratch) const;
  void runLines(const Block& block, Operands operands, std::byte* scratch) const;

  Space space_;
  Program program_;
  Blocking blocking_;
  Backend backend_;
  std::shared_ptr<const Kernel> kernel_;
  int64_t unitElements_;
  std::vector<Steps> steps_;
  /// By the number of their stream.
  std::vector<std::pair<size_t, Reduction>> reductions_;
  std::vector<size_t> staged_;
  Offsets offsets_;
};

}  // namespace dodiff::jit
