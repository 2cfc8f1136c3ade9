#pragma once

// Online softmax takes the scores of a query one block of keys at a time. It keeps their running maximum, and the
// running sum of the weights exp(score - maximum). When a block raises the maximum, all that was summed before has to
// be multiplied by the correction exp(old maximum - new maximum).

#include <memory>
#include <span>

#include "runtime/jit/backend.h"
#include "runtime/jit/iteration_space.h"
#include "runtime/schedule/memo.h"

namespace dodiff::cpu {

/// For rows of contiguous elements that start `rowStride` elements apart.
template <class Real>
jit::Cursor cursorAt(const Real* data, int64_t rowStride) {
  return {reinterpret_cast<std::byte*>(const_cast<Real*>(data)), rowStride * int64_t{sizeof(Real)}};
}

/// Arrays with one number for each query of a block.
template <class Real>
struct SoftmaxState {
  static constexpr int64_t kArrays = 6;

  /// The state before any key, in `memory` for `kArrays * queries` numbers.
  SoftmaxState(Real* memory, int64_t queries);

  int64_t queries;
  Real* runningMax;
  Real* runningSum;
  Real* blockMax;
  Real* blockSum;
  /// For what was summed before the latest block.
  Real* correction;
  /// 1 / runningSum.
  Real* normalizer;
};

/// The elementwise parts of flash attention, as JIT programs that take blocks of any size. It is immutable.
template <class Real>
class OnlineSoftmax {
 public:
  /// How many cursors `addBlock` needs room for after those of the operands.
  static constexpr int64_t kOwnCursors = 3;

  /// `scoreFunction` is elementwise. It takes these operands, whose strides along the keys are 0 or 1, and last the
  /// result of the first matmul. It returns each query's largest score, and then the scores if it changes them.
  OnlineSoftmax(const Graph& scoreFunction, std::span<const jit::Stream> operands, Memo& memo);

  size_t scratchBytes() const;

  /// Turns a block of the first matmul, [queries, keys], into weights in place, and updates the state. `cursors` begins
  /// with the same block of each operand.
  void addBlock(jit::Cursor block, int64_t keys, jit::Cursor* cursors, const SoftmaxState<Real>& state,
                std::byte* scratch) const;

  /// Multiplies each row by its factor. `to` may be `from`.
  void scaleRows(jit::Cursor from, jit::Cursor factors, jit::Cursor to, int64_t rows, int64_t columns,
                 std::byte* scratch) const;

 private:
  using Code = std::shared_ptr<const jit::CompiledProgram>;

  size_t operandCount_;
  Code scores_;
  Code weights_;
  Code update_;
  Code scale_;
};

}  // namespace dodiff::cpu
