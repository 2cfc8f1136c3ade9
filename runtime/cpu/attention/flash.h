#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/cpu/attention/online_softmax.h"
#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/kernel_support/matrices.h"
#include "runtime/kernel_support/scratch.h"
#include "runtime/schedule/schedule.h"

namespace dodiff::cpu {

/// Sizes and strides, with one matrix for each head. None is empty. The columns of the queries and of the result are
/// contiguous.
struct AttentionProblem {
  /// A mask, a bias or any other operand of the score function.
  struct ScoreOperand {
    /// [queries, keys].
    Matrices matrices;
    DType dtype;
  };

  double flops() const;
  /// With one query for each head, makes one head of those that share their keys and values, which are then read once.
  void stackGroupedHeads();

  /// [queries, headDim].
  Matrices queries;
  /// [headDim, keys].
  Matrices keys;
  /// [keys, valueDim].
  Matrices values;
  std::vector<ScoreOperand> scoreOperands;
  /// [queries, valueDim].
  Matrices result;
  double queryScale = 1;
  double keyScale = 1;
  /// Whether weights that are NaN become 0.
  bool dropsNan = false;
  /// [queries, keys], booleans. A weight becomes 0 where this is `dropsWhere`.
  std::optional<Matrices> weightMask;
  bool dropsWhere = false;
};

/// Flash attention for one problem, on several threads. It is immutable, and making one generates no code.
template <class Real>
class FlashAttention {
 public:
  FlashAttention(AttentionProblem problem, OnlineSoftmax<Real> softmax, int maxThreads);

  int threads() const { return threads_; }
  size_t scratchBytes() const { return threads_ * bytesPerThread_; }
  /// `operands` has the queries, the keys, the values, the score operands, any weight mask and the result.
  void run(std::span<std::byte* const> operands, std::byte* scratch) const;

 private:
  struct Head;

  /// A row-major matrix in scratch memory, with a row for each query of a block.
  struct BlockBuffer {
    BlockBuffer() = default;
    BlockBuffer(int64_t rows, int64_t columns, size_t& used);
    jit::Cursor cursor(std::byte* scratch) const { return cursorAt(elements.in(scratch), rowStride); }

    int64_t rowStride = 0;
    std::vector<int64_t> rowOffsets;
    ScratchSlice<Real> elements;
  };

  int64_t queryCount() const { return problem_.queries.rows.count(); }
  int64_t keyCount() const { return problem_.values.rows.count(); }
  int64_t headDim() const { return problem_.queries.columns.count(); }
  int64_t valueDim() const { return problem_.values.columns.count(); }

  void runChunk(Interval rows, std::span<std::byte* const> operands, std::byte* scratch) const;
  void packKeys(const Head& head) const;
  void packValues(const Head& head) const;
  void attend(const Head& head, Interval queries) const;
  void multiplyByKeys(const Head& head, int64_t rows, Interval keys) const;
  jit::Cursor* scoreOperandsAt(const Head& head, int64_t query, int64_t key) const;
  /// One query's part of the weight mask.
  const bool* maskOf(const Head& head, int64_t query) const;
  void maskWeights(const Head& head, Interval queries, Interval keys) const;
  bool dropsAllWeights(const Head& head, int64_t query) const;
  void addWeightedValues(const Head& head, Interval rows, Interval keys) const;
  void dropNanWeights(const Head& head, Interval queries, const SoftmaxState<Real>& state) const;

  AttentionProblem problem_;
  OnlineSoftmax<Real> softmax_;
  Real queryScale_;
  Real keyScale_;
  int threads_;
  int64_t nr_ = nr<Real>();
  /// Few queries do not repay packing, so they read the keys and values where those lie, if their rows are contiguous.
  bool packsKeys_;
  bool packsValues_;
  int64_t keyBlock_;

  // The microkernel and the packing take tables of offsets.
  std::vector<int64_t> consecutive_;
  std::vector<int64_t> keyRows_;
  std::vector<int64_t> valueRows_;

  size_t bytesPerThread_ = 0;
  ScratchSlice<Real> packedKeys_;
  ScratchSlice<Real> packedValues_;
  BlockBuffer scaledQueries_;
  /// They become the weights.
  BlockBuffer scores_;
  /// The weighted sums of the values, not yet normalized.
  BlockBuffer sums_;
  ScratchSlice<Real> softmaxState_;
  ScratchSlice<jit::Cursor> cursors_;
  ScratchSlice<std::byte> jitScratch_;
};

}  // namespace dodiff::cpu
