#include "passes/outline.h"

#include <algorithm>
#include <unordered_set>

#include "graph/copy.h"
#include "graph/evaluate.h"
#include "passes/edit.h"

namespace dodiff {
namespace {

template <class Item>
std::vector<Item> ofResults(const InferContext& c, Item Type::* part) {
  std::vector<Item> items;
  for (const ValueId output : c.region(0)->outputs()) items.push_back(c.region(0)->type(output).*part);
  return items;
}

OpDef fusedOp(std::string name) {
  return {.name = std::move(name),
          .traits = {.variadic = true},
          .operands = {Role::data},
          .optionalOperands = 1,
          .regionCount = 1,
          .inferTypes = [](const InferContext& c) { return ofResults(c, &Type::dtype); },
          .inferShapes = [](const InferContext& c) { return ofResults(c, &Type::shape); },
          .eval =
              [](const EvalContext& c) {
                const std::vector<Tensor> results = evaluate(*c.region(0), c.inputs());
                for (size_t i = 0; i < results.size(); ++i)
                  std::ranges::copy(results[i].bytes(), c.output(i).mutableBytes().begin());
              }};
}

/// Adds a node for each group, in the place of its last member.
class Outliner {
 public:
  Outliner(Graph& graph, const std::vector<Group>& groups, const OpDef& op)
      : graph_(graph), op_(op), groupOf_(graph.nodes().size()), edit_(graph) {
    for (const Group& group : groups) {
      for (const NodeId member : group) groupOf_[member] = &group;
    }
    escapes_.resize(graph.valueCount());
    for (NodeId id = 0; id < groupOf_.size(); ++id) {
      for (const ValueId input : graph.node(id).inputs) {
        if (leader(graph.value(input).producer) != leader(id)) escapes_[input] = true;
      }
    }
    for (const ValueId output : graph.outputs()) escapes_[output] = true;
  }

  void run() {
    for (NodeId id = 0; id < groupOf_.size(); ++id) {
      if (groupOf_[id] != nullptr && leader(id) == id) addNodeFor(*groupOf_[id]);
    }
    edit_.finish();
  }

 private:
  /// The node that stands for its group: the last.
  NodeId leader(NodeId id) const { return groupOf_[id] != nullptr ? groupOf_[id]->back() : id; }

  bool staysInside(const Node& reader, size_t input) const {
    const std::optional<Tensor>& constant = graph_.value(reader.inputs[input]).constant;
    return constant && (constant->size() == 1 || reader.op->role(input) == Role::shape);
  }

  ValueIds operandsOf(const Group& group) const {
    ValueIds operands;
    std::unordered_set<ValueId> seen;
    for (const NodeId member : group) {
      const Node& node = graph_.node(member);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId input = node.inputs[i];
        const bool isOuter = leader(graph_.value(input).producer) != group.back() && !staysInside(node, i);
        if (isOuter && seen.insert(input).second) operands.push_back(input);
      }
    }
    return operands;
  }

  void addNodeFor(const Group& group) {
    const ValueIds operands = operandsOf(group);
    ValueIds results;
    for (const NodeId member : group) {
      std::ranges::copy_if(graph_.node(member).outputs, std::back_inserter(results),
                           [&](ValueId output) { return escapes_[output]; });
    }
    const ScopedValue origin(graph_.origin, graph_.originOf(graph_.node(group.back())));
    const Node& fused = graph_.add(op_, operands, {}, {std::make_shared<Graph>(extract(graph_, operands, results))});
    edit_.placeNewNodesBefore(group.back());
    for (size_t i = 0; i < results.size(); ++i) {
      graph_.names().choose(results[i], graph_.name(results[i]));
      edit_.replace(results[i], fused.outputs[i]);
    }
  }

  Graph& graph_;
  const OpDef& op_;
  std::vector<const Group*> groupOf_;
  std::vector<bool> escapes_;
  GraphEdit edit_;
};

}  // namespace

const OpDef kFusedLoop = fusedOp("fused_loop");
const OpDef kFusedEpilogue = fusedOp("fused_epilogue");

void outline(Graph& graph, const std::vector<Group>& groups, const OpDef& op) {
  if (!groups.empty()) Outliner(graph, groups, op).run();
}

}  // namespace dodiff
