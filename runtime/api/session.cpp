#include <algorithm>
#include <cstring>
#include <ranges>

#include <fmt/ranges.h>

#include <dodiff/session.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/support/suggestion.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/memory.h"
#include "runtime/api/executable_impl.h"
#include "runtime/api/stateful_graph.h"

namespace dodiff {
namespace {

using Storage = StatefulGraph::Storage;

/// Memory that may have room for more than it holds.
struct Block {
  explicit Block(size_t capacity = 0) : memory(capacity > 0 ? allocate(capacity) : nullptr), capacity(capacity) {}

  std::shared_ptr<std::byte> memory;
  size_t capacity;
};

/// A state's value, in the order of axes in which it is stored.
struct StoredState {
  static StoredState of(const Tensor& value, const Storage& storage) {
    Layout layout = Layout::rowMajor(value.shape());
    if (!storage.order.empty()) layout = layout.permuted(storage.order);
    StoredState state{Block(value.bytes().size()), value.dataType(), layout.sizes};
    copyElements(value.dataType(), value.bytes().data(), layout, state.block.memory.get(),
                 Layout::rowMajor(layout.sizes));
    return state;
  }

  std::span<std::byte> bytes() const { return {block.memory.get(), bytesOf(dtype, sizes)}; }

  /// Where the elements lie, along the state's own axes.
  Layout layout(const Storage& storage) const {
    std::vector<size_t> inverse(storage.order.size());
    for (size_t place = 0; const size_t axis : storage.order) inverse[axis] = place++;
    return inverse.empty() ? Layout::rowMajor(sizes) : Layout::rowMajor(sizes).permuted(inverse);
  }

  StoredState clone() const {
    StoredState copy{Block(block.capacity), dtype, sizes, shortestLength};
    std::ranges::copy(bytes(), copy.block.memory.get());
    return copy;
  }

  /// For a cache: whether it is the earlier one with rows appended. Mostly that was done in place.
  bool extends(const StoredState& earlier) const {
    if (block.memory == earlier.block.memory || earlier.bytes().empty()) return true;
    return std::ranges::equal(sizes | std::views::drop(1), earlier.sizes | std::views::drop(1)) &&
           sizes[0] >= earlier.sizes[0] &&
           std::memcmp(bytes().data(), earlier.bytes().data(), earlier.bytes().size()) == 0;
  }

  Block block{0};
  DType dtype = DType::f32;
  Sizes sizes;
  /// How far a cache can be cut back: to the last call that changed any of its earlier rows.
  int64_t shortestLength = 0;
};

}  // namespace

struct Session::Impl {
  const std::string& nameOf(size_t state) const { return executable->feeds.names()[graph->states[state].input]; }

  /// An empty cache, or zeros.
  Tensor initialValue(size_t state, const TensorMap& feeds) const {
    const Type& type = executable->feeds.types()[graph->states[state].input];
    Sizes sizes;
    for (const Dim& dim : type.shape.value_or(Shape{Dim::unknown()})) {
      const bool countsRows = sizes.size() == graph->storages[state].rowAxis;
      const std::optional<int64_t> size = dim.isNumber() ? dim.number()
                                          : countsRows   ? 0
                                                         : executable->feeds.sizeIn(feeds, dim);
      if (!size && !graph->storages[state].standIn)
        fail("the state {:?} is {}, and no feed tells all those sizes; feed its first value", nameOf(state), type);
      sizes.push_back(size.value_or(0));
    }
    return Tensor::zeros(type.dtype, sizes);
  }

  /// The states that a call starts from. They share memory with the present ones, or else have been checked.
  std::vector<StoredState> startOf(const TensorMap& feeds) const {
    std::vector<StoredState> start;
    for (size_t i = 0; i < graph->states.size(); ++i) {
      const auto fed = feeds.find(nameOf(i));
      const auto check = [&](const Executable::Impl& impl) {
        impl.feeds.checkOne(fed->second, graph->states[i].input);
      };
      if (fed != feeds.end()) executable->serve(feeds, check);
      const bool isKept = fed == feeds.end() && !states.empty();
      start.push_back(
          isKept ? states[i]
                 : StoredState::of(fed != feeds.end() ? fed->second : initialValue(i, feeds), graph->storages[i]));
    }
    return start;
  }

  /// The session's graph, or its counterpart for the general executable.
  std::shared_ptr<const StatefulGraph> graphFor(const Executable::Impl& impl) const {
    if (&impl == executable.get()) return graph;
    return impl.statefulGraphs.get([&](const StatefulGraph& known) { return known.states == graph->states; },
                                   [&] { return std::make_shared<StatefulGraph>(impl.executor.graph(), *graph); });
  }

  void execute(const TensorMap& feeds, const std::vector<StoredState>& start, std::span<Tensor> outputs,
               const OutputAllocator& allocator) const {
    // The feeds are checked against the states' own shapes, and the graph then gets the stored ones.
    std::vector<std::optional<Tensor>> given(executable->feeds.names().size());
    for (size_t i = 0; const StoredState& state : start) {
      given[graph->states[i].input] =
          Tensor::borrowBytes(state.dtype, state.layout(graph->storages[i]).sizes, state.bytes());
      ++i;
    }
    std::vector<Tensor> inputs = executable->feeds.inOrder(feeds, given);
    executable->serve(std::span<const Tensor>(inputs), [&](const Executable::Impl& impl) {
      impl.feeds.check(inputs);
      for (size_t i = 0; const StoredState& state : start) {
        inputs[graph->states[i++].input] = Tensor::borrowBytes(state.dtype, state.sizes, state.bytes());
      }
      if (impl.takesKey()) inputs.push_back(Tensor::scalar(impl.keys->next()));
      graphFor(impl)->executor.run(inputs, outputs, nullptr, allocator);
    });
  }

  /// Memory for a state's next value, in which writing it leaves the present one as it is.
  Block blockFor(const OutputRequest& request, size_t state, const Block& present) {
    const size_t bytes = bytesOf(request.dtype, request.sizes);
    const bool appends = request.extends != nullptr && request.extends == present.memory.get();
    if (appends && bytes <= present.capacity) return present;
    if (bytes <= spares[state].capacity) return std::exchange(spares[state], Block());
    const bool mayDouble =
        graph->storages[state].rowAxis && std::cmp_less_equal(2 * bytes, limit(&Limits::memoryBytes));
    return Block(mayDouble ? 2 * bytes : bytes);
  }

  TensorMap run(const TensorMap& feeds) {
    std::vector<StoredState> start = startOf(feeds);
    std::vector<StoredState> next(start.size());
    std::vector<Tensor> outputs(stateOfOutput.size());
    const auto allocator = [&](const OutputRequest& request) -> std::optional<Tensor> {
      const std::optional<size_t> state = stateOfOutput[request.index];
      if (!state) return std::nullopt;
      next[*state] = {blockFor(request, *state, start[*state].block), request.dtype, request.sizes};
      return Tensor::borrowMutableBytes(request.dtype, request.sizes, next[*state].bytes());
    };
    execute(feeds, start, outputs, allocator);

    TensorMap results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!stateOfOutput[i]) results.emplace(executable->outputNames[i], std::move(outputs[i]));
    }
    for (size_t i = 0; i < next.size(); ++i) {
      if (next[i].sizes == graph->storages[i].standIn) next[i] = start[i];
      if (graph->storages[i].rowAxis)
        next[i].shortestLength = next[i].extends(start[i]) ? start[i].shortestLength : next[i].sizes[0];
      // A state that is written anew takes turns between two blocks.
      const Block& old = start[i].block;
      if (old.memory != next[i].block.memory && old.capacity >= next[i].bytes().size()) spares[i] = old;
    }
    states = std::move(next);
    return results;
  }

  std::shared_ptr<const Executable::Impl> executable;
  std::shared_ptr<const StatefulGraph> graph;
  std::vector<std::optional<size_t>> stateOfOutput;
  /// Empty before the first call.
  std::vector<StoredState> states;
  std::vector<Block> spares;
};

Session Executable::session(const std::vector<Carry>& carried) const {
  const std::vector<CarriedState> states = resolveCarries(carried, outputNames(), inputNames());
  auto session = std::make_unique<Session::Impl>(impl_);
  session->graph = impl_->statefulGraphs.get(
      [&](const StatefulGraph& known) { return known.states == states; },
      [&] { return std::make_shared<StatefulGraph>(impl_->executor.graph(), states, impl_->executor.options()); });
  session->stateOfOutput.resize(outputNames().size());
  for (size_t i = 0; i < states.size(); ++i) session->stateOfOutput[states[i].output] = i;
  session->spares.resize(states.size());
  return Session(std::move(session));
}

Session::Session(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Session::Session(const Session& other) : impl_(std::make_unique<Impl>(*other.impl_)) {
  for (StoredState& state : impl_->states) state = state.clone();
  std::ranges::fill(impl_->spares, Block());
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(const Session& other) { return *this = Session(other); }
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

std::vector<std::string> Session::stateNames() const {
  return mapped(impl_->graph->states,
                [&](const CarriedState& state) { return impl_->executable->feeds.names()[state.input]; });
}

TensorMap Session::run(const TensorMap& feeds) { return impl_->run(feeds); }

Tensor Session::state(const std::string& name) const {
  const std::vector<std::string> names = stateNames();
  const auto index = static_cast<size_t>(std::ranges::find(names, name) - names.begin());
  if (index == names.size())
    fail("there is no state named {:?}; the states are {}{}", name, names, suggestion(name, names));
  if (impl_->states.empty()) fail("the state {:?} has no value before the first call", name);
  const StoredState& stored = impl_->states[index];
  const Layout layout = stored.layout(impl_->graph->storages[index]);
  Tensor value = Tensor::uninitialized(stored.dtype, layout.sizes);
  copyElements(stored.dtype, stored.bytes().data(), layout, value.mutableBytes().data(),
               Layout::rowMajor(layout.sizes));
  return value;
}

int64_t Session::length() const {
  int64_t longest = 0;
  for (size_t i = 0; const StoredState& state : impl_->states) {
    if (impl_->graph->storages[i++].rowAxis) longest = std::max(longest, state.sizes[0]);
  }
  return longest;
}

void Session::truncate(int64_t length) {
  if (length < 0) fail("a session cannot be cut back to the length {}", length);
  const std::vector<Storage>& storages = impl_->graph->storages;
  for (size_t i = 0; i < storages.size(); ++i) {
    if (storages[i].rowAxis || storages[i].staysTheSame || storages[i].standIn) continue;
    fail("the state {:?} is no cache, so it cannot be cut back; copy the session at the point to return to",
         impl_->nameOf(i));
  }
  const int64_t longest = this->length();
  if (length >= longest) return;
  for (size_t i = 0; i < storages.size(); ++i) {
    const StoredState& state = impl_->states[i];
    if (!storages[i].rowAxis) continue;
    if (state.sizes[0] != longest) {
      fail("the state {:?} has {} rows and another has {}, so no one length cuts both back; copy the session instead",
           impl_->nameOf(i), state.sizes[0], longest);
    }
    if (length < state.shortestLength) {
      fail(
          "a call has changed earlier rows of the state {:?}, so it cannot be cut back to fewer than {}; copy the "
          "session instead",
          impl_->nameOf(i), state.shortestLength);
    }
  }
  for (size_t i = 0; StoredState& state : impl_->states) {
    if (storages[i++].rowAxis) state.sizes[0] = length;
  }
}

void Session::reset() {
  for (size_t i = 0; StoredState& state : impl_->states) impl_->spares[i++] = std::move(state.block);
  impl_->states.clear();
}

}  // namespace dodiff
