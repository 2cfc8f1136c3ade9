#pragma once

#include <span>
#include <vector>

#include "runtime/exec/arena.h"
#include "runtime/exec/invariants.h"
#include "runtime/exec/object_pool.h"
#include "runtime/exec/profile.h"
#include "runtime/schedule/buffer_assignment.h"
#include "runtime/schedule/builder.h"

namespace dodiff {

/// Leaves an output that has this type as it is, to be written in place, and replaces any other.
/// Throws if that one borrows the caller's memory.
void prepareOutput(Tensor& output, size_t index, DType dtype, const Sizes& sizes);

/// An optimized graph whose sizes are all known, lowered to a schedule whose buffers are assigned. Thread-safe.
class Plan {
 public:
  Plan(Graph graph, ScheduleBuilder builder, std::span<const Donation> donations);

  const Graph& graph() const { return graph_; }
  const Schedule& schedule() const { return schedule_; }
  const ArenaSize& arena() const { return arena_; }

  /// The inputs have the placeholders' types. The outputs are as `prepareOutput` takes them, and none overlaps an
  /// input, donations aside. With a profile, each kernel appends its record.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Arena& arena, Profile* profile) const;

 private:
  /// The mutable state of one run at a time, apart from the arena.
  struct RunState {
    std::vector<Launch> launches;
    std::optional<Invariants> invariants;
    /// The address of each buffer.
    std::vector<std::byte*> bases;
    /// The addresses of the operands of all steps, in order.
    std::vector<std::byte*> operands;
  };
  struct OperandRef {
    BufferId buffer;
    int64_t byteOffset;
  };
  /// A buffer whose address may change from run to run.
  struct Placement {
    BufferId buffer;
    Buffer::Kind kind;
    size_t position;
  };

  void checkMemory() const;
  void prepare(RunState& state) const;
  void bind(RunState& state, std::span<const Tensor> inputs, std::span<Tensor> outputs, std::byte* arena) const;

  Graph graph_;
  Schedule schedule_;
  ArenaSize arena_;
  /// The first step that writes over a donated input, or null. From there on a run cannot be cancelled, since it would
  /// leave the inputs half updated.
  const Step* firstOverwrite_;
  std::vector<std::pair<DType, Sizes>> outputTypes_;
  // Compact copies of the parts of the schedule that each run walks.
  std::vector<Placement> placements_;
  std::vector<OperandRef> operands_;
  mutable ObjectPool<RunState> runStates_;
};

}  // namespace dodiff
