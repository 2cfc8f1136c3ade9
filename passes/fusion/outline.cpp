#include "passes/fusion/outline.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "graph/copy.h"
#include "graph/evaluate.h"
#include "passes/rewrite/edit.h"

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

ValueIds inlined(const Graph& region, const ValueIds& arguments, Graph& target) {
  GraphCopier copier(region, target);
  copier.bind(region.inputs(), arguments);
  return copier.copyUpTo(region.outputs());
}

/// Copies a group into a region.
class GroupCopier {
 public:
  GroupCopier(const Graph& graph, const Group& group) : graph_(graph), group_(group) {}

  ValueIds operands() const {
    ValueIds operands;
    std::unordered_set<ValueId> seen;
    for (const NodeId member : group_) {
      const ValueIds& inputs = graph_.node(member).inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        const bool isOperand = comesFromOutside(member, i) && !isCopied(member, i);
        if (isOperand && seen.insert(inputs[i]).second) operands.push_back(inputs[i]);
      }
    }
    return operands;
  }

  /// One constant may be both an operand and a copy: the data of one member, and the axes of another.
  std::shared_ptr<Graph> body(const ValueIds& operands, const ValueIds& results, const OpDef& op) const {
    const auto body = std::make_shared<Graph>();
    GraphCopier values(graph_, *body);
    // A value may have become known too late to be folded. Its copy is a leaf all the same.
    std::map<ValueId, ValueId> constants;
    const auto constantFor = [&](ValueId value) {
      if (!constants.contains(value)) constants[value] = body->addKnown(graph_.value(value));
      return constants[value];
    };
    for (const ValueId operand : operands) values.bindPlaceholder(operand, graph_.type(operand));
    for (const NodeId member : group_) {
      const Node& node = graph_.node(member);
      ValueIds inputs;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        inputs.push_back(isCopied(member, i) ? constantFor(node.inputs[i]) : values({&node.inputs[i], 1})[0]);
      }
      const bool isInlined = &op == &kFusedEpilogue && !node.regions.empty();
      values.bind(node.outputs, isInlined ? inlined(*node.regions[0], inputs, *body)
                                          : ValueIds(body->addCopyOfSameTypes(graph_, node, inputs).outputs));
    }
    body->setOutputs(values(results));
    return body;
  }

 private:
  bool comesFromOutside(NodeId member, size_t input) const {
    return !std::ranges::binary_search(group_, graph_.value(graph_.node(member).inputs[input]).producer);
  }

  /// Whether the region gets a constant of its own for that operand.
  bool isCopied(NodeId member, size_t input) const {
    const Node& node = graph_.node(member);
    const Value& operand = graph_.value(node.inputs[input]);
    const bool isScalar = operand.constant && operand.constant->size() == 1;
    return (isScalar || (node.op->role(input) == Role::shape && operand.isKnownWhenBound())) &&
           comesFromOutside(member, input);
  }

  const Graph& graph_;
  const Group& group_;
};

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

  void addNodeFor(const Group& group) {
    ValueIds results;
    for (const NodeId member : group) {
      std::ranges::copy_if(graph_.node(member).outputs, std::back_inserter(results),
                           [&](ValueId output) { return escapes_[output]; });
    }
    const ScopedValue origin(graph_.origin, graph_.originOf(graph_.node(group.back())));
    const Outlined copy = outlinedCopy(graph_, group, results, op_);
    const Node& fused = graph_.add(op_, copy.operands, {}, {copy.body});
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
const OpDef kFusedScatter = fusedOp("fused_scatter");

Outlined outlinedCopy(const Graph& graph, const Group& group, const ValueIds& results, const OpDef& op) {
  const GroupCopier copier(graph, group);
  const ValueIds operands = copier.operands();
  return {operands, copier.body(operands, results, op)};
}

void outline(Graph& graph, const std::vector<Group>& groups, const OpDef& op) {
  if (!groups.empty()) Outliner(graph, groups, op).run();
}

}  // namespace dodiff
