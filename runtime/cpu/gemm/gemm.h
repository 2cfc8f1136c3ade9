#pragma once

#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/gemm/offsets.h"
#include "runtime/cpu/simd/work.h"

namespace dodiff::cpu {

/// The sizes and places of `result = a * b`. None is empty. The columns of b lie along one axis, and those of the
/// result are contiguous.
struct GemmProblem {
  double flops() const;

  Matrices a;
  Matrices b;
  Matrices result;
};

/// Whether the columns fill enough of a vector, or are few enough, for a `Gemm` to be the right kernel.
bool suitsTiles(int64_t columns, double flops);

/// How each matrix of a result is cut into parts for threads.
struct Grid {
  /// The one in which the busiest thread is done first. Each part reads its own rows of a and columns of b.
  static Grid best(int64_t batch, int64_t rows, int64_t depth, int64_t columns, int maxThreads);

  int64_t parts() const { return down * across; }
  Interval rowsOf(int64_t part, int64_t rows, int64_t unit = 1) const {
    return share(rows, part % parts() / across, down, unit);
  }
  Interval columnsOf(int64_t part, int64_t columns, int64_t unit) const {
    return share(columns, part % across, across, unit);
  }

  int threads = 1;
  int64_t down = 1;
  int64_t across = 1;
};

/// Runs a product of any size, block by block and on several threads. It is immutable.
class Gemm {
 public:
  Gemm(GemmProblem product, int maxThreads);

  /// Emits a step that packs b, if b is the same in each run. Returns what `run` then takes as b.
  Array prepare(ScheduleBuilder& builder, const Array& b);

  int threads() const { return grid_.threads; }
  size_t scratchBytes() const { return grid_.threads * bytesPerThread_; }
  void run(const float* a, const float* b, float* result, std::span<const Post> posts, std::byte* scratch) const;

 private:
  /// Where blocks of b come from.
  enum class Source : uint8_t { inPlace, packedOnTheWay, packedBefore };
  struct Call;

  int64_t rows() const { return problem_.a.rows.count(); }
  int64_t depth() const { return problem_.a.columns.count(); }
  int64_t columns() const { return problem_.b.columns.count(); }

  void multiplyPart(const Call& call, Interval rows, Interval columns) const;
  Indexed blockOfA(const Call& call, int64_t rowCount, Interval depths) const;
  Panels blockOfB(const Call& call, Interval depths, Interval columns) const;
  std::span<const float> packedBlock(const float* packed, int64_t firstDepth, Interval columns) const;
  void packAll(const float* b, float* packed) const;

  GemmProblem problem_;
  int64_t nr_ = nr();
  int64_t blockDepth_;
  int64_t blockColumns_;
  bool packsA_;
  Source source_;

  Grid grid_;

  size_t bytesPerThread_ = 0;
  ScratchSlice<int64_t> aRows_;
  ScratchSlice<int64_t> aColumns_;
  ScratchSlice<int64_t> bRows_;
  ScratchSlice<int64_t> resultRows_;
  ScratchSlice<int64_t> tileRows_;
  ScratchSlice<float> packedA_;
  ScratchSlice<float> packedB_;
};

}  // namespace dodiff::cpu
