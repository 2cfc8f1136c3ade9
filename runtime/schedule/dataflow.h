#pragma once

// What the passes that plan memory know about a schedule. They work on *sequences* of its steps, in which a step may
// run more than once. A step then reads the results of the latest run of each step that it depends on.

#include <optional>
#include <vector>

#include "graph/support/small_vector.h"
#include "runtime/schedule/linker.h"

namespace dodiff {

/// An index into `Schedule::steps`.
using StepId = uint32_t;
using StepSequence = std::vector<StepId>;

class Dataflow {
 public:
  struct StepFacts {
    // Temporaries, each listed once.
    SmallVector<BufferId, 4> reads;
    SmallVector<BufferId, 4> writes;
    /// Pairs of a result and an operand that it can overwrite.
    SmallVector<std::pair<BufferId, BufferId>, 2> inPlace;
    /// The steps whose results it reads, or whose operands it overwrites through a donation; and the reverse.
    SmallVector<StepId, 4> predecessors;
    SmallVector<StepId, 4> successors;
    /// The steps that overwrite a donated input that it reads. It cannot run again after one of them.
    SmallVector<StepId, 2> overwriters;
    size_t scratchBytes = 0;
    /// What it writes to the caller's outputs. A later run writes that to the arena.
    size_t outputBytes = 0;
    /// Whether it has to run even if no step reads its results.
    bool isRoot = false;
  };

  /// The schedule has to outlive this.
  Dataflow(const Schedule& schedule, std::span<const Donation> donations);

  const Schedule& schedule() const { return *schedule_; }
  size_t stepCount() const { return steps_.size(); }
  size_t bufferCount() const { return writers_.size(); }
  const StepFacts& step(StepId id) const { return steps_[id]; }
  StepId writerOf(BufferId temporary) const { return writers_[temporary]; }
  /// What it takes in the arena.
  size_t bytesOf(BufferId temporary) const;

  /// The order that the schedule has.
  StepSequence givenOrder() const;
  /// For each step of the sequence, whether it has run before.
  std::vector<bool> repeatsIn(const StepSequence& sequence) const;
  /// The bytes of the arena that are live during each step of the sequence.
  std::vector<size_t> liveBytes(const StepSequence& sequence) const;
  size_t peakBytes(const StepSequence& sequence) const;
  /// Without the runs whose results nothing needs.
  StepSequence withoutDeadRuns(const StepSequence& sequence) const;
  /// The schedule that runs the sequence. Each later run of a step has new buffers for its results.
  Schedule scheduleFor(const StepSequence& sequence) const;

 private:
  static constexpr StepId kNoWriter = UINT32_MAX;

  void addStep(StepId id);
  void addEdge(StepId from, StepId to);
  void addAntiDependences(std::span<const Donation> donations);

  const Schedule* schedule_;
  std::vector<StepFacts> steps_;
  std::vector<StepId> writers_;
};

}  // namespace dodiff
