#include "runtime/exec/plan.h"

#include <algorithm>
#include <chrono>
#include <set>

#include <fmt/format.h>

#include <dodiff/limits.h>

#include "graph/support/fail.h"
#include "graph/tensor/limits.h"

namespace dodiff {
namespace {

const Step* firstOverwriteIn(const Schedule& schedule, std::span<const Donation> donations) {
  if (donations.empty()) return nullptr;
  std::set<size_t> donated;
  for (const Donation& donation : donations) donated.insert(donation.output);
  const auto isDonated = [&](const Location& output) {
    const Buffer& buffer = schedule.buffers[output.buffer];
    return buffer.kind == Buffer::Kind::output && donated.contains(buffer.position);
  };
  for (const Step& step : schedule.steps) {
    if (std::ranges::any_of(schedule.outputsOf(step), isDonated)) return &step;
  }
  return nullptr;
}

}  // namespace

Plan::Plan(std::shared_ptr<const Lowering> lowering, const Binding& binding, std::span<const Donation> donations,
           std::optional<size_t> budget)
    : lowering_(std::move(lowering)),
      schedule_(lowering_->schedule(binding, lowering_->options().threads, donations)),
      memory_(planMemory(schedule_, donations, budget)),
      firstOverwrite_(firstOverwriteIn(schedule_, donations)) {
  checkMemory();
  for (const ValueId output : graph().outputs()) {
    outputs_.emplace_back(graph().type(output).dtype, binding.sizesOf(graph().type(output)));
  }
  findExtensions();
  for (BufferId id = 0; id < schedule_.buffers.size(); ++id) {
    const Buffer& buffer = schedule_.buffers[id];
    if (buffer.kind <= Buffer::Kind::temporary) placements_.push_back({id, buffer.kind, buffer.position});
  }
  operands_.reserve(schedule_.locations.size());
  for (const Step& step : schedule_.steps) std::ranges::copy(schedule_.operandsOf(step), std::back_inserter(operands_));
}

void Plan::findExtensions() {
  for (const Step& step : schedule_.steps) {
    if (!step.kernel().appends) continue;
    const Buffer& source = schedule_.buffers[schedule_.inputsOf(step)[0].buffer];
    const Buffer& target = schedule_.buffers[schedule_.outputsOf(step)[0].buffer];
    const Array& read = step.call->inputs[0];
    const bool readsWholeInput =
        source.kind == Buffer::Kind::input && source.bytes == bytesOf(read.dtype, read.sizes());
    if (readsWholeInput && target.kind == Buffer::Kind::output) outputs_[target.position].extends = source.position;
  }
}

void Plan::checkMemory() const {
  const auto ownerOf = [&](const Step& step) -> const Node& {
    if (step.node != nullptr) return *step.node;
    return graph().producer(graph().outputs()[schedule_.buffers[schedule_.outputsOf(step)[0].buffer].position]);
  };
  size_t preludeScratch = 0;
  for (const Step& step : schedule_.prelude) preludeScratch = std::max(preludeScratch, step.kernel().scratchBytes);
  size_t total = memory_.arena.bytes + preludeScratch;
  const Step* largest = nullptr;
  size_t largestBytes = 0;
  for (const std::vector<Step>* steps : {&schedule_.prelude, &schedule_.steps}) {
    for (const Step& step : *steps) {
      for (const Location& output : schedule_.outputsOf(step)) {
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
  const std::string culprit = largest != nullptr ? ", most for " + graph().describe(ownerOf(*largest)) + "," : "";
  checkLimit(&Limits::memoryBytes, total, fmt::format("the plan{} would take", culprit));
}

void Plan::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Arena& arena, Profile* profile,
               const OutputAllocator& allocator) const {
  checkCancelled();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Output& output = outputs_[i];
    const std::byte* extended = output.extends ? inputs[*output.extends].bytes().data() : nullptr;
    withContext([&] { return graph().describe(graph().producer(graph().outputs()[i])); },
                [&] { prepareOutput(outputs[i], {i, output.dtype, output.sizes, extended}, allocator); });
  }
  const ObjectPool<RunState>::Loan state = runStates_.borrow();
  prepare(*state);
  std::byte* memory =
      withContext([] { return "the plan's arena"; }, [&] { return arena.reserve(memory_.arena.bytes); });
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
    const size_t count = step.call->inputs.size() + step.call->outputs.size();
    const Clock::time_point start = profile != nullptr ? Clock::now() : Clock::time_point();
    withContext([&] { return describe(graph(), step); },
                [&] { (*state->launches)[i](operands.first(count), memory + step.scratchPosition); });
    if (profile != nullptr) {
      profile->push_back(recordOf(graph(), step, std::chrono::duration<double>(Clock::now() - start).count()));
      if (memory_.isRecomputed(i)) profile->back().name += ", recomputed";
    }
    operands = operands.subspan(count);
  }
}

void Plan::prepare(RunState& state) const {
  if (!state.launches) state.launches.emplace(schedule_);
  if (state.invariants && state.invariants->isCurrent()) return;
  // The old ones live until the new ones exist, so only what depends on a changed variable is derived again.
  state.invariants = Invariants(graph(), schedule_);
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
