#include "passes/differentiate.h"

#include <algorithm>
#include <map>
#include <ranges>

#include <fmt/ranges.h>

#include <dodiff/grad.h>
#include <dodiff/shape.h>

#include "graph/copy.h"
#include "graph/fail.h"
#include "passes/masked_gradient.h"

namespace dodiff {
namespace {

bool carriesGradient(const Node& node, size_t input) {
  return !node.op->traits.zeroGradient && node.op->role(input) == Role::data;
}

/// One walk back from a loss. It adds every operand's gradient to the graph, whether that is needed or not.
class BackwardPass {
 public:
  BackwardPass(Graph& graph, ValueId loss, std::span<const ValueId> wrt)
      : graph_(graph), active_(graph.valueCount()), gradients_(graph.valueCount()) {
    markActive(wrt);
    const std::vector<const Node*> path = nodesBackFrom(loss);
    checkRules(path, loss);
    enter(graph.producer(loss));
    gradients_[loss].value = onesLike(graph.handle(loss));
    for (const Node* node : path) visit(*node);
  }

  ValueId gradientOf(ValueId value) {
    enter(graph_.producer(value));
    return graph_.idOf(gradients_[value] ? gradients_[value].applied() : zerosLike(graph_.handle(value)));
  }

 private:
  bool isActiveOperand(const Node& node, size_t input) const {
    return carriesGradient(node, input) && active_[node.inputs[input]];
  }

  /// A value is active if it changes smoothly with one of `wrt`.
  void markActive(std::span<const ValueId> wrt) {
    for (const ValueId value : wrt) active_[value] = true;
    for (const Node& node : graph_.nodes()) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!isActiveOperand(node, i)) continue;
        for (const ValueId output : node.outputs) active_[output] = isFloat(graph_.type(output).dtype);
      }
    }
  }

  /// The nodes that a gradient passes through, last first.
  std::vector<const Node*> nodesBackFrom(ValueId loss) const {
    std::vector<bool> reached(graph_.nodes().size());
    reached[graph_.value(loss).producer] = true;
    std::vector<const Node*> path;
    for (auto id = static_cast<NodeId>(reached.size()); id-- > 0;) {
      const Node& node = graph_.node(id);
      for (size_t i = 0; reached[id] && i < node.inputs.size(); ++i) {
        if (!isActiveOperand(node, i)) continue;
        reached[graph_.value(node.inputs[i]).producer] = true;
        if (path.empty() || path.back() != &node) path.push_back(&node);
      }
    }
    return path;
  }

  void checkRules(const std::vector<const Node*>& path, ValueId loss) const {
    std::map<std::string, std::string> examples;
    for (const Node* node : path) {
      if (!node->op->doDiff) examples[node->op->name] = graph_.describe(*node);
    }
    if (examples.empty()) return;
    fail("cannot differentiate {:?}: there is no gradient rule for {}", graph_.name(loss),
         fmt::join(examples | std::views::values, ", "));
  }

  /// New nodes from here on belong to the gradient of `node`.
  void enter(const Node& node) { graph_.origin = {graph_.originOf(node).source, true}; }

  void visit(const Node& node) {
    std::vector<MaskedGradient> incoming;
    for (const ValueId output : node.outputs) incoming.push_back(gradients_[output]);
    if (std::ranges::none_of(incoming, &MaskedGradient::operator bool)) return;
    enter(node);
    const Variables operands = graph_.handles(node.inputs);
    const std::vector<MaskedGradient> outgoing =
        withContext([&] { return "cannot differentiate " + graph_.describe(node); },
                    [&] { return backpropagate(node, operands, graph_.handles(node.outputs), incoming); });
    for (size_t i = 0; i < outgoing.size(); ++i) {
      if (!outgoing[i] || !isActiveOperand(node, i)) continue;
      MaskedGradient& total = gradients_[node.inputs[i]];
      total = total + outgoing[i].summedTo(operands[i]);
    }
  }

  Graph& graph_;
  std::vector<bool> active_;
  std::vector<MaskedGradient> gradients_;
};

void checkFloat(const Graph& graph, ValueId value, std::string_view preposition) {
  if (isFloat(graph.type(value).dtype)) return;
  fail("there is no gradient {} {:?}, which is {}: it must be floating-point", preposition, graph.name(value),
       graph.type(value));
}

}  // namespace

ValueIds differentiate(Graph& graph, ValueId loss, std::span<const ValueId> wrt) {
  checkFloat(graph, loss, "of");
  for (const ValueId value : wrt) checkFloat(graph, value, "with respect to");

  // The pass works on a copy, in which the values have the same ids. Only what the gradients need is copied back.
  Graph scratch = graph;
  BackwardPass pass(scratch, loss, wrt);
  ValueIds results;
  // The identity makes each gradient a value of its own, which the caller may name.
  for (const ValueId value : wrt) results.push_back(scratch.idOf(identity(scratch.handle(pass.gradientOf(value)))));

  GraphCopier copier(scratch, graph);
  for (ValueId value = 0; value < graph.valueCount(); ++value) copier.bind(value, value);
  return copier.copyUpTo(results);
}

SDVariable grad(const SDVariable& loss, const SDVariable& x) { return gradients(loss, {x})[0]; }

std::vector<SDVariable> gradients(const SDVariable& loss, const VariableList& variables) {
  Graph& graph = Graph::of(loss);
  return graph.handles(differentiate(graph, graph.idOf(loss), graph.resolve(variables)));
}

}  // namespace dodiff
