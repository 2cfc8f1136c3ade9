#include "passes/fusion/nest_loops.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/disjoint_sets.h"
#include "passes/fusion/loop_domain.h"
#include "passes/fusion/outline.h"

// A nest cuts the elements of each of its loops into the same number of equal *units*, in row-major order. One unit of
// a loop needs only the same unit of those before it.
//
// A node's *depth* counts how often its longest path from the leaves comes out of a nest. So a path between two loops
// of one depth stays within one nest, and the nests make no cycle.

namespace dodiff {
namespace {

/// Beyond these, what the loops pass on would leave the cache anyway.
constexpr int64_t kMaxUnitElements = 1 << 18;
constexpr int64_t kMaxNestedLoops = 32;

struct Nest {
  void absorb(const Nest& other) {
    units = std::gcd(units, other.units);
    elements = std::max(elements, other.elements);
    loops += other.loops;
  }
  bool isWorthwhile() const { return units > 1 && elements / units <= kMaxUnitElements && loops <= kMaxNestedLoops; }

  /// The most that it can be cut into. Any divisor will do as well.
  int64_t units = 0;
  /// Those of its largest loop.
  int64_t elements = 0;
  int64_t loops = 0;
};

Sizes domainOfLoop(const Node& loop) {
  const Graph& body = *loop.regions[0];
  return domainOf(body, body.producer(body.outputs()[0]));
}

/// The most units that a result of the loop can be cut into: up to the first axis that it reduces.
int64_t unitsWritten(const Node& loop, ValueId result) {
  const Graph& body = *loop.regions[0];
  const Node& last = body.producer(body.outputs()[std::ranges::find(loop.outputs, result) - loop.outputs.begin()]);
  const Sizes domain = domainOf(body, last);
  const std::vector<bool> reduced = reducedAxes(body, last);
  int64_t units = 1;
  for (size_t axis = 0; axis < domain.size() && (!reduced[axis] || domain[axis] == 1); ++axis) units *= domain[axis];
  return units;
}

/// The same for an operand: up to the first axis along which it is broadcast.
int64_t unitsRead(const Node& loop, Sizes operand) {
  const Sizes domain = domainOfLoop(loop);
  operand.insert(operand.begin(), domain.size() - operand.size(), 1);
  return elementCount(std::span(domain.begin(), std::ranges::mismatch(domain, operand).in1));
}

class NestFinder {
 public:
  explicit NestFinder(const Graph& graph)
      : graph_(graph), varies_(dependsOnInputs(graph)), depths_(varies_.size()), sets_(varies_.size()) {}

  std::vector<Group> run() {
    for (NodeId id = 0; id < depths_.size(); ++id) place(id);
    std::map<NodeId, Group> members;
    for (NodeId id = 0; id < depths_.size(); ++id) {
      const auto nest = nests_.find(sets_.find(id));
      if (nest != nests_.end() && nest->second.loops > 1) members[nest->first].push_back(id);
    }
    std::vector<Group> groups;
    for (auto& [leader, group] : members) groups.push_back(std::move(group));
    return groups;
  }

 private:
  /// Work on weights alone stays apart, because a plan does it only once.
  bool isLoop(NodeId id) const { return graph_.node(id).is(kFusedLoop) && varies_[id]; }

  NodeId sourceOf(ValueId value) const { return graph_.value(beforeReshapes(graph_, value)).producer; }

  void place(NodeId id) {
    const ValueIds& inputs = graph_.node(id).inputs;
    for (const ValueId input : inputs) depths_[id] = std::max(depths_[id], depths_[sourceOf(input)]);
    ValueIds links;
    std::ranges::copy_if(inputs, std::back_inserter(links), [&](ValueId input) {
      return isLoop(sourceOf(input)) && depths_[sourceOf(input)] == depths_[id];
    });
    if (isLoop(id)) {
      const int64_t elements = elementCount(domainOfLoop(graph_.node(id)));
      nests_[id] = {.units = elements, .elements = elements, .loops = 1};
    }
    if (!links.empty() && !(isLoop(id) && joinSources(id, links))) ++depths_[id];
  }

  /// Joins the loop with the nests of all of these operands, or of none.
  bool joinSources(NodeId loop, const ValueIds& links) {
    Nest joint = nests_.at(loop);
    std::set<NodeId> sources;
    for (const ValueId link : links) {
      joint.absorb({.units = unitsWritten(graph_.node(sourceOf(link)), beforeReshapes(graph_, link))});
      joint.absorb({.units = unitsRead(graph_.node(loop), graph_.type(link).sizes())});
      if (const NodeId source = sets_.find(sourceOf(link)); sources.insert(source).second)
        joint.absorb(nests_.at(source));
    }
    if (!joint.isWorthwhile()) return false;
    nests_[loop] = joint;
    for (ValueId link : links) {
      sets_.join(sourceOf(link), loop);
      for (; link != beforeReshapes(graph_, link); link = graph_.producer(link).inputs[0]) {
        sets_.join(graph_.value(link).producer, loop);
      }
    }
    return true;
  }

  const Graph& graph_;
  std::vector<bool> varies_;
  std::vector<size_t> depths_;
  DisjointSets sets_;
  /// By the loop that stands for each set.
  std::map<NodeId, Nest> nests_;
};

}  // namespace

ValueId beforeReshapes(const Graph& graph, ValueId value) {
  while (graph.producer(value).is(kReshape)) value = graph.producer(value).inputs[0];
  return value;
}

void nestLoops(Graph& graph) { outline(graph, NestFinder(graph).run(), kFusedLoop); }

}  // namespace dodiff
