#include "passes/specialize/specialize.h"

#include <algorithm>
#include <ranges>

#include <dodiff/logic.h>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/evaluate.h"
#include "graph/tensor/dispatch.h"
#include "ops/control_flow/ops.h"
#include "passes/rewrite/rewrite.h"
#include "passes/specialize/means_as_sums.h"
#include "passes/specialize/scans.h"

namespace dodiff {
namespace {

Graph withInputs(const Graph& graph, std::span<const InputFacts> inputs) {
  Graph bound;
  GraphCopier copier(graph, bound);
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Of two bindings the first counts. So readers get the constant, and the unused placeholder keeps the signature.
    if (const std::optional<Tensor>& value = inputs[i].value) copier.bind(graph.inputs()[i], bound.addConstant(*value));
    copier.bindPlaceholder(graph.inputs()[i], inputs[i].type);
  }
  bound.setOutputs(copier.copyUpTo(graph.outputs()));
  return bound;
}

/// Constant folding by the evaluator, for values of any size.
Variables foldByEvaluation(const Site& site) {
  if (site.node().isLeaf() || !std::ranges::all_of(site.args(), knownValue)) return {};
  std::vector<Tensor> operands;
  for (const SDVariable& operand : site.args()) operands.push_back(*knownValue(operand));
  Variables constants;
  for (const Tensor& value : evaluateNode(site.graph(), site.node(), operands, evaluateRegion)) {
    constants.push_back(site.constant(value));
  }
  return constants;
}

/// f(x) -> cast(f(cast(x, f32))) for f16 and bf16.
Variables upcastHalves(const Site& site) {
  if (site.node().isLeaf() || !computesHalvesInF32(site.op())) return {};
  const auto holdsHalves = [](const SDVariable& variable) { return isHalf(variable.dataType()); };
  if (std::ranges::none_of(site.args(), holdsHalves)) return {};
  Variables operands;
  for (const SDVariable& operand : site.args()) {
    operands.push_back(holdsHalves(operand) ? castTo(operand, DType::f32) : operand);
  }
  Variables results = site.rebuild(operands);
  for (size_t i = 0; i < results.size(); ++i) results[i] = castTo(results[i], site.result(i).type.dtype);
  return results;
}

/// Whether all operands have static shapes and all shape operands are constants, as `decompose` expects.
bool hasStaticShapes(const Graph& graph, const Node& node) {
  const std::vector<Role> roles = rolesOf(node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& operand = graph.value(node.inputs[i]);
    if (!operand.type.isConcrete() || (roles[i] == Role::shape && !operand.constant)) return false;
  }
  return true;
}

/// The join of two roles, in the order sizesOnly < data < shape.
Role stronger(Role a, Role b) { return a == Role::shape || b == Role::sizesOnly ? a : b; }

/// A backward dataflow analysis. For each value, the strongest role in which it reaches the outputs: only its sizes are
/// read, its elements are, or a shape depends on its elements.
std::vector<Role> rolesOfValues(const Graph& graph) {
  std::vector<Role> uses(graph.valueCount(), Role::sizesOnly);
  for (const ValueId output : graph.outputs()) uses[output] = Role::data;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    Role ofResults = Role::sizesOnly;
    for (const ValueId output : node.outputs) ofResults = stronger(ofResults, uses[output]);
    for (size_t i = 0; const Role role : rolesOf(node)) {
      Role& use = uses[node.inputs[i++]];
      use = stronger(use, role == Role::shape || role == Role::sizesOnly ? role : ofResults);
    }
  }
  return uses;
}

}  // namespace

std::vector<Role> rolesOf(const Node& node) {
  std::vector<Role> roles(node.inputs.size());
  for (size_t i = 0; i < roles.size(); ++i) roles[i] = node.op->role(i);
  if (!node.op->traits.controlFlow) return roles;
  const std::span<Role> passed = std::span(roles).last(node.regions[0]->inputs().size());
  // A node that is inlined reads only what its regions read. One that stays in the plan is passed all its operands.
  if (node.op->decompose) std::ranges::fill(passed, Role::sizesOnly);
  for (const Region& region : node.regions) {
    const std::vector<Role> uses = rolesOfValues(*region);
    for (size_t i = 0; i < passed.size(); ++i) passed[i] = stronger(passed[i], uses[region->inputs()[i]]);
  }
  return roles;
}

std::vector<bool> decidesShapes(const Graph& graph) {
  std::vector<bool> decides;
  for (const Role use : rolesOfValues(graph)) decides.push_back(use == Role::shape);
  return decides;
}

Graph specialize(const Graph& graph, std::span<const InputFacts> inputs, const NodeTest& hasKernel) {
  std::vector<bool> decides;
  const Rule foldShapes = [&](const Site& site) {
    const bool isNeeded = std::ranges::any_of(site.node().outputs, [&](ValueId output) { return decides[output]; });
    return isNeeded ? foldByEvaluation(site) : Variables{};
  };
  const Rule decompose = [&](const Site& site) {
    const bool applies =
        site.op().decompose && hasStaticShapes(site.graph(), site.node()) && !hasKernel(site.graph(), site.node());
    return applies ? site.op().decompose(site) : Variables{};
  };
  const Rule specializeScans = [&](const Site& site) {
    return site.is(kScan) && hasStaticShapes(site.graph(), site.node()) ? specializeScan(site, hasKernel) : Variables{};
  };
  const std::array<Rule, 5> rules = {foldConstants, foldShapes, upcastHalves, decompose, specializeScans};

  Graph result = withInputs(graph, inputs);
  rewriteMeansAsSums(result);
  do {
    decides = decidesShapes(result);
  } while (rewrite(result, rules));
  mergeScans(result);
  pruneScans(result, hasKernel);
  return result;
}

}  // namespace dodiff
