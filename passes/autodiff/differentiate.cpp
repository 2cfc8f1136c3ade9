#include "passes/autodiff/differentiate.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include <fmt/ranges.h>

#include <dodiff/logic.h>
#include <dodiff/shape.h>

#include "graph/assumed_sizes.h"
#include "graph/build.h"
#include "graph/gradient_flow.h"
#include "graph/open_sizes.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/transaction.h"
#include "ops/support/known_ops.h"
#include "passes/autodiff/backpropagate.h"

namespace dodiff {
namespace {

Variables reverseSweep(const Variables& results, const Variables& cotangents, const Variables& wrt,
                       MissingRules& missing, PaddingTests* outerTests = nullptr);

/// One reverse sweep, which accumulates a cotangent for each *active* value: one that depends on `wrt` and reaches a
/// result. It may leave dead nodes behind.
class BackwardPass {
 public:
  BackwardPass(Graph& graph, ValueSet active, MissingRules& missing, PaddingTests& paddingTests)
      : graph_(graph), active_(std::move(active)), missing_(missing), paddingTests_(paddingTests) {}

  void add(ValueId value, const MaskedGradient& gradient) {
    MaskedGradient& total = gradients_[value];
    total = total + gradient;
  }

  void run() {
    std::vector<NodeId> nodes;
    for (const ValueId value : active_) nodes.push_back(graph_.value(value).producer);
    std::ranges::sort(nodes, std::greater{});
    nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
    for (const NodeId id : nodes) visit(graph_.node(id));
  }

  /// Empty if no gradient arrived.
  SDVariable gradientOf(ValueId value) {
    const auto origin = attributeToGradientOf(graph_, graph_.producer(value));
    return gradients_[value].applied();
  }

 private:
  bool needs(const Node& node, size_t input) const {
    return carriesGradient(node, input) && active_.contains(node.inputs[input]);
  }

  bool isQuantized(ValueId value) const { return active_.contains(value) && isInteger(graph_.type(value).dtype); }

  /// A rule sees quantized integers as f32, and so too the integers of the same type that it combines them with.
  Variables operandsOf(const Node& node) const {
    Variables operands = graph_.handles(node.inputs);
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto isAlike = [&](ValueId other) {
        return isQuantized(other) && graph_.type(other).dtype == operands[i].dataType();
      };
      if (carriesGradient(node, i) && std::ranges::any_of(node.inputs, isAlike))
        operands[i] = castTo(operands[i], DType::f32);
    }
    return operands;
  }

  Variables resultsOf(const Node& node) const {
    return mapped(node.outputs, [&](ValueId output) {
      return isQuantized(output) ? castTo(graph_.handle(output), DType::f32) : graph_.handle(output);
    });
  }

  void visit(const Node& node) {
    std::vector<MaskedGradient> incoming;
    for (const ValueId output : node.outputs) incoming.push_back(gradients_[output]);
    const auto isNeeded = [&](size_t input) { return needs(node, input); };
    if (std::ranges::none_of(incoming, &MaskedGradient::operator bool) ||
        std::ranges::none_of(std::views::iota(size_t{0}, node.inputs.size()), isNeeded)) {
      return;
    }
    const auto origin = attributeToGradientOf(graph_, node);
    const Variables operands = operandsOf(node);
    const std::vector<MaskedGradient> outgoing =
        node.op->doDiff ? applyRule(node, operands, incoming) : skipMissingRule(node, operands);
    const bool mayBroadcast = mayBroadcastAtOtherSizes(graph_, node);
    for (size_t i = 0; i < outgoing.size(); ++i) {
      if (!outgoing[i] || !isNeeded(i)) continue;
      add(node.inputs[i], mayBroadcast ? outgoing[i].summedToAssumed(operands[i]) : outgoing[i].summedTo(operands[i]));
    }
  }

  std::vector<MaskedGradient> applyRule(const Node& node, const Variables& operands,
                                        const std::vector<MaskedGradient>& incoming) const {
    return withContext([&] { return "cannot differentiate " + graph_.describe(node); },
                       [&] { return backpropagate(node, operands, resultsOf(node), incoming, pass_, paddingTests_); });
  }

  /// Records that the op has no rule. Its operands serve as dummy cotangents, so that the sweep finds all other such
  /// ops.
  std::vector<MaskedGradient> skipMissingRule(const Node& node, const Variables& operands) {
    missing_[node.op->name] = graph_.describe(node);
    std::vector<MaskedGradient> outgoing;
    for (const SDVariable& operand : operands) outgoing.push_back({operand});
    return outgoing;
  }

  Graph& graph_;
  ValueSet active_;
  MissingRules& missing_;
  PaddingTests& paddingTests_;
  std::unordered_map<ValueId, MaskedGradient> gradients_;
  GradContext::Pass pass_{
      .needs = std::bind_front(&BackwardPass::needs, this),
      .pullBack = [this](const auto&... lists) { return reverseSweep(lists..., missing_, &paddingTests_); }};
};

/// Implements `GradContext::pullBack`.
Variables reverseSweep(const Variables& results, const Variables& cotangents, const Variables& wrt,
                       MissingRules& missing, PaddingTests* outerTests) {
  if (wrt.empty()) return {};
  Graph& graph = Graph::of(wrt[0]);
  std::optional<OpenSizes> open;
  if (hasAssumedSizes(graph)) open.emplace();
  const ValueIds sources = graph.idsOf(wrt);
  ValueIds roots;
  for (size_t i = 0; i < results.size(); ++i) {
    if (cotangents[i]) roots.push_back(graph.idOf(results[i]));
  }
  PaddingTests ownTests(graph);
  PaddingTests& paddingTests = outerTests != nullptr && outerTests->isFor(graph) ? *outerTests : ownTests;
  BackwardPass pass(graph, reachedValues(graph, roots, activeValues(graph, sources, roots)), missing, paddingTests);
  for (size_t i = 0; i < results.size(); ++i) {
    const auto origin = attributeToGradientOf(graph, graph.producer(graph.idOf(results[i])));
    pass.add(graph.idOf(results[i]), {cotangents[i]});
  }
  pass.run();
  Variables gradients;
  for (const ValueId source : sources) gradients.push_back(pass.gradientOf(source));
  return gradients;
}

void checkFloat(const SDVariable& value, std::string_view preposition) {
  if (isFloat(value.dataType())) return;
  fail("there is no gradient {} {:?}, which is {}: it must be floating-point", preposition, value.name(),
       typeOf(value));
}

}  // namespace

ScopedValue<Origin> attributeToGradientOf(Graph& graph, const Node& node) {
  return {graph.origin, {graph.originOf(node).source, true}};
}

bool mayBroadcastAtOtherSizes(const Graph& graph, const Node& node) {
  const auto hasAxes = [&](ValueId operand) { return graph.type(operand).shape != Shape{}; };
  return OpenSizes::areOpen() && (node.op->traits.elementwise || node.is(kMmul)) &&
         std::ranges::count_if(node.inputs, hasAxes) > 1;
}

void checkDifferentiable(const Variables& results, const Variables& wrt) {
  for (const SDVariable& result : results) checkFloat(result, "of");
  for (const SDVariable& value : wrt) checkFloat(value, "with respect to");
}

void checkNoneMissing(const MissingRules& missing, const SDVariable& result) {
  if (missing.empty()) return;
  fail("cannot differentiate {:?}: there is no gradient rule for {}", result.name(),
       fmt::join(missing | std::views::values, ", "));
}

Variables ownValues(Variables derivatives, const Variables& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    Graph& graph = Graph::of(values[i]);
    const auto origin = attributeToGradientOf(graph, graph.producer(graph.idOf(values[i])));
    derivatives[i] = identity(derivatives[i] ? derivatives[i] : zerosLike(values[i]));
  }
  return derivatives;
}

Variables pullBack(const Variables& results, const Variables& cotangents, const Variables& wrt) {
  checkDifferentiable(results, wrt);
  if (wrt.empty()) return {};
  Transaction transaction(Graph::of(wrt[0]));
  MissingRules missing;
  const Variables gradients = reverseSweep(results, cotangents, wrt, missing);
  if (!results.empty()) checkNoneMissing(missing, results[0]);
  return transaction.commit(ownValues(gradients, wrt));
}

ValueIds differentiate(Graph& graph, ValueId loss, std::span<const ValueId> wrt) {
  Transaction transaction(graph);
  const auto origin = attributeToGradientOf(graph, graph.producer(loss));
  const SDVariable result = graph.handle(loss);
  return graph.idsOf(transaction.commit(pullBack({result}, {onesLike(result)}, graph.handles(wrt))));
}

}  // namespace dodiff
