#include "passes/fusion/fuse_attention.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <ranges>

#include "graph/match.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/fuse_loops.h"
#include "passes/fusion/loop_domain.h"
#include "passes/fusion/outline.h"
#include "passes/fusion/tiled_attention.h"
#include "passes/rewrite/softmax.h"

namespace dodiff {
namespace {

using Uses = std::span<const size_t>;

/// where(x != x, 0, x), which reads x three times.
auto nanGuard(Uses uses, ValueId* x) {
  return m::oneUse(uses, m::op(kWhere, m::oneUse(uses, m::op(kNeq, x, m::same(x))), m::scalar(0), m::same(x)));
}

/// Whether nothing else reads what a softmax computes on its way.
bool isPrivate(const Graph& graph, Uses uses, const SoftmaxParts& softmax) {
  const ValueId shifted = graph.producer(softmax.powers).inputs[0];
  const ValueId reciprocal = graph.producer(softmax.weights).inputs[1];
  const std::array readOnce = {softmax.maximum, shifted, softmax.total, reciprocal};
  return uses[softmax.powers] == 2 && std::ranges::all_of(readOnce, [&](ValueId value) { return uses[value] == 1; });
}

/// x * scale, or else any x.
auto maybeScaled(Uses uses, ValueId* x, double* scale) {
  return m::anyOf(m::oneUse(uses, m::op(kMul, x, m::anyScalar(scale))), x);
}

bool sameButLast(const Shape& a, const Shape& b, int64_t ignoredAxes) {
  return std::equal(a.begin(), a.end() - ignoredAxes, b.begin(), b.end() - ignoredAxes);
}

/// Whether the second matmul is f32 or f64, and does not broadcast the weights to more heads.
bool suitsKernel(const Type& weights, const Type& result) {
  return (result.dtype == DType::f32 || result.dtype == DType::f64) && sameButLast(*weights.shape, *result.shape, 1);
}

/// Looks through reshapes that only regroup the heads, and the transposes between them. Such a reshape would copy keys
/// that a broadcast repeats for grouped heads.
HeadMatrices beforeRegrouping(const Graph& graph, Uses uses, ValueId value, const Shape& scores) {
  HeadMatrices found{value};
  if (!sameButLast(*graph.type(value).shape, scores, 2)) return found;
  for (bool isTransposed = false; uses[value] == 1; value = graph.producer(value).inputs[0]) {
    const Node& node = graph.producer(value);
    if (transposesMatrices(node)) {
      isTransposed = !isTransposed;
      continue;
    }
    if (!node.is(kReshape)) break;
    const Shape& from = *graph.type(node.inputs[0]).shape;
    const Shape& to = *graph.type(value).shape;
    if (from.size() < 2 || !std::equal(to.end() - 2, to.end(), from.end() - 2)) break;
    found = {.value = node.inputs[0], .isRegrouped = true, .isTransposed = isTransposed};
  }
  return found;
}

/// Those of the candidates that depend on the raw scores. Absent if anything but they and the softmax reads their
/// results or the raw scores.
std::optional<Group> scoreFunction(const Graph& graph, Uses uses, const Group& candidates,
                                   const AttentionMatch& match) {
  Group nodes;
  std::map<ValueId, size_t> innerUses = {{match.rawScores, 0}};
  const auto isInner = [&](ValueId value) { return innerUses.contains(value); };
  for (const NodeId id : candidates) {
    const Node& node = graph.node(id);
    if (std::ranges::none_of(node.inputs, isInner)) continue;
    for (const ValueId input : node.inputs | std::views::filter(isInner)) ++innerUses[input];
    innerUses[node.outputs[0]] = 0;
    nodes.push_back(id);
  }
  innerUses[match.scores] += 2;
  const bool isClosed = std::ranges::all_of(innerUses, [&](auto entry) { return uses[entry.first] == entry.second; });
  return isClosed && nodes.size() <= kMaxLoopNodes ? std::optional(nodes) : std::nullopt;
}

struct Attention {
  AttentionMatch match;
  Group nodes;
};

/// Completes an attention of which the part from the scores on is known. Among the matmuls that the scores are an
/// elementwise function of, it takes the first that fits.
std::optional<Attention> withFirstMatmul(const Graph& graph, Uses uses, const NodeTest& canFuse, Attention attention) {
  AttentionMatch& match = attention.match;
  const Type& type = graph.type(match.scores);
  const auto endsScoreFunction = [&](ValueId value) {
    const Node& node = graph.producer(value);
    return !node.op->traits.elementwise || graph.type(value).shape != type.shape ||
           has64BitLanes(graph, node) != (type.dtype == DType::f64) || !canFuse(graph, node);
  };
  const Group candidates = nodesUpTo(graph, {&match.scores, 1}, endsScoreFunction);
  for (const ValueId value : reachedInputs(graph, {&match.scores, 1}, endsScoreFunction)) {
    if (!matches(graph, value, m::op(kMmul)) || graph.type(value) != type) continue;
    if (graph.type(graph.producer(value).inputs[0]).shape->back() == 0) continue;
    match.rawScores = value;
    const std::optional<Group> function = scoreFunction(graph, uses, candidates, match);
    if (!function) continue;

    ValueId keys = 0;
    matches(
        graph, value,
        m::op(kMmul, maybeScaled(uses, &match.queries, &match.queryScale), maybeScaled(uses, &keys, &match.keyScale)));
    match.keys = beforeRegrouping(graph, uses, keys, *type.shape);
    Group nodes = nodesUpTo(graph, {&value, 1}, [&](ValueId x) {
      return x == match.queries || x == match.keys.value || graph.value(x).isKnownWhenBound();
    });
    nodes.insert(nodes.end(), function->begin(), function->end());
    attention.nodes.insert(attention.nodes.begin(), nodes.begin(), nodes.end());
    std::ranges::sort(attention.nodes);
    return attention;
  }
  return std::nullopt;
}

/// Looks through where(mask, x, 0) and where(mask, 0, x), and notes the mask.
ValueId beforeWeightMask(const Graph& graph, Uses uses, ValueId weights, AttentionMatch& match) {
  ValueId mask = 0;
  ValueId unmasked = 0;
  match.dropsWhere = matches(graph, weights, m::op(kWhere, &mask, m::scalar(0), &unmasked));
  const bool isMasked = match.dropsWhere || matches(graph, weights, m::op(kWhere, &mask, &unmasked, m::scalar(0)));
  if (!isMasked || uses[weights] > 1) return weights;
  match.weightMask = mask;
  return unmasked;
}

std::optional<Attention> attentionEndingIn(const Graph& graph, Uses uses, const NodeTest& canFuse, ValueId result) {
  AttentionMatch match;
  ValueId weights = 0;
  ValueId values = 0;
  if (!matches(graph, result, m::op(kMmul, &weights, &values))) return std::nullopt;
  if (!suitsKernel(graph.type(weights), graph.type(result))) return std::nullopt;

  ValueId unguarded = 0;
  match.dropsNan = matches(graph, weights, nanGuard(uses, &unguarded));
  if (!match.dropsNan) unguarded = beforeWeightMask(graph, uses, weights, match);
  const std::optional<SoftmaxParts> softmax = asRowSoftmax(graph, unguarded);
  if (!softmax || uses[unguarded] != (match.dropsNan ? 3U : 1U) || !isPrivate(graph, uses, *softmax) ||
      graph.type(unguarded) != graph.type(weights)) {
    return std::nullopt;
  }
  match.scores = softmax->scores;
  match.maxScores = softmax->maximum;

  match.values = beforeRegrouping(graph, uses, values, *graph.type(weights).shape);
  const Group nodes = nodesUpTo(graph, {&result, 1}, [&](ValueId value) {
    return value == match.scores || value == match.values.value || value == match.weightMask ||
           graph.value(value).isKnownWhenBound();
  });
  return withFirstMatmul(graph, uses, canFuse, {match, nodes});
}

}  // namespace

const OpDef& fusedAttention() {
  static const OpDef op = [] {
    OpDef fused = kFusedLoop;
    fused.name = "fused_attention";
    return fused;
  }();
  return op;
}

AttentionMatch attentionIn(const Graph& region) {
  const auto always = [](const Graph&, const Node&) { return true; };
  return attentionEndingIn(region, useCounts(region), always, region.outputs()[0]).value().match;
}

void fuseAttention(Graph& graph, const NodeTest& canFuse) {
  const std::vector<size_t> uses = useCounts(graph);
  std::vector<bool> taken(graph.nodes().size());
  std::vector<Group> groups;
  for (const Node& node : graph.nodes()) {
    const std::optional<Attention> found = attentionEndingIn(graph, uses, canFuse, node.outputs[0]);
    // The last matmul of one attention may be the first of the next.
    if (!found || std::ranges::any_of(found->nodes, [&](NodeId id) { return taken[id]; })) continue;
    for (const NodeId id : found->nodes) taken[id] = true;
    groups.push_back(found->nodes);
  }
  outline(graph, groups, fusedAttention());
}

}  // namespace dodiff
