#include "passes/simplify/specialize.h"

#include <algorithm>
#include <ranges>

#include <dodiff/logic.h>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/evaluate.h"
#include "graph/tensor/dispatch.h"
#include "ops/control_flow/ops.h"
#include "passes/rewrite/rewrite.h"
#include "passes/simplify/plain_means.h"
#include "passes/simplify/scans.h"

namespace dodiff {
namespace {

Graph withInputs(const Graph& graph, std::span<const InputFacts> inputs) {
  Graph bound;
  GraphCopier copier(graph, bound);
  for (size_t i = 0; i < inputs.size(); ++i) {
    // The first binding counts, so the placeholder of a known value only holds its place.
    if (const std::optional<Tensor>& value = inputs[i].value) copier.bind(graph.inputs()[i], bound.addConstant(*value));
    copier.bindPlaceholder(graph.inputs()[i], inputs[i].type);
  }
  bound.setOutputs(copier.copyUpTo(graph.outputs()));
  return bound;
}

Variables computeNow(const Site& site) {
  if (site.node().isLeaf() || !std::ranges::all_of(site.args(), knownValue)) return {};
  std::vector<Tensor> operands;
  for (const SDVariable& operand : site.args()) operands.push_back(*knownValue(operand));
  Variables constants;
  for (const Tensor& value : evaluateNode(site.graph(), site.node(), operands, evaluateRegion)) {
    constants.push_back(site.constant(value));
  }
  return constants;
}

Variables widenHalves(const Site& site) {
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

/// Whether the node's sizes are all known, as `decompose` expects.
bool isSettled(const Graph& graph, const Node& node) {
  const std::vector<Role> roles = rolesOf(node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& operand = graph.value(node.inputs[i]);
    if (!operand.type.isConcrete() || (roles[i] == Role::shape && !operand.constant)) return false;
  }
  return true;
}

/// Of two uses of a value, the one that needs to know more, or sooner.
Role stronger(Role a, Role b) { return a == Role::shape || b == Role::sizesOnly ? a : b; }

/// For each value, what the graph's outputs take from it: only its sizes, its elements, or sizes from its elements.
std::vector<Role> usesIn(const Graph& graph) {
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
  // A node that stays in the plan is given all its operands.
  if (node.op->decompose) std::ranges::fill(passed, Role::sizesOnly);
  for (const Region& region : node.regions) {
    const std::vector<Role> uses = usesIn(*region);
    for (size_t i = 0; i < passed.size(); ++i) passed[i] = stronger(passed[i], uses[region->inputs()[i]]);
  }
  return roles;
}

std::vector<bool> decidesShapes(const Graph& graph) {
  std::vector<bool> decides;
  for (const Role use : usesIn(graph)) decides.push_back(use == Role::shape);
  return decides;
}

Graph specialize(const Graph& graph, std::span<const InputFacts> inputs, const NodeTest& hasKernel) {
  std::vector<bool> decides;
  const Rule foldShapes = [&](const Site& site) {
    const bool isNeeded = std::ranges::any_of(site.node().outputs, [&](ValueId output) { return decides[output]; });
    return isNeeded ? computeNow(site) : Variables{};
  };
  const Rule decompose = [&](const Site& site) {
    const bool applies =
        site.op().decompose && isSettled(site.graph(), site.node()) && !hasKernel(site.graph(), site.node());
    return applies ? site.op().decompose(site) : Variables{};
  };
  const Rule enterScan = [&](const Site& site) {
    return site.is(kScan) && isSettled(site.graph(), site.node()) ? settleScan(site, hasKernel) : Variables{};
  };
  const std::array<Rule, 5> rules = {foldKnownResults, foldShapes, widenHalves, decompose, enterScan};

  Graph result = withInputs(graph, inputs);
  usePlainMeans(result);
  do {
    decides = decidesShapes(result);
  } while (rewrite(result, rules));
  mergeScans(result);
  narrowScans(result, hasKernel);
  return result;
}

}  // namespace dodiff
