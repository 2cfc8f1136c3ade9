#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/jit/backend.h"
#include "runtime/jit/blocking.h"
#include "runtime/jit/iteration_space.h"

namespace dodiff::jit {

/// Completes one reduction of a loop, in up to three levels:
/// - The compiled program leaves *partial results* for a block, in the reduction's own type. They are final if no other
///   block contributes to the same elements.
/// - Otherwise each chunk combines them into its own *totals*, in f64.
/// - `merge` combines the chunks' totals in a fixed order, so the result does not depend on timing.
///
/// A reducer is immutable. Its state is in `memory`, which is `scratchBytes()` of one chunk's scratch memory.
class Reducer {
 public:
  /// `totalCount` is the number of results that are computed between `begin` and `merge`, or 0 if the partial results
  /// are final.
  Reducer(const Stream& stream, const Blocking& blocking, int64_t totalCount);

  size_t scratchBytes() const;
  int64_t totalCount() const { return totalCount_; }

  void begin(std::byte* memory) const;
  /// Where the compiled program is to write. `first` is the offset in the result to which the block's first element
  /// contributes.
  Cursor beginBlock(int64_t first, BlockSize extent, std::byte* memory, std::byte* result) const;
  /// Moves the pending partial results into the totals or, if they are final, into the result.
  void flush(std::byte* memory, std::byte* result) const;
  /// Writes the results in [begin, end). The chunks' memories are `chunkStride` bytes apart.
  void merge(std::byte* memory, int chunks, size_t chunkStride, int64_t begin, int64_t end, std::byte* result) const;

 private:
  /// The part of the space whose partial results have not been flushed yet.
  struct Pending {
    int64_t first = 0;
    BlockSize extent{};
  };

  static Pending& pendingIn(std::byte* memory) { return *reinterpret_cast<Pending*>(memory); }
  static std::byte* partialsIn(std::byte* memory);
  double* totalsIn(std::byte* memory) const { return reinterpret_cast<double*>(partialsIn(memory) + partialBytes_); }
  /// Whether all rows are reduced into one row of partial results.
  bool accumulates() const { return keepsColumns_ && rowStride_ == 0; }
  template <class Real, class Target, class Combine>
  void combinePartials(const Real* partials, BlockSize extent, Target* targets, Combine combine) const;

  ReduceOp reduceOp_;
  DType dtype_;
  int64_t elementBytes_;
  /// The result's stride along the rows.
  int64_t rowStride_;
  bool keepsColumns_;
  /// The length of a row of the result. A line of partial results holds several rows side by side.
  int64_t period_;
  /// The length of a row of partial results.
  int64_t pitch_;
  size_t partialBytes_;
  int64_t totalCount_;
};

}  // namespace dodiff::jit
