#pragma once

#include <span>
#include <vector>

#include "runtime/exec/arena.h"
#include "runtime/exec/invariants.h"
#include "runtime/exec/object_pool.h"
#include "runtime/exec/outputs.h"
#include "runtime/exec/profile.h"
#include "runtime/lower/lowering.h"
#include "runtime/schedule/launches.h"
#include "runtime/schedule/memory_plan.h"

namespace dodiff {

/// An optimized graph for one binding of its sizes: a schedule whose buffers are assigned. Thread-safe.
class Plan {
 public:
  /// `budget` is for the arena. A plan that cannot meet it comes as close as it can.
  Plan(std::shared_ptr<const Lowering> lowering, const Binding& binding, std::span<const Donation> donations,
       std::optional<size_t> budget);
  /// For a graph without symbols.
  Plan(Graph optimized, const CompileOptions& options, std::optional<size_t> budget = std::nullopt)
      : Plan(std::make_shared<Lowering>(std::move(optimized), options), {}, {}, budget) {}

  const Graph& graph() const { return lowering_->graph(); }
  const Schedule& schedule() const { return schedule_; }
  const ArenaSize& arena() const { return memory_.arena; }
  const MemoryPlan& memory() const { return memory_; }

  /// The inputs have the placeholders' types. The outputs are as `prepareOutput` takes them, and none overlaps an
  /// input, donations and appending aside. With a profile, each kernel appends its record.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Arena& arena, Profile* profile = nullptr,
           const OutputAllocator& allocator = {}) const;

 private:
  /// The mutable state of one run at a time, apart from the arena.
  struct RunState {
    std::optional<Launches> launches;
    std::optional<Invariants> invariants;
    /// The address of each buffer.
    std::vector<std::byte*> bases;
    /// The addresses of the operands of all steps, in order.
    std::vector<std::byte*> operands;
  };

  struct Output {
    DType dtype;
    Sizes sizes;
    /// The input that it begins with.
    std::optional<size_t> extends;
  };

  /// A buffer whose address may change from run to run.
  struct Placement {
    BufferId buffer;
    Buffer::Kind kind;
    size_t position;
  };

  void findExtensions();
  void checkMemory() const;
  void prepare(RunState& state) const;
  void bind(RunState& state, std::span<const Tensor> inputs, std::span<Tensor> outputs, std::byte* arena) const;

  std::shared_ptr<const Lowering> lowering_;
  Schedule schedule_;
  MemoryPlan memory_;
  /// The first step that writes over a donated input, or null. From there on a run cannot be cancelled, since it would
  /// leave the inputs half updated.
  const Step* firstOverwrite_;
  std::vector<Output> outputs_;
  // Compact copies of the parts of the schedule that each run walks.
  std::vector<Placement> placements_;
  std::vector<Location> operands_;
  mutable ObjectPool<RunState> runStates_;
};

}  // namespace dodiff
