#include "runtime/schedule/dataflow.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "graph/tensor/memory.h"

namespace dodiff {
namespace {

/// Returns whether the item is new.
bool addOnce(auto& list, auto item) {
  if (std::ranges::find(list, item) != list.end()) return false;
  list.push_back(item);
  return true;
}

bool canOverwrite(const Step& step, std::span<const Location> inputs, size_t output, BufferId older) {
  const auto& mayOverwrite = step.kernel().mayOverwrite;
  for (size_t i = 0; mayOverwrite && i < inputs.size(); ++i) {
    if (inputs[i].buffer == older && (inputs[i].byteOffset != 0 || !mayOverwrite(output, i))) return false;
  }
  return mayOverwrite != nullptr;
}

}  // namespace

Dataflow::Dataflow(const Schedule& schedule, std::span<const Donation> donations)
    : schedule_(&schedule), steps_(schedule.steps.size()), writers_(schedule.buffers.size(), kNoWriter) {
  for (StepId id = 0; id < steps_.size(); ++id) addStep(id);
  for (StepFacts& step : steps_) step.isRoot = step.isRoot || step.successors.empty();
  if (!donations.empty()) addAntiDependences(donations);
}

void Dataflow::addStep(StepId id) {
  const Step& step = schedule_->steps[id];
  const std::vector<Buffer>& buffers = schedule_->buffers;
  const std::span inputs = schedule_->inputsOf(step);
  const std::span outputs = schedule_->outputsOf(step);
  StepFacts& facts = steps_[id];
  facts.scratchBytes = alignUp(step.kernel().scratchBytes);
  for (const Location& input : inputs) {
    if (writers_[input.buffer] == kNoWriter) continue;
    addEdge(writers_[input.buffer], id);
    if (buffers[input.buffer].kind == Buffer::Kind::temporary) addOnce(facts.reads, input.buffer);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const BufferId written = outputs[i].buffer;
    writers_[written] = id;
    if (buffers[written].kind != Buffer::Kind::temporary) {
      facts.outputBytes += bytesOf(written);
      facts.isRoot = true;
      continue;
    }
    facts.writes.push_back(written);
    for (const BufferId read : facts.reads) {
      if (buffers[read].bytes == buffers[written].bytes && canOverwrite(step, inputs, i, read))
        facts.inPlace.emplace_back(written, read);
    }
  }
}

void Dataflow::addEdge(StepId from, StepId to) {
  if (addOnce(steps_[to].predecessors, from)) steps_[from].successors.push_back(to);
}

void Dataflow::addAntiDependences(std::span<const Donation> donations) {
  const std::vector<Buffer>& buffers = schedule_->buffers;
  std::map<size_t, StepId> writersOfOutputs;
  for (BufferId id = 0; id < buffers.size(); ++id) {
    if (buffers[id].kind == Buffer::Kind::output && writers_[id] != kNoWriter)
      writersOfOutputs[buffers[id].position] = writers_[id];
  }
  std::map<size_t, StepId> overwritersOfInputs;
  for (const auto& [output, input] : donations) {
    if (writersOfOutputs.contains(output)) overwritersOfInputs[input] = writersOfOutputs[output];
  }
  for (StepId id = 0; id < steps_.size(); ++id) {
    for (const Location& input : schedule_->inputsOf(schedule_->steps[id])) {
      if (buffers[input.buffer].kind != Buffer::Kind::input) continue;
      const auto overwriter = overwritersOfInputs.find(buffers[input.buffer].position);
      if (overwriter == overwritersOfInputs.end()) continue;
      addOnce(steps_[id].overwriters, overwriter->second);
      if (id < overwriter->second) addEdge(id, overwriter->second);
    }
  }
}

size_t Dataflow::bytesOf(BufferId temporary) const { return alignUp(schedule_->buffers[temporary].bytes); }

StepSequence Dataflow::givenOrder() const {
  StepSequence order(steps_.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<bool> Dataflow::repeatsIn(const StepSequence& sequence) const {
  std::vector<bool> hasRun(steps_.size());
  std::vector<bool> isRepeat(sequence.size());
  for (size_t time = 0; time < sequence.size(); ++time) {
    isRepeat[time] = hasRun[sequence[time]];
    hasRun[sequence[time]] = true;
  }
  return isRepeat;
}

std::vector<size_t> Dataflow::liveBytes(const StepSequence& sequence) const {
  const std::vector<bool> isRepeat = repeatsIn(sequence);
  std::vector<size_t> bytes(sequence.size());
  std::vector<bool> isLive(writers_.size());
  size_t live = 0;
  const auto setLive = [&](BufferId buffer, bool becomesLive) {
    if (isLive[buffer] != becomesLive) live = becomesLive ? live + bytesOf(buffer) : live - bytesOf(buffer);
    isLive[buffer] = becomesLive;
  };
  for (size_t time = sequence.size(); time-- > 0;) {
    const StepFacts& step = steps_[sequence[time]];
    size_t shared = 0;
    SmallVector<BufferId, 4> paired;
    for (const auto& [written, read] : step.inPlace) {
      if (isLive[read] || std::ranges::count(paired, written) + std::ranges::count(paired, read) > 0) continue;
      paired.insert(paired.end(), {written, read});
      shared += bytesOf(read);
    }
    for (const BufferId buffer : step.writes) setLive(buffer, true);
    for (const BufferId buffer : step.reads) setLive(buffer, true);
    bytes[time] = live - shared + step.scratchBytes + (isRepeat[time] ? step.outputBytes : 0);
    for (const BufferId buffer : step.writes) setLive(buffer, false);
  }
  return bytes;
}

size_t Dataflow::peakBytes(const StepSequence& sequence) const {
  return sequence.empty() ? 0 : std::ranges::max(liveBytes(sequence));
}

StepSequence Dataflow::withoutDeadRuns(const StepSequence& sequence) const {
  const std::vector<bool> isRepeat = repeatsIn(sequence);
  std::vector<bool> isNeeded(steps_.size());
  StepSequence kept;
  for (size_t time = sequence.size(); time-- > 0;) {
    const StepId id = sequence[time];
    if (!isNeeded[id] && (isRepeat[time] || !steps_[id].isRoot)) continue;
    kept.push_back(id);
    isNeeded[id] = false;
    for (const BufferId buffer : steps_[id].reads) isNeeded[writers_[buffer]] = true;
  }
  std::ranges::reverse(kept);
  return kept;
}

Schedule Dataflow::scheduleFor(const StepSequence& sequence) const {
  const std::vector<bool> isRepeat = repeatsIn(sequence);
  Schedule result = *schedule_;
  result.steps.clear();
  std::vector<BufferId> latest(writers_.size());
  std::iota(latest.begin(), latest.end(), 0);
  for (size_t time = 0; time < sequence.size(); ++time) {
    const Step& given = schedule_->steps[sequence[time]];
    result.steps.emplace_back(given).firstLocation = result.locations.size();
    for (const auto& [buffer, byteOffset] : schedule_->inputsOf(given))
      result.locations.push_back({latest[buffer], byteOffset});
    for (Location output : schedule_->outputsOf(given)) {
      if (isRepeat[time]) {
        const Buffer& first = schedule_->buffers[output.buffer];
        const auto fresh = static_cast<BufferId>(result.buffers.size());
        result.buffers.push_back({.bytes = first.bytes});
        if (first.kind == Buffer::Kind::temporary) latest[output.buffer] = fresh;
        output.buffer = fresh;
      }
      result.locations.push_back(output);
    }
  }
  return result;
}

}  // namespace dodiff
