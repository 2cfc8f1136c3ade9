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

/// Kernels and memory for an optimized graph, whose sizes are all known. Threads may run it at once.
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
  /// What one run at a time needs, apart from the arena.
  struct Context {
    std::vector<Launch> launches;
    std::optional<Invariants> invariants;
    std::vector<std::byte*> bases;
    std::vector<std::byte*> operands;
  };
  struct Operand {
    BufferId buffer;
    int64_t byteOffset;
  };
  struct Placement {
    BufferId buffer;
    Buffer::Kind kind;
    size_t position;
  };

  void checkMemory() const;
  void prepare(Context& context) const;
  void bind(Context& context, std::span<const Tensor> inputs, std::span<Tensor> outputs, std::byte* arena) const;
  KernelProfile recordOf(const Step& step, double seconds) const;

  Graph graph_;
  Schedule schedule_;
  ArenaSize arena_;
  /// The first step that writes over an input, or null. From there on, a run is not cancelled.
  const Step* firstOverwrite_;
  std::vector<std::pair<DType, Sizes>> outputTypes_;
  // The parts of the schedule that each run walks, packed tightly.
  std::vector<Placement> placements_;
  std::vector<Operand> operands_;
  mutable ObjectPool<Context> contexts_;
};

}  // namespace dodiff
