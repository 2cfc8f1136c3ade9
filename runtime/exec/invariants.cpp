#include "runtime/exec/invariants.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include <fmt/ranges.h>

#include "graph/structure.h"
#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/memory.h"
#include "runtime/schedule/builder.h"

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

std::string keyOf(const Buffer& stored) {
  return stored.variable != nullptr ? "version " + std::to_string(stored.variable->version())
                                    : structureOf(*stored.constant);
}

/// For each buffer that the prelude reads or writes.
std::vector<std::shared_ptr<Derivation>> derivationsOf(const Schedule& schedule) {
  std::vector<std::shared_ptr<Derivation>> derivations(schedule.buffers.size());
  std::string key;
  for (const Step& step : schedule.prelude) {
    key = step.call->invariantKey;
    for (const auto& [buffer, byteOffset] : schedule.inputsOf(step)) {
      if (!derivations[buffer]) derivations[buffer] = derivationFor(keyOf(schedule.buffers[buffer]));
      key.append(" ")
          .append(std::to_string(derivations[buffer]->number))
          .append("+")
          .append(std::to_string(byteOffset));
    }
    for (const Location& output : schedule.outputsOf(step)) derivations[output.buffer] = derivationFor(key += ';');
  }
  return derivations;
}

std::byte* addressOf(const Tensor& tensor) { return const_cast<std::byte*>(tensor.bytes().data()); }

/// Whether the step packs all of a variable that is large enough to be worth holding only once.
bool packsWholeVariable(const Schedule& schedule, const Step& step) {
  constexpr size_t kLeastBytes = 1 << 16;
  if (!step.kernel().unpack) return false;
  const Buffer& source = schedule.buffers[schedule.inputsOf(step)[0].buffer];
  const Array& array = step.call->inputs[0];
  const Layout& read = array.layout;
  return source.variable != nullptr && source.bytes >= kLeastBytes &&
         source.bytes == bytesOf(array.dtype, read.sizes) && read.permuted(read.order()).isRowMajor();
}

}  // namespace

Invariants::Invariants(const Graph& graph, const Schedule& schedule)
    : addresses_(schedule.buffers.size()), derivations_(derivationsOf(schedule)), derived_(schedule.buffers.size()) {
  std::vector<size_t> readers(schedule.buffers.size());
  for (const Step& step : schedule.steps) {
    for (const Location& input : schedule.inputsOf(step)) ++readers[input.buffer];
  }
  for (BufferId id = 0; id < readers.size(); ++id) {
    const Buffer& buffer = schedule.buffers[id];
    if (buffer.constant != nullptr) addresses_[id] = addressOf(*buffer.constant);
    if (buffer.variable == nullptr) continue;
    versions_.emplace_back(buffer.variable, buffer.variable->version());
    if (readers[id] > 0) addresses_[id] = addressOf(buffer.variable->resident());
  }
  derive(graph, schedule, std::move(readers));
}

size_t Invariants::bytesOf(const Schedule& schedule) {
  const std::vector<std::shared_ptr<Derivation>> derivations = derivationsOf(schedule);
  std::unordered_set<const void*> seen;
  size_t total = 0;
  for (const Step& step : schedule.steps) {
    for (const Location& input : schedule.inputsOf(step)) {
      const Buffer& buffer = schedule.buffers[input.buffer];
      const void* identity = derivations[input.buffer].get();
      if (buffer.isInvariant() && seen.insert(identity != nullptr ? identity : &buffer).second) total += buffer.bytes;
    }
  }
  return total;
}

bool Invariants::isCurrent() const {
  return std::ranges::all_of(versions_, [](const auto& seen) { return seen.first->version() == seen.second; });
}

/// A backward pass over the prelude finds the steps whose results are needed and not memoized. A forward pass runs
/// them, and frees each intermediate result after its last reader. Reads by the main steps, with which `readersLeft`
/// starts, are never counted off, so what those read is kept.
void Invariants::derive(const Graph& graph, const Schedule& schedule, std::vector<size_t> readersLeft) {
  const auto findMemoized = [&](const Step& step) {
    bool isComplete = true;
    for (const Location& output : schedule.outputsOf(step)) {
      if (readersLeft[output.buffer] == 0) continue;
      derived_[output.buffer] = derivations_[output.buffer]->result.load().lock();
      addresses_[output.buffer] = derived_[output.buffer].get();
      isComplete = isComplete && derived_[output.buffer];
    }
    return isComplete;
  };
  std::vector<const Step*> missing;
  for (const Step& step : schedule.prelude | std::views::reverse) {
    if (findMemoized(step)) continue;
    missing.push_back(&step);
    for (const Location& input : schedule.inputsOf(step)) ++readersLeft[input.buffer];
  }

  for (const Step* step : missing | std::views::reverse) {
    checkCancelled();
    // An earlier step may have made the same, as when a product and its gradient pack one weight.
    if (!findMemoized(*step)) {
      withContext([&] { return describe(graph, *step); }, [&] { run(schedule, *step); });
      for (const Location& output : schedule.outputsOf(*step))
        derivations_[output.buffer]->result = derived_[output.buffer];
      if (packsWholeVariable(schedule, *step)) keepOnlyPacked(schedule, *step);
    }
    for (const Location& input : schedule.inputsOf(*step)) {
      if (--readersLeft[input.buffer] == 0) derived_[input.buffer] = nullptr;
    }
  }
}

void Invariants::run(const Schedule& schedule, const Step& step) {
  std::vector<Tensor> weights;
  std::vector<std::byte*> operands;
  for (const auto& [buffer, byteOffset] : schedule.inputsOf(step)) {
    const StoredVariable* variable = schedule.buffers[buffer].variable;
    operands.push_back((variable != nullptr ? addressOf(weights.emplace_back(variable->value())) : addresses_[buffer]) +
                       byteOffset);
  }
  for (const Location& output : schedule.outputsOf(step)) {
    derived_[output.buffer] = allocate(schedule.buffers[output.buffer].bytes);
    operands.push_back(addresses_[output.buffer] = derived_[output.buffer].get());
  }
  step.kernel().newLaunch()(operands, allocate(step.kernel().scratchBytes).get());
}

void Invariants::keepOnlyPacked(const Schedule& schedule, const Step& step) const {
  const BufferId source = schedule.inputsOf(step)[0].buffer;
  const BufferId packed = schedule.outputsOf(step)[0].buffer;
  StoredVariable& variable = *schedule.buffers[source].variable;
  // With the derivations, later plans find the packed form too.
  variable.keepPacked([unpack = step.kernel().unpack, type = variable.type(), memory = derived_[packed],
                       derivations = std::pair(derivations_[source], derivations_[packed])] {
    Tensor tensor = Tensor::uninitialized(type.dtype, type.sizes());
    unpack(std::array{tensor.mutableBytes().data(), memory.get()}, nullptr);
    return tensor;
  });
}

}  // namespace dodiff
