#pragma once

#include <optional>
#include <span>

#include "runtime/jit/backend.h"
#include "runtime/jit/code_cache.h"
#include "runtime/jit/iteration_space.h"
#include "runtime/schedule/chunks.h"

namespace dodiff::jit {

/// An elementwise loop over the result of another kernel, which that kernel runs block by block. The result counts as
/// a matrix: its columns are one axis, and its rows count over all the others. It is immutable.
class BlockLoop {
 public:
  /// Each points to the element at index 0.
  struct Addresses {
    std::byte* const* inputs;
    std::byte* result;
    std::byte* const* outputs;
  };

  /// `body` is as for a `Loop`, without reductions. Its placeholders are the `inputs` and then the result. The outputs
  /// are laid out as the result is. Along the columns, all strides are 0 or 1.
  BlockLoop(const Graph& body, std::span<const Layout> inputs, const Layout& result, size_t columnAxis,
            CodeCache& cache);

  Backend backend() const { return code_->backend; }
  /// For one thread.
  size_t scratchBytes() const;
  /// An output that may have the address of the result.
  std::optional<size_t> outputInPlace() const { return outputInPlace_; }

  void run(Interval rows, Interval columns, const Addresses& addresses, std::byte* scratch) const;

 private:
  size_t cursorBytes() const;
  /// Points the cursors to an element of the matrix.
  void locate(int64_t row, int64_t column, const Addresses& addresses, Cursor* cursors) const;

  size_t inputCount_;
  IterationSpace space_;
  /// Whether each operand goes on from the end of one row to the start of the next, or is one number.
  bool rowsAreContiguous_;
  std::shared_ptr<const LoopCode> code_;
  std::optional<size_t> outputInPlace_;
};

}  // namespace dodiff::jit
