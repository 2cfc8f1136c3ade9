#include "passes/fusion/nest_loops.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/loop_domain.h"
#include "passes/fusion/outline.h"
#include "passes/fusion/union_find.h"

// A nest cuts the iteration domain of each of its loops into the same number of equal *units*, in row-major order; in a
// softmax, a unit is a row. Unit i of a loop reads only unit i of the loops before it, so the outer loop runs over
// units.
// Symbolic sizes count as typical ones here. Lowering finds the real units, and runs the loops apart if there are none.
//
// The *level* of a node is the largest number of times that a path from the leaves to it exits a nest. So a path
// between two loops of one level stays within one nest, and outlining the nests makes no cycle.

namespace dodiff {
namespace {

/// Beyond these limits, the values that the loops pass to each other would not stay in the cache anyway.
constexpr int64_t kMaxUnitElements = 1 << 18;
constexpr int64_t kMaxNestedLoops = 32;

struct Nest {
  void merge(const Nest& other) {
    units = std::gcd(units, other.units);
    elements = std::max(elements, other.elements);
    loops += other.loops;
  }
  bool isProfitable() const { return units > 1 && elements / units <= kMaxUnitElements && loops <= kMaxNestedLoops; }

  /// The largest number of units that all its loops allow. Any divisor of it is valid too.
  int64_t units = 0;
  /// The size of its largest iteration domain.
  int64_t elements = 0;
  int64_t loops = 0;
};

const Shape& domainOfLoop(const Node& loop) {
  const Graph& body = *loop.regions[0];
  return domainOf(body, body.producer(body.outputs()[0]));
}

/// The most units that a result of the loop allows: the product of the sizes before the first reduced axis.
int64_t unitsWritten(const Node& loop, ValueId result) {
  const Graph& body = *loop.regions[0];
  const Node& last = body.producer(body.outputs()[std::ranges::find(loop.outputs, result) - loop.outputs.begin()]);
  const Sizes domain = typicalSizes(domainOf(body, last));
  const std::vector<bool> reduced = reducedAxes(body, last);
  int64_t units = 1;
  for (size_t axis = 0; axis < domain.size() && (!reduced[axis] || domain[axis] == 1); ++axis) units *= domain[axis];
  return units;
}

/// The most units that an operand allows: the product of the sizes before the first axis along which it is broadcast.
int64_t unitsRead(const Node& loop, Shape operand) {
  const Shape& domain = domainOfLoop(loop);
  operand.insert(operand.begin(), domain.size() - operand.size(), 1);
  return elementCount(typicalSizes({domain.begin(), std::ranges::mismatch(domain, operand).in1}));
}

class NestFinder {
 public:
  explicit NestFinder(const Graph& graph)
      : graph_(graph),
        dependsOnInputs_(dependsOnInputs(graph)),
        levels_(dependsOnInputs_.size()),
        sets_(dependsOnInputs_.size()) {}

  std::vector<Group> run() {
    for (NodeId id = 0; id < levels_.size(); ++id) place(id);
    std::map<NodeId, Group> members;
    for (NodeId id = 0; id < levels_.size(); ++id) {
      const auto nest = nests_.find(sets_.find(id));
      if (nest != nests_.end() && nest->second.loops > 1) members[nest->first].push_back(id);
    }
    std::vector<Group> groups;
    for (auto& [representative, group] : members) groups.push_back(std::move(group));
    return groups;
  }

 private:
  /// A loop that depends only on weights is not nested, since a plan runs it only once.
  bool isLoop(NodeId id) const { return graph_.node(id).is(kFusedLoop) && dependsOnInputs_[id]; }

  NodeId producerOf(ValueId value) const { return graph_.value(beforeReshapes(graph_, value)).producer; }

  /// Gives the node its level. A loop joins the nests of its operands of that level if it can.
  void place(NodeId id) {
    const ValueIds& inputs = graph_.node(id).inputs;
    for (const ValueId input : inputs) levels_[id] = std::max(levels_[id], levels_[producerOf(input)]);
    ValueIds loopOperands;
    std::ranges::copy_if(inputs, std::back_inserter(loopOperands), [&](ValueId input) {
      return isLoop(producerOf(input)) && levels_[producerOf(input)] == levels_[id];
    });
    if (isLoop(id)) {
      const int64_t elements = elementCount(typicalSizes(domainOfLoop(graph_.node(id))));
      nests_[id] = {.units = elements, .elements = elements, .loops = 1};
    }
    const bool isStack = loopOperands.size() == inputs.size() && stacksColumns(graph_, graph_.node(id));
    if (isStack) nests_[id] = {.loops = 1};
    const bool joins = !loopOperands.empty() && (isLoop(id) || isStack) && joinProducers(id, loopOperands);
    // No loop reads a stack within its nest, so its readers see it a level higher.
    if (!loopOperands.empty() && (!joins || isStack)) ++levels_[id];
  }

  /// Merges the loop, or stack, with the nests that produce these operands: with all of them, or else with none, and
  /// returns false.
  bool joinProducers(NodeId loop, const ValueIds& loopOperands) {
    Nest merged = nests_.at(loop);
    std::set<NodeId> sources;
    for (const ValueId operand : loopOperands) {
      merged.merge({.units = unitsWritten(graph_.node(producerOf(operand)), beforeReshapes(graph_, operand))});
      if (isLoop(loop)) merged.merge({.units = unitsRead(graph_.node(loop), graph_.type(operand).shape.value())});
      if (const NodeId source = sets_.find(producerOf(operand)); sources.insert(source).second)
        merged.merge(nests_.at(source));
    }
    if (!merged.isProfitable()) return false;
    nests_[loop] = merged;
    for (ValueId operand : loopOperands) {
      sets_.unite(producerOf(operand), loop);
      for (; operand != beforeReshapes(graph_, operand); operand = graph_.producer(operand).inputs[0]) {
        sets_.unite(graph_.value(operand).producer, loop);
      }
    }
    return true;
  }

  const Graph& graph_;
  std::vector<bool> dependsOnInputs_;
  std::vector<size_t> levels_;
  UnionFind sets_;
  /// By the representative of each set.
  std::map<NodeId, Nest> nests_;
};

}  // namespace

ValueId beforeReshapes(const Graph& graph, ValueId value) {
  while (graph.producer(value).is(kReshape)) value = graph.producer(value).inputs[0];
  return value;
}

bool stacksColumns(const Graph& graph, const Node& node) {
  if (!node.is(kConcat)) return false;
  const size_t rank = graph.type(node.outputs[0]).shape->size();
  return normalizeAxis(node.attributes.get<int64_t>("axis"), rank) == rank - 1 &&
         std::ranges::all_of(node.inputs, [&](ValueId part) { return graph.type(part).shape->back() == 1; });
}

void nestLoops(Graph& graph) { outline(graph, NestFinder(graph).run(), kFusedLoop); }

}  // namespace dodiff
