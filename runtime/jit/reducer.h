#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/jit/backend.h"
#include "runtime/jit/blocking.h"
#include "runtime/jit/iteration_space.h"

namespace dodiff::jit {

/// Completes a reduction. A kernel leaves partial results for a block. They are final if no other block shares their
/// elements. Otherwise each chunk adds them to its totals in double precision, and the chunks' totals are merged in
/// order.
///
/// `memory` is `scratchBytes()` of one chunk's scratch.
class Reducer {
 public:
  /// `totalCount` is the number of results from `begin` to `merge`, or 0 if the partial results are final.
  Reducer(const Stream& stream, const Blocking& blocking, int64_t totalCount);

  size_t scratchBytes() const;
  int64_t totalCount() const { return totalCount_; }

  void begin(std::byte* memory) const;
  /// Where the kernel is to write. `first` is the place in the result of the block's first element.
  Cursor beginBlock(int64_t first, Extent extent, std::byte* memory, std::byte* result) const;
  /// Passes on the partial results that are left.
  void flush(std::byte* memory, std::byte* result) const;
  /// Writes the results from `begin` to `end`. The chunks' memories are `chunkStride` bytes apart.
  void merge(std::byte* memory, int chunks, size_t chunkStride, int64_t begin, int64_t end, std::byte* result) const;

 private:
  /// The blocks that the partial results are of.
  struct Pending {
    int64_t first = 0;
    Extent extent{};
  };

  static Pending& pendingIn(std::byte* memory) { return *reinterpret_cast<Pending*>(memory); }
  static std::byte* partialsIn(std::byte* memory);
  double* totalsIn(std::byte* memory) const { return reinterpret_cast<double*>(partialsIn(memory) + partialBytes_); }
  /// Whether all rows fold into one row of partial results.
  bool accumulates() const { return keepsColumns_ && rowStride_ == 0; }
  template <class Real, class Target, class Combine>
  void combinePartials(const Real* partials, Extent extent, Target* targets, Combine combine) const;

  ReduceOp reduceOp_;
  DType dtype_;
  int64_t elementBytes_;
  /// The result's stride along the rows.
  int64_t rowStride_;
  bool keepsColumns_;
  /// A line of partial results repeats the result's columns after this many.
  int64_t period_;
  /// The length of a row of partial results.
  int64_t pitch_;
  size_t partialBytes_;
  int64_t totalCount_;
};

}  // namespace dodiff::jit
