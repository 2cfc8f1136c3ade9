#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/fused/blocking.h"
#include "runtime/fused/kernel.h"
#include "runtime/fused/space.h"

namespace dodiff::fused {

/// Completes a reduction. A kernel leaves partial results for one block. They are final if no other block shares their
/// elements. Otherwise each part adds them to its totals in double precision, and the parts' totals are merged in
/// order.
///
/// `memory` is `scratchBytes()` of one part's scratch.
class Reduction {
 public:
  Reduction(const Stream& stream, const Space& space, const Blocking& blocking);

  size_t scratchBytes() const;
  /// How many totals each part keeps.
  int64_t totalCount() const { return totalCount_; }

  void beginPart(std::byte* memory) const;
  /// Where the kernel is to write.
  Cursor beginBlock(int64_t columns, std::byte* memory) const;
  /// `first` is the place in the result of the block's first element.
  void endBlock(int64_t rows, int64_t columns, int64_t first, std::byte* memory, float* result) const;
  /// Writes the results from `begin` to `end`. The parts' memories are `partStride` bytes apart.
  void merge(std::byte* memory, int parts, size_t partStride, int64_t begin, int64_t end, float* result) const;

 private:
  double* totalsIn(std::byte* memory) const { return reinterpret_cast<double*>(memory + partialBytes_); }

  Fold fold_;
  /// The result's stride along the rows.
  int64_t rowStride_;
  bool keepsColumns_;
  /// The partial results' stride along the rows.
  int64_t pitch_ = 1;
  size_t partialBytes_;
  int64_t totalCount_;
};

}  // namespace dodiff::fused
