#include "passes/outline.h"

#include <algorithm>
#include <unordered_set>

#include "graph/copy.h"
#include "graph/evaluate.h"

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

/// Rebuilds a graph in which each group counts as one node. The order stays, as far as the groups allow.
class Outliner {
 public:
  Outliner(const Graph& graph, const std::vector<Group>& groups, const OpDef& op)
      : graph_(graph), op_(op), groupOf_(graph.nodes().size()), done_(graph.nodes().size()), copier_(graph, target_) {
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

  Graph run() {
    for (NodeId id = 0; id < groupOf_.size(); ++id) {
      if (leader(id) == id) emitAfterOperands(id);
    }
    target_.setOutputs(copier_(graph_.outputs()));
    return extract(target_, target_.inputs(), target_.outputs());
  }

 private:
  /// The node that stands for its group: the last.
  NodeId leader(NodeId id) const { return groupOf_[id] != nullptr ? groupOf_[id]->back() : id; }

  bool staysInside(const Node& reader, size_t input) const {
    const std::optional<Tensor>& constant = graph_.value(reader.inputs[input]).constant;
    return constant && (constant->size() == 1 || reader.op->role(input) == Role::shape);
  }

  ValueIds operandsOf(NodeId id) const {
    if (groupOf_[id] == nullptr) return graph_.node(id).inputs;
    ValueIds operands;
    std::unordered_set<ValueId> seen;
    for (const NodeId member : *groupOf_[id]) {
      const Node& node = graph_.node(member);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId input = node.inputs[i];
        const bool isOuter = leader(graph_.value(input).producer) != id && !staysInside(node, i);
        if (isOuter && seen.insert(input).second) operands.push_back(input);
      }
    }
    return operands;
  }

  void emitAfterOperands(NodeId root) {
    std::vector<NodeId> pending = {root};
    while (!pending.empty()) {
      const NodeId id = pending.back();
      const size_t height = pending.size();
      const ValueIds operands = done_[id] ? ValueIds{} : operandsOf(id);
      for (const ValueId operand : operands) {
        if (const NodeId first = leader(graph_.value(operand).producer); !done_[first]) pending.push_back(first);
      }
      if (pending.size() > height) continue;
      pending.pop_back();
      if (done_[id]) continue;
      done_[id] = true;
      if (groupOf_[id] != nullptr) {
        emitGroup(*groupOf_[id], operands);
      } else {
        copier_.copy(graph_.node(id));
      }
    }
  }

  void emitGroup(const Group& group, const ValueIds& operands) {
    ValueIds results;
    for (const NodeId member : group) {
      std::ranges::copy_if(graph_.node(member).outputs, std::back_inserter(results),
                           [&](ValueId output) { return escapes_[output]; });
    }
    const ScopedValue origin(target_.origin, graph_.originOf(graph_.node(group.back())));
    const Node& fused =
        target_.add(op_, copier_(operands), {}, {std::make_shared<Graph>(extract(graph_, operands, results))});
    copier_.bind(results, fused.outputs);
    for (size_t i = 0; i < results.size(); ++i) target_.names().choose(fused.outputs[i], graph_.name(results[i]));
  }

  const Graph& graph_;
  const OpDef& op_;
  std::vector<const Group*> groupOf_;
  std::vector<bool> escapes_;
  std::vector<bool> done_;
  Graph target_;
  GraphCopier copier_;
};

}  // namespace

const OpDef kFusedLoop = fusedOp("fused_loop");
const OpDef kFusedEpilogue = fusedOp("fused_epilogue");

void outline(Graph& graph, const std::vector<Group>& groups, const OpDef& op) {
  if (!groups.empty()) graph = Outliner(graph, groups, op).run();
}

}  // namespace dodiff
