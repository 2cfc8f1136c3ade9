#include "passes/specialize/specialize.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <dodiff/logic.h>

#include "graph/bound.h"
#include "graph/build.h"
#include "graph/copy.h"
#include "graph/evaluate.h"
#include "graph/support/fail.h"
#include "graph/tensor/dispatch.h"
#include "ops/control_flow/ops.h"
#include "passes/rewrite/rewrite.h"
#include "passes/specialize/means_as_sums.h"
#include "passes/specialize/quantized_products.h"
#include "passes/specialize/quantized_weights.h"
#include "passes/specialize/scans.h"
#include "passes/specialize/size_values.h"

namespace dodiff {
namespace {

Graph withInputs(const Graph& graph, std::span<const Value> inputs) {
  Graph bound;
  GraphCopier copier(graph, bound);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Value input = inputs[i];
    if (const Guards* guards = Guards::current()) simplifySizes(input, *guards);
    // Of two bindings the first counts. So readers get the contents, and the unused placeholder keeps the signature.
    if (input.isKnownWhenBound()) copier.bind(graph.inputs()[i], bound.addKnown(input));
    copier.bindPlaceholder(graph.inputs()[i], input.type);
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

/// Inlines a branch whose condition is known, so that the passes which do not look into regions see its nodes.
Variables takeKnownBranch(const Site& site) {
  if (!site.is(kIf)) return {};
  if (knownValue(site.arg()) != nullptr) return site.op().decompose(site);
  return Guards::current() != nullptr ? fixControlOperand(site) : Variables{};
}

/// Whether all operands have bindable types and all that decide shapes are known, as `decompose` expects.
bool isSized(const Site& site) {
  const std::vector<Role> roles = rolesOf(site.node());
  for (size_t i = 0; i < roles.size(); ++i) {
    const Value& operand = site.graph().value(site.node().inputs[i]);
    if (!operand.type.isBindable() || (roles[i] == Role::shape && !operand.isKnownWhenBound())) return false;
  }
  return true;
}

void checkBindable(const Graph& graph) {
  for (ValueId id = 0; id < graph.valueCount(); ++id) {
    if (graph.type(id).isBindable()) continue;
    fail("{}: the sizes of {} are not known until the graph is run", graph.describe(graph.producer(id)),
         graph.type(id));
  }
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

Graph specialize(const Graph& graph, std::span<const Value> inputs, const NodeTest& hasKernel) {
  std::vector<bool> decides;
  const Rule foldShapes = [&](const Site& site) {
    const bool isNeeded = std::ranges::any_of(site.node().outputs, [&](ValueId output) { return decides[output]; });
    return isNeeded ? foldByEvaluation(site) : Variables{};
  };
  const Rule decompose = [&](const Site& site) {
    const bool applies = site.op().decompose && isSized(site) && !hasKernel(site.graph(), site.node());
    return applies ? site.op().decompose(site) : Variables{};
  };
  const Rule specializeScans = [&](const Site& site) {
    return site.is(kScan) && isSized(site) ? specializeScan(site, hasKernel) : Variables{};
  };
  const Rule foldSizes = [&](const Site& site) { return foldSizeArithmetic(site, decides); };
  const Guards* guards = Guards::current();
  std::vector<Rule> rules = {foldConstants, foldShapes, upcastHalves, decompose, specializeScans};
  if (guards != nullptr) {
    rules = {foldConstants,     foldSizeElements, foldShapes,      upcastHalves,
             fixControlOperand, decompose,        specializeScans, foldSizes};
  }

  Graph result = withInputs(graph, inputs);
  if (std::ranges::any_of(result.nodes(), [](const Node& node) { return node.is(kIf); }))
    rewriteToFixpoint(result, std::array<Rule, 1>{takeKnownBranch});
  rewriteMeansAsSums(result);
  multiplyAsIntegers(result, hasKernel);
  dequantizeLate(result);
  size_t replacements = 0;
  const auto hasNewReplacements = [&] { return guards != nullptr && guards->replacementCount() > replacements; };
  do {
    if (hasNewReplacements()) {
      replacements = guards->replacementCount();
      result.substitute([&](Value& value) { simplifySizes(value, *guards); });
    }
    decides = decidesShapes(result);
  } while (rewrite(result, rules) || hasNewReplacements());
  checkBindable(result);
  mergeScans(result);
  pruneScans(result, hasKernel);
  return result;
}

}  // namespace dodiff
