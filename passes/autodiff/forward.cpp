#include "passes/autodiff/forward.h"

#include <algorithm>
#include <unordered_map>

#include "graph/assumed_sizes.h"
#include "graph/copy.h"
#include "graph/gradient_flow.h"
#include "graph/open_sizes.h"
#include "graph/support/lists.h"
#include "graph/transaction.h"
#include "graph/walk.h"
#include "ops/control_flow/ops.h"
#include "ops/formats/common/custom_ops.h"
#include "ops/math/mul_no_nan.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/transform_rules.h"
#include "passes/autodiff/differentiate.h"
#include "passes/autodiff/linearity.h"

namespace dodiff {
namespace {

/// What the sweeps of one call, through all regions, have found.
struct Findings {
  MissingRules missing;
  bool matchReverseMode = true;
};

Variables forwardSweep(const Variables& results, const Variables& wrt, const Variables& tangents, Findings& findings);

SDVariable sumOf(const SDVariable& a, const SDVariable& b) { return a && b ? a + b : a ? a : b; }

/// The partial derivatives of an elementwise op or a reduction, which `doDiff` gives for a gradient of ones.
Variables slopesOf(const ForwardContext& c, const SDVariable& ones) {
  const GradContext::Pass pass{.needs = [&](const Node&, size_t input) { return static_cast<bool>(c.tangent(input)); },
                               .pullBack = pullBack};
  return c.node().op->doDiff({c.node(), c.args(), {c.out()}, {ones}, pass});
}

Variables elementwiseForward(const ForwardContext& c) {
  const SDVariable one = scalarLike(c.out(), 1);
  SDVariable total;
  for (size_t i = 0; const SDVariable& slope : slopesOf(c, one)) {
    const SDVariable& tangent = c.tangent(i++);
    if (!tangent || !slope) continue;
    const bool isOne = Graph::of(one).idOf(slope) == Graph::of(one).idOf(one);
    total = sumOf(total, isOne ? tangent : mulNoNan(tangent, slope));
  }
  const bool isWhole = !total || (total.hasRank() && typeOf(total) == typeOf(c.out()) &&
                                  !mayBroadcastAtOtherSizes(Graph::of(total), c.node()));
  return {isWhole ? total : broadcastTo(total, shape(c.out()))};
}

Variables reductionForward(const ForwardContext& c) {
  const SDVariable terms = mulNoNan(c.tangent(), slopesOf(c, onesLike(c.out()))[0]);
  return {sum(terms, axesOf(c), c.attr<bool>("keepDims") ? KeepDims::yes : KeepDims::no)};
}

std::function<Variables(const ForwardContext&)> ruleOf(const OpDef& op) {
  if (op.forward) return op.forward;
  if (!op.doDiff) return {};
  if (op.traits.movesData) return linearForward;
  if (op.traits.elementwise) return elementwiseForward;
  return op.traits.reduction ? reductionForward : nullptr;
}

bool isUsersRule(const Node& node) { return node.is(kCustomGradient) || findCustomOp(node.op->name) != nullptr; }

/// One forward sweep, which gives a tangent to each *active* float: one that depends on `wrt` and reaches a result. It
/// may leave dead nodes behind.
class ForwardPass {
 public:
  ForwardPass(Graph& graph, ValueSet active, Findings& findings)
      : graph_(graph), active_(std::move(active)), findings_(findings) {}

  void add(ValueId value, const SDVariable& tangent) { tangents_[value] = sumOf(tangents_[value], tangent); }

  void run() {
    std::vector<NodeId> nodes;
    for (const ValueId value : active_) {
      if (!isQuantized(value)) nodes.push_back(graph_.value(value).producer);
    }
    std::ranges::sort(nodes);
    nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
    for (const NodeId id : nodes) visit(graph_.node(id));
  }

  /// Empty if the value does not move.
  SDVariable tangentOf(ValueId value) { return tangents_[value]; }

 private:
  bool isQuantized(ValueId value) const { return active_.contains(value) && isInteger(graph_.type(value).dtype); }
  bool needs(const Node& node, size_t result) const {
    return active_.contains(node.outputs[result]) && !isQuantized(node.outputs[result]);
  }

  void visit(const Node& node) {
    Variables tangents(node.inputs.size());
    bool readsQuantized = false;
    for (size_t i = 0; i < tangents.size(); ++i) {
      if (!carriesGradient(node, i)) continue;
      tangents[i] = tangents_[node.inputs[i]];
      readsQuantized = readsQuantized || isQuantized(node.inputs[i]);
    }
    if (!readsQuantized && std::ranges::none_of(tangents, &SDVariable::operator bool)) return;
    const auto origin = attributeToGradientOf(graph_, node);
    const Variables found = withContext([&] { return "cannot differentiate " + graph_.describe(node); },
                                        [&] { return resultTangents(node, readsQuantized ? Variables{} : tangents); });
    for (size_t i = 0; i < found.size(); ++i) {
      if (needs(node, i)) add(node.outputs[i], found[i]);
    }
  }

  /// Without `tangents`, no rule applies.
  Variables resultTangents(const Node& node, const Variables& tangents) {
    Variables found = tangents.empty() ? Variables{} : byRule(node, tangents);
    if (!found.empty()) return found;
    if (node.op->doDiff) return byTransposition(node);
    // The results serve as dummy tangents, so that the sweep finds all other such ops.
    findings_.missing[node.op->name] = graph_.describe(node);
    return graph_.handles(node.outputs);
  }

  Variables byRule(const Node& node, const Variables& tangents) {
    const auto rule = ruleOf(*node.op);
    if (!rule) return {};
    const Formula formula = [&](const Variables& given) {
      const size_t firstTangent = node.inputs.size() + node.outputs.size();
      return rule({node, partOf(given, 0, node.inputs.size()), partOf(given, node.inputs.size(), firstTangent),
                   partOf(given, firstTangent), pass_});
    };
    const Variables all = joined(graph_.handles(node.inputs), graph_.handles(node.outputs), tangents);
    // As for gradients, halves are upcast around a rule that brings in none itself.
    return node.regions.empty() && !isUsersRule(node) ? allRoundedOnce(all, formula) : formula(all);
  }

  /// A VJP is linear in its cotangent, and its transpose, at any cotangent, is the JVP. Integers have no tangents, so
  /// the nodes that lead from floats through quantized values to this one are transposed together.
  Variables byTransposition(const Node& node) {
    ValueIds results;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (needs(node, i)) results.push_back(node.outputs[i]);
    }
    GraphCopier copier(graph_, graph_);
    Variables moving;
    Variables directions;
    for (const ValueId value : reachedInputs(graph_, node.inputs, [&](ValueId id) { return !isQuantized(id); })) {
      // Operands may depend on each other, which the sweep has seen to.
      if (tangents_[value]) {
        moving.push_back(identity(graph_.handle(value)));
        directions.push_back(tangents_[value]);
      }
      copier.bind(value, tangents_[value] ? graph_.idOf(moving.back()) : value);
    }
    const Variables copies = graph_.handles(copier.copyUpTo(results));
    const Variables cotangents = mapped(copies, zerosLike);
    const Variables gradients = pullBack(copies, cotangents, moving);
    const Variables found = pullBack(gradients, directions, cotangents);
    if (isUsersRule(node) && !isLinear(gradients, cotangents, found)) findings_.matchReverseMode = false;
    Variables tangents(node.outputs.size());
    for (size_t i = 0, next = 0; i < tangents.size(); ++i) {
      if (needs(node, i)) tangents[i] = found[next++];
    }
    return tangents;
  }

  Graph& graph_;
  ValueSet active_;
  Findings& findings_;
  std::unordered_map<ValueId, SDVariable> tangents_;
  ForwardContext::Pass pass_{.needs = std::bind_front(&ForwardPass::needs, this),
                             .pushForward = [this](const auto&... lists) { return forwardSweep(lists..., findings_); }};
};

/// Implements `ForwardContext::pushForward`.
Variables forwardSweep(const Variables& results, const Variables& wrt, const Variables& tangents, Findings& findings) {
  if (results.empty()) return {};
  Graph& graph = Graph::of(results[0]);
  std::optional<OpenSizes> open;
  if (hasAssumedSizes(graph)) open.emplace();
  const ValueIds roots = graph.idsOf(results);
  const ValueIds sources = graph.idsOf(wrt);
  ForwardPass pass(graph, reachedValues(graph, roots, activeValues(graph, sources, roots)), findings);
  for (size_t i = 0; i < sources.size(); ++i) pass.add(sources[i], tangents[i]);
  pass.run();
  return mapped(roots, [&](ValueId root) { return pass.tangentOf(root); });
}

}  // namespace

Tangents pushForward(const Variables& results, const Variables& wrt, const Variables& tangents) {
  checkDifferentiable(results, wrt);
  if (results.empty()) return {};
  Graph& graph = Graph::of(results[0]);
  Transaction transaction(graph);
  Findings findings;
  const Variables found = forwardSweep(results, wrt, tangents, findings);
  checkNoneMissing(findings.missing, results[0]);
  return {transaction.commit(ownValues(found, results)), findings.matchReverseMode};
}

}  // namespace dodiff
