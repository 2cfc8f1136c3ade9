#include "runtime/exec/plan.h"

#include <algorithm>
#include <chrono>
#include <set>

#include <fmt/format.h>

#include <dodiff/limits.h>

#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "runtime/lower/lower.h"

namespace dodiff {
namespace {

Schedule scheduleOf(const Graph& graph, ScheduleBuilder& builder, std::span<const Donation> donations) {
  Arrays inputs;
  for (const ValueId input : graph.inputs()) inputs.push_back(builder.input(inputs.size(), graph.type(input)));
  return builder.finish(lowerGraph(builder, graph, inputs), donations);
}

const Step* firstOverwriteIn(const Schedule& schedule, std::span<const Donation> donations) {
  std::set<size_t> donated;
  for (const Donation& donation : donations) donated.insert(donation.output);
  const auto isDonated = [&](const Array& array) {
    const Buffer& buffer = schedule.buffers[array.buffer];
    return buffer.kind == Buffer::Kind::output && donated.contains(buffer.position);
  };
  for (const Step& step : schedule.steps) {
    if (std::ranges::any_of(step.outputs, isDonated)) return &step;
  }
  return nullptr;
}

}  // namespace

void prepareOutput(Tensor& output, size_t index, DType dtype, const Sizes& sizes) {
  if (output.dataType() == dtype && output.shape() == sizes) return;
  if (output.isBorrowed()) {
    fail("output {} is {}, but the memory given for it is {}", index, Type{dtype, toShape(sizes)}, Type::of(output));
  }
  output = Tensor::uninitialized(dtype, sizes);
}

Plan::Plan(Graph graph, ScheduleBuilder builder, std::span<const Donation> donations)
    : graph_(std::move(graph)),
      schedule_(scheduleOf(graph_, builder, donations)),
      arena_(assignBuffers(schedule_)),
      firstOverwrite_(firstOverwriteIn(schedule_, donations)) {
  checkMemory();
  for (const ValueId output : graph_.outputs())
    outputTypes_.emplace_back(graph_.type(output).dtype, graph_.type(output).sizes());
  for (BufferId id = 0; id < schedule_.buffers.size(); ++id) {
    const Buffer& buffer = schedule_.buffers[id];
    if (!buffer.isInvariant()) placements_.push_back({id, buffer.kind, buffer.position});
  }
  for (const Step& step : schedule_.steps) {
    for (const Array& input : step.inputs) operands_.push_back({input.buffer, input.byteOffset()});
    for (const Array& output : step.outputs) operands_.push_back({output.buffer, output.byteOffset()});
  }
}

void Plan::checkMemory() const {
  const auto ownerOf = [&](const Step& step) -> const Node& {
    if (step.node != nullptr) return *step.node;
    return graph_.producer(graph_.outputs()[schedule_.buffers[step.outputs[0].buffer].position]);
  };
  size_t preludeScratch = 0;
  for (const Step& step : schedule_.prelude) preludeScratch = std::max(preludeScratch, step.kernel.scratchBytes);
  size_t total = arena_.bytes + preludeScratch;
  const Step* largest = nullptr;
  size_t largestBytes = 0;
  for (const std::vector<Step>* steps : {&schedule_.prelude, &schedule_.steps}) {
    for (const Step& step : *steps) {
      for (const Array& output : step.outputs) {
        const Buffer& buffer = schedule_.buffers[output.buffer];
        if (buffer.kind != Buffer::Kind::temporary) total += buffer.bytes;
        const bool hasOwner = step.node != nullptr || buffer.kind == Buffer::Kind::output;
        if (hasOwner && buffer.bytes > largestBytes) {
          largest = &step;
          largestBytes = buffer.bytes;
        }
      }
    }
  }
  if (std::cmp_less_equal(total, limit(&Limits::memoryBytes))) return;
  const std::string culprit = largest != nullptr ? ", most for " + graph_.describe(ownerOf(*largest)) + "," : "";
  checkLimit(&Limits::memoryBytes, total, fmt::format("the plan{} would take", culprit));
}

void Plan::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Arena& arena, Profile* profile) const {
  checkCancelled();
  for (size_t i = 0; i < outputs.size(); ++i) {
    withContext([&] { return graph_.describe(graph_.producer(graph_.outputs()[i])); },
                [&] { prepareOutput(outputs[i], i, outputTypes_[i].first, outputTypes_[i].second); });
  }
  const ObjectPool<RunState>::Loan state = runStates_.borrow();
  prepare(*state);
  std::byte* memory = withContext([] { return "the plan's arena"; }, [&] { return arena.reserve(arena_.bytes); });
  bind(*state, inputs, outputs, memory);

  // From `firstOverwrite_` on, the thread's cancel scope is null, so that the kernels' own checks cannot stop the run.
  const CancelScope*& scope = cancelScope();
  const ScopedValue restored(scope, scope);
  using Clock = std::chrono::steady_clock;
  std::span<std::byte* const> operands = state->operands;
  for (size_t i = 0; i < schedule_.steps.size(); ++i) {
    if (scope != nullptr) scope->check();
    const Step& step = schedule_.steps[i];
    if (&step == firstOverwrite_) scope = nullptr;
    const size_t count = step.inputs.size() + step.outputs.size();
    const Clock::time_point start = profile != nullptr ? Clock::now() : Clock::time_point();
    state->launches[i](operands.first(count), memory + step.scratchPosition);
    if (profile != nullptr)
      profile->push_back(recordOf(graph_, step, std::chrono::duration<double>(Clock::now() - start).count()));
    operands = operands.subspan(count);
  }
}

void Plan::prepare(RunState& state) const {
  while (state.launches.size() < schedule_.steps.size()) {
    state.launches.push_back(schedule_.steps[state.launches.size()].kernel.instantiate());
  }
  if (state.invariants && state.invariants->isCurrent()) return;
  // The old ones live until the new ones exist, so only what depends on a changed variable is derived again.
  state.invariants = Invariants(schedule_);
  state.bases = state.invariants->addresses();
  state.operands.resize(operands_.size());
}

void Plan::bind(RunState& state, std::span<const Tensor> inputs, std::span<Tensor> outputs, std::byte* arena) const {
  for (const auto& [buffer, kind, position] : placements_) {
    if (kind == Buffer::Kind::input) {
      state.bases[buffer] = const_cast<std::byte*>(inputs[position].bytes().data());
    } else {
      state.bases[buffer] = kind == Buffer::Kind::output ? outputs[position].mutableBytes().data() : arena + position;
    }
  }
  for (size_t i = 0; i < operands_.size(); ++i)
    state.operands[i] = state.bases[operands_[i].buffer] + operands_[i].byteOffset;
}

}  // namespace dodiff
