#include "ops/formats/common/steps.h"

#include <numeric>
#include <ranges>

#include <fmt/ranges.h>

#include <dodiff/shape.h>

#include "graph/match.h"
#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "ops/support/known_ops.h"

namespace dodiff {

void UnsupportedOps::add(const std::string& op, const std::string& node) {
  if (Occurrences& found = ops_[op]; found.count++ == 0) found.example = node;
}

void UnsupportedOps::check(const std::function<Overview()>& describe) const {
  std::vector<std::string> lines;
  for (const auto& [name, found] : ops_) {
    lines.push_back(found.count == 1 ? fmt::format("{} (1 node: {:?})", name, found.example)
                                     : fmt::format("{} ({} nodes, such as {:?})", name, found.count, found.example));
  }
  if (lines.empty()) return;
  throw UnsupportedModel(fmt::format("these ops are not supported: {}", fmt::join(lines, ", ")),
                         fmt::format("{}\n", fmt::join(describe().lines(), "\n")));
}

Expansion::Level::Level(Expansion& expansion, size_t nodes) : depth_(expansion.depth_, expansion.depth_ + 1) {
  checkCancelled();
  checkLimit(&Limits::nesting, expansion.depth_, "its functions and subgraphs would nest");
  checkLimit(&Limits::expandedNodes, expansion.nodes_ += nodes, "the file would expand to");
}

Tensor Expansion::counted(Tensor tensor) {
  if (depth_ > 0) bytes_ += tensor.bytes().size();
  checkLimit(&Limits::unpackedBytes, bytes_, "the constants of the file's functions and subgraphs would take");
  return tensor;
}

std::vector<size_t> dependencyOrder(size_t count, const std::vector<size_t>& roots,
                                    const std::function<std::vector<Dependency>(size_t)>& dependenciesOf) {
  enum class State : uint8_t { unseen, waiting, placed };
  std::vector<State> states(count);
  std::vector<size_t> order;
  std::vector<size_t> pending(roots.rbegin(), roots.rend());
  while (!pending.empty()) {
    const size_t next = pending.back();
    if (states[next] != State::unseen) {
      if (std::exchange(states[next], State::placed) == State::waiting) order.push_back(next);
      pending.pop_back();
      continue;
    }
    states[next] = State::waiting;
    for (const auto& [producer, value] : dependenciesOf(next)) {
      if (states[producer] == State::waiting) fail("the value {:?} depends on itself", value);
      if (states[producer] == State::unseen) pending.push_back(producer);
    }
  }
  return order;
}

std::vector<size_t> dependencyOrder(size_t count,
                                    const std::function<std::vector<Dependency>(size_t)>& dependenciesOf) {
  std::vector<size_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  return dependencyOrder(count, all, dependenciesOf);
}

bool canBeWeight(const Tensor& tensor) { return isFloat(tensor.dataType()) && tensor.rank() > 0 && tensor.size() > 0; }

SDVariable addStored(Graph& graph, const Tensor& tensor, VariableType kind) {
  return graph.handle(kind == VariableType::variable ? graph.addVariable(std::make_shared<StoredVariable>(tensor))
                                                     : graph.addConstant(tensor));
}

SDVariable named(SDVariable variable, const std::string& name) {
  Graph& graph = Graph::of(variable);
  if (graph.names().isChosen(graph.idOf(variable)) && variable.name() != name) variable = identity(variable);
  return variable.rename(name);
}

SDVariable asSizes(const SDVariable& x) {
  const auto holdsSizes = [](const Graph& graph, ValueId value) { return !graph.value(value).elements.empty(); };
  SDVariable sizes;
  return x.dataType() == DType::i32 && matches(x, m::op(kCast, m::allOf(holdsSizes, &sizes))) ? sizes : x;
}

Shape withFreeSizes(const Sizes& sizes) {
  Shape shape;
  for (const int64_t size : sizes) shape.push_back(size == -1 ? Dim::unknown() : Dim(size));
  return shape;
}

}  // namespace dodiff
