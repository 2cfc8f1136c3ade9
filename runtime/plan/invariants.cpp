#include "runtime/plan/invariants.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <ranges>
#include <unordered_map>

#include <fmt/ranges.h>

#include "graph/limits.h"
#include "graph/memory.h"
#include "graph/structure.h"

namespace dodiff {
namespace {

/// Finds derived buffers by their fingerprint, for as long as some plan holds them.
class SharedBuffers {
 public:
  std::shared_ptr<std::byte> find(size_t fingerprint) {
    const std::scoped_lock lock(mutex_);
    const auto found = buffers_.find(fingerprint);
    return found == buffers_.end() ? nullptr : found->second.lock();
  }

  void add(size_t fingerprint, const std::shared_ptr<std::byte>& buffer) {
    const std::scoped_lock lock(mutex_);
    buffers_[fingerprint] = buffer;
    if (buffers_.size() < nextSweep_) return;
    std::erase_if(buffers_, [](const auto& entry) { return entry.second.expired(); });
    nextSweep_ = 2 * buffers_.size();
  }

 private:
  std::mutex mutex_;
  std::unordered_map<size_t, std::weak_ptr<std::byte>> buffers_;
  size_t nextSweep_ = 0;
};

SharedBuffers& sharedBuffers() {
  static SharedBuffers buffers;
  return buffers;
}

std::string describe(const Array& array) {
  return fmt::format("{}{}{}{};", array.dtype, array.sizes(), array.layout.strides, array.layout.offset);
}

/// For each invariant buffer, a hash of how its contents come about.
std::vector<size_t> fingerprintsOf(const Schedule& schedule) {
  static std::atomic<uint64_t> unsignedSteps = 0;
  const std::hash<std::string> hash;
  std::vector<size_t> fingerprints;
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.kind == Buffer::Kind::constant) {
      fingerprints.push_back(hash(structureOf(buffer.constant)));
    } else {
      fingerprints.push_back(buffer.variable ? hash(fmt::format("version {}", buffer.variable->version())) : 0);
    }
  }
  for (const Step& step : schedule.prelude) {
    std::string recipe = step.kernel.signature ? step.kernel.signature() : fmt::format("step {}", ++unsignedSteps);
    for (const Array& input : step.inputs) recipe += fmt::format(" {} {}", fingerprints[input.buffer], describe(input));
    for (const Array& output : step.outputs) fingerprints[output.buffer] = hash(recipe += describe(output));
  }
  return fingerprints;
}

std::byte* addressOf(const Tensor& tensor) { return const_cast<std::byte*>(tensor.bytes().data()); }

}  // namespace

Invariants::Invariants(const Schedule& schedule) : derived_(schedule.buffers.size()) {
  for (const Buffer& buffer : schedule.buffers) {
    addresses_.push_back(addressOf(buffer.variable ? buffer.variable->value() : buffer.constant));
    if (buffer.variable) versions_.emplace_back(buffer.variable.get(), buffer.variable->version());
  }
  derive(schedule, fingerprintsOf(schedule));
}

bool Invariants::isCurrent() const {
  return std::ranges::all_of(versions_, [](const auto& seen) { return seen.first->version() == seen.second; });
}

void Invariants::derive(const Schedule& schedule, const std::vector<size_t>& fingerprints) {
  // The schedule's own steps count as readers that never finish.
  std::vector<size_t> readersLeft(derived_.size());
  const auto countReads = [&](const Step& step) {
    for (const Array& input : step.inputs) ++readersLeft[input.buffer];
  };
  std::ranges::for_each(schedule.steps, countReads);

  std::vector<const Step*> missing;
  for (const Step& step : schedule.prelude | std::views::reverse) {
    bool isComplete = true;
    for (const Array& output : step.outputs) {
      if (readersLeft[output.buffer] == 0) continue;
      derived_[output.buffer] = sharedBuffers().find(fingerprints[output.buffer]);
      addresses_[output.buffer] = derived_[output.buffer].get();
      isComplete = isComplete && derived_[output.buffer];
    }
    if (isComplete) continue;
    missing.push_back(&step);
    countReads(step);
  }

  for (const Step* step : missing | std::views::reverse) {
    checkCancelled();
    run(schedule, *step);
    for (const Array& output : step->outputs) sharedBuffers().add(fingerprints[output.buffer], derived_[output.buffer]);
    for (const Array& input : step->inputs) {
      if (--readersLeft[input.buffer] == 0) derived_[input.buffer] = nullptr;
    }
  }
}

void Invariants::run(const Schedule& schedule, const Step& step) {
  std::vector<std::byte*> operands;
  for (const Array& input : step.inputs) operands.push_back(addresses_[input.buffer] + input.byteOffset());
  for (const Array& output : step.outputs) {
    derived_[output.buffer] = allocate(schedule.buffers[output.buffer].bytes);
    operands.push_back(addresses_[output.buffer] = derived_[output.buffer].get());
  }
  step.kernel.instantiate()(operands, allocate(step.kernel.scratchBytes).get());
}

}  // namespace dodiff
