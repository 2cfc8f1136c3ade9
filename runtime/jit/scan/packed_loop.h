#pragma once

#include "runtime/jit/scan/step_program.h"
#include "runtime/jit/scan/unroll.h"

namespace dodiff::jit {

/// The steps of a scan as one generated loop, for the states and outputs that have no batch axis. The states stay in
/// registers. It is immutable, and a run keeps its state in `scratch`.
///
/// `cursors` has an entry for each of the body's inputs and then for each output, whose items are row-major.
class PackedLoop {
 public:
  /// `backend` is not the interpreter.
  PackedLoop(const UnrolledBody& body, Backend backend);

  /// An estimate for one step.
  double cycles() const { return cycles_; }
  size_t scratchBytes() const { return carriedBytes_ + code_->scratchBytes(); }

  void readStates(const Cursor* cursors, std::byte* scratch) const;
  /// Runs from one to `steps` steps, and returns how many. Only the body's condition makes them fewer. The cursors
  /// move.
  int64_t advance(Cursor* cursors, int64_t steps, std::byte* scratch) const;
  void writeStates(const Cursor* cursors, const std::byte* scratch) const;

 private:
  /// Between an element of a state and a lane of the carried vectors. Offsets are in bytes.
  struct Move {
    size_t cursor;
    size_t elementOffset;
    size_t laneOffset;
    DType dtype;
  };

  double cycles_ = 0;
  size_t laneBytes_ = 0;
  size_t carriedBytes_ = 0;
  std::vector<Move> reads_;
  std::vector<Move> writes_;
  std::unique_ptr<const CompiledSteps> code_;
};

}  // namespace dodiff::jit
