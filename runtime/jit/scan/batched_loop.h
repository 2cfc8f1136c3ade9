#pragma once

#include "runtime/jit/backend.h"
#include "runtime/jit/scan/unroll.h"

namespace dodiff::jit {

/// The steps of a scan whose lanes run along the batch axis: for the states and outputs that have that axis, and for
/// the totals. Its program is that of a fused loop, with a row for each step and a column for each index of the batch.
/// The batch is cut into blocks, whose states stay in the cache. It is immutable, and a run keeps its state in
/// `scratch`.
///
/// `cursors` has an entry for each of the body's inputs and then for each output.
class BatchedLoop {
 public:
  /// The most steps of one `advance`. A condition depends on totals, which are known only after that.
  static int64_t stepsAtOnce(const UnrolledBody& body) { return body.hasCondition ? 1 : kMaxSteps; }

  /// Whether it has something to compute, and none of that depends on a total, for which all blocks would have to wait.
  static bool canRun(const UnrolledBody& body);

  /// `layouts` has that of an item for each cursor, with the batch as an axis of its own before what is left of the
  /// batch axis. Except in states, that has stride 1, or 0 in an input.
  BatchedLoop(const UnrolledBody& body, std::span<const Layout> layouts, Backend backend, int threads);

  /// An estimate for one step, on one thread.
  double cycles() const { return cycles_; }
  int threads() const { return threads_; }
  size_t scratchBytes() const { return (blocks_ * blockBytes_) + (threads_ * threadBytes_); }

  void readStates(const Cursor* cursors, std::byte* scratch) const;
  /// Also writes the totals of these steps. It leaves the cursors where they are.
  void advance(const Cursor* cursors, int64_t steps, std::byte* scratch) const;
  void writeStates(const Cursor* cursors, std::byte* scratch) const;

 private:
  class Translator;

  static constexpr int64_t kMaxSteps = 256;

  /// Where one scalar lies for the whole batch. Distances are in bytes.
  struct Line {
    std::byte* at(const Cursor* cursors, int64_t index) const {
      return cursors[cursor].address + offset + (index * stride);
    }

    size_t cursor;
    int64_t offset;
    int64_t stride;
  };

  struct State {
    DType dtype;
    Line first;
    /// Absent for a state without the batch axis, of which each lane keeps a copy.
    std::optional<Line> last;
  };

  struct Total {
    DType dtype;
    ReduceOp reduceOp;
    Line line;
  };

  /// A block's memory has a row for each state, and then one of partial results for each total.
  std::byte* rowOf(int64_t block, size_t row, std::byte* scratch) const;
  void runBlock(int64_t block, int thread, const Cursor* cursors, int64_t steps, std::byte* scratch) const;
  void combineTotal(size_t index, const Cursor* cursors, int64_t steps, std::byte* scratch) const;

  int64_t batch_;
  // The program's operands, in order.
  std::vector<State> states_;
  std::vector<Total> totals_;
  std::vector<Line> lines_;

  Width width_ = Width::bits32;
  std::shared_ptr<const CompiledProgram> code_;
  double cycles_ = 0;
  int threads_ = 1;
  int64_t blockSize_ = 0;
  int64_t blocks_ = 0;
  size_t rowBytes_ = 0;
  size_t blockBytes_ = 0;
  size_t threadBytes_ = 0;
};

}  // namespace dodiff::jit
