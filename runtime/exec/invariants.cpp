#include "runtime/exec/invariants.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <ranges>
#include <unordered_map>

#include <fmt/ranges.h>

#include "graph/structure.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/memory.h"

namespace dodiff {

/// A memoized buffer, identified by how its contents are computed: by which kernel, from which other derivations, down
/// to constants and versions of variables (hash consing).
struct Derivation {
  /// Unique in the process. It stands for this derivation in the keys of others.
  uint64_t number = 0;
  /// The contents, for as long as some plan holds them.
  std::atomic<std::weak_ptr<std::byte>> result;
};

namespace {

/// Keys are compared in full, and not by hash alone, since a collision would give a plan the wrong weights.
std::shared_ptr<Derivation> derivationFor(const std::string& key) {
  static std::mutex mutex;
  static std::unordered_map<std::string, std::weak_ptr<Derivation>> derivations;
  static uint64_t count = 0;
  static size_t nextCleanup = 0;

  const std::scoped_lock lock(mutex);
  std::weak_ptr<Derivation>& known = derivations[key];
  if (std::shared_ptr<Derivation> derivation = known.lock()) return derivation;
  auto derivation = std::make_shared<Derivation>();
  derivation->number = ++count;
  known = derivation;
  if (derivations.size() >= nextCleanup) {
    std::erase_if(derivations, [](const auto& entry) { return entry.second.expired(); });
    nextCleanup = 2 * derivations.size();
  }
  return derivation;
}

std::string describe(const Array& array) {
  return fmt::format("{}{}{}{};", array.dtype, array.sizes(), array.layout.strides, array.layout.offset);
}

std::string describe(const Buffer& stored) {
  return stored.variable ? fmt::format("version {}", stored.variable->version()) : structureOf(stored.constant);
}

/// For each buffer that the prelude reads or writes.
std::vector<std::shared_ptr<Derivation>> derivationsOf(const Schedule& schedule) {
  static std::atomic<uint64_t> stepsWithoutSignature = 0;
  std::vector<std::shared_ptr<Derivation>> derivations(schedule.buffers.size());
  for (const Step& step : schedule.prelude) {
    std::string key = step.kernel.signature ? step.kernel.signature() : fmt::format("step {}", ++stepsWithoutSignature);
    for (const Array& input : step.inputs) {
      if (!derivations[input.buffer])
        derivations[input.buffer] = derivationFor(describe(schedule.buffers[input.buffer]));
      key += fmt::format(" {} {}", derivations[input.buffer]->number, describe(input));
    }
    for (const Array& output : step.outputs) derivations[output.buffer] = derivationFor(key += describe(output));
  }
  return derivations;
}

std::byte* addressOf(const Tensor& tensor) { return const_cast<std::byte*>(tensor.bytes().data()); }

}  // namespace

Invariants::Invariants(const Schedule& schedule)
    : derivations_(derivationsOf(schedule)), derived_(schedule.buffers.size()) {
  for (const Buffer& buffer : schedule.buffers) {
    addresses_.push_back(addressOf(buffer.variable ? buffer.variable->value() : buffer.constant));
    if (buffer.variable) versions_.emplace_back(buffer.variable.get(), buffer.variable->version());
  }
  derive(schedule);
}

bool Invariants::isCurrent() const {
  return std::ranges::all_of(versions_, [](const auto& seen) { return seen.first->version() == seen.second; });
}

void Invariants::derive(const Schedule& schedule) {
  // A backward pass over the prelude finds the steps whose results are needed and not memoized. A forward pass runs
  // them, and frees each intermediate result after its last reader. Reads by the main steps are never counted off, so
  // what those read is kept.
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
      derived_[output.buffer] = derivations_[output.buffer]->result.load().lock();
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
    for (const Array& output : step->outputs) derivations_[output.buffer]->result = derived_[output.buffer];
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
