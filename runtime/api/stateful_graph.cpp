#include "runtime/api/stateful_graph.h"

#include <algorithm>

#include <fmt/ranges.h>

#include <dodiff/shape.h>

#include "graph/copy.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/support/suggestion.h"
#include "graph/tensor/polynomial.h"
#include "graph/walk.h"
#include "ops/control_flow/body.h"
#include "ops/control_flow/ops.h"
#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

using Storage = StatefulGraph::Storage;

/// The name of the input for an output, if the output fits the pattern.
std::optional<std::string> inputFor(const Carry& carry, const std::string& output) {
  if (output == carry.output) return carry.input;
  const size_t star = carry.output.find('*');
  if (star == std::string::npos || output.size() + 1 < carry.output.size()) return std::nullopt;
  if (!output.starts_with(carry.output.substr(0, star)) || !output.ends_with(carry.output.substr(star + 1)))
    return std::nullopt;
  std::string input = carry.input;
  const size_t place = input.find('*');
  return place == std::string::npos ? input
                                    : input.replace(place, 1, output, star, output.size() + 1 - carry.output.size());
}

/// Whether `after` is the free size `before` plus something, which a file may have given the same name.
bool growsFrom(const Dim& after, const Dim& before) {
  if (before.isNumber() || after.isNumber() || after == before) return false;
  const auto& terms = Polynomial::in(after)->terms;
  const auto own = terms.find(Polynomial::in(before)->terms.begin()->first);
  return own != terms.end() && own->second >= 1;
}

ValueId beforeIdentities(const Graph& graph, ValueId value) {
  while (graph.producer(value).is(kIdentity)) value = graph.producer(value).inputs[0];
  return value;
}

/// The axis along which a value is longer than the state, perhaps in only one branch of an `if`.
std::optional<size_t> growingAxis(const Graph& graph, ValueId value, const Shape& state) {
  const Shape shape = graph.type(value).shape.value_or(Shape{});
  for (size_t axis = 0; shape.size() == state.size() && axis < shape.size(); ++axis) {
    if (growsFrom(shape[axis], state[axis])) return axis;
  }
  value = beforeIdentities(graph, value);
  const Node& node = graph.producer(value);
  if (!node.is(kIf)) return std::nullopt;
  for (const Region& branch : node.regions) {
    if (const auto axis = growingAxis(*branch, branch->outputs()[value - node.outputs[0]], state)) return axis;
  }
  return std::nullopt;
}

/// Whether a result of one branch of an `if` depends on a value outside.
bool branchReads(const Graph& graph, const Node& node, const Graph& branch, size_t result, ValueId source) {
  const std::vector<bool> isReached = reachedNodes(branch, ValueIds{branch.outputs()[result]});
  ValueIds operands;
  for (size_t i = 0; i < branch.inputs().size(); ++i) {
    if (isReached[branch.value(branch.inputs()[i]).producer]) operands.push_back(node.inputs[i + 1]);
  }
  return !reachedInputs(graph, operands, [&](ValueId value) { return value == source; }).empty();
}

/// The sizes of an empty constant that one branch gives, if the other makes the value without the state.
std::optional<Sizes> standInFor(const Graph& graph, ValueId value, ValueId state) {
  value = beforeIdentities(graph, value);
  const Node& node = graph.producer(value);
  const size_t result = value - node.outputs[0];
  for (size_t i = 0; node.is(kIf) && i < 2; ++i) {
    const Graph& branch = *node.regions[i];
    const std::optional<Tensor>& constant = branch.value(branch.outputs()[result]).constant;
    if (constant && constant->size() == 0 && !branchReads(graph, node, *node.regions[1 - i], result, state))
      return constant->shape();
  }
  return std::nullopt;
}

Storage storageOf(const Graph& graph, const CarriedState& state) {
  const ValueId input = graph.inputs()[state.input];
  const ValueId output = graph.outputs()[state.output];
  const Type& before = graph.type(input);
  const Type& after = graph.type(output);
  if (!canMatch(before, after)) {
    fail("output {:?} is {}, so it cannot be carried to input {:?}, which is {}", graph.name(output), after,
         graph.name(input), before);
  }
  Storage storage{.rowAxis = growingAxis(graph, output, before.shape.value_or(Shape{})),
                  .staysTheSame = beforeIdentities(graph, output) == input};
  if (!storage.rowAxis) storage.standIn = standInFor(graph, output, input);
  if (storage.rowAxis.value_or(0) == 0) return storage;
  storage.order = {*storage.rowAxis};
  for (size_t axis = 0; axis < before.shape->size(); ++axis) {
    if (axis != storage.rowAxis) storage.order.push_back(axis);
  }
  return storage;
}

Graph onStoredStates(const Graph& graph, const std::vector<CarriedState>& states,
                     const std::vector<Storage>& storages) {
  std::vector<Sizes> orders(graph.inputs().size());
  for (size_t i = 0; i < states.size(); ++i)
    orders[states[i].input].assign(storages[i].order.begin(), storages[i].order.end());

  Graph stored;
  GraphCopier copier(graph, stored);
  for (size_t i = 0; const ValueId input : graph.inputs()) {
    const Sizes& order = orders[i++];
    const Type& type = graph.type(input);
    if (order.empty()) {
      copier.bindPlaceholder(input, type);
      continue;
    }
    const ValueId array =
        stored.addPlaceholder({type.dtype, mapped(order, [&](int64_t axis) { return (*type.shape)[axis]; })});
    Sizes inverse(order.size());
    for (int64_t place = 0; const int64_t axis : order) inverse[axis] = place++;
    copier.bind(input, stored.idOf(permute(stored.handle(array), inverse).rename(graph.name(input))));
  }
  ValueIds outputs = copier.copyUpTo(graph.outputs());
  for (const auto& [output, input] : states) {
    if (!orders[input].empty()) outputs[output] = stored.idOf(permute(stored.handle(outputs[output]), orders[input]));
  }
  stored.setOutputs(std::move(outputs));
  return stored;
}

}  // namespace

std::vector<CarriedState> resolveCarries(const std::vector<Carry>& carried, const std::vector<std::string>& outputs,
                                         const std::vector<std::string>& inputs) {
  std::vector<CarriedState> states;
  for (const Carry& carry : carried) {
    const size_t known = states.size();
    for (size_t output = 0; output < outputs.size(); ++output) {
      const std::optional<std::string> name = inputFor(carry, outputs[output]);
      if (!name) continue;
      const auto input = static_cast<size_t>(std::ranges::find(inputs, *name) - inputs.begin());
      if (input == inputs.size()) {
        fail("there is no input named {:?} to carry {:?} to; the inputs are {}{}", *name, outputs[output], inputs,
             suggestion(*name, inputs));
      }
      if (std::ranges::count(states, input, &CarriedState::input) > 0)
        fail("two outputs are carried to input {:?}", *name);
      if (std::ranges::count(states, output, &CarriedState::output) > 0)
        fail("output {:?} is carried twice", outputs[output]);
      states.emplace_back(output, input);
    }
    if (states.size() == known) {
      fail("no output matches {:?}; the outputs are {}{}", carry.output, outputs, suggestion(carry.output, outputs));
    }
  }
  return states;
}

StatefulGraph::StatefulGraph(const Graph& graph, std::vector<CarriedState> states, const CompileOptions& options)
    : states(std::move(states)),
      storages(mapped(this->states, [&](const CarriedState& state) { return storageOf(graph, state); })),
      executor(onStoredStates(graph, this->states, storages), options) {}

StatefulGraph::StatefulGraph(const Graph& graph, const StatefulGraph& other)
    : states(other.states),
      storages(other.storages),
      executor(onStoredStates(graph, states, storages), other.executor.options()) {}

}  // namespace dodiff
