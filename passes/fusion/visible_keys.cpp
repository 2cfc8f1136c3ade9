#include "passes/fusion/visible_keys.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "graph/build.h"
#include "graph/match.h"
#include "graph/support/lists.h"
#include "ops/math/ops.h"
#include "ops/support/known_ops.h"
#include "ops/support/positions.h"
#include "passes/fusion/tiled_attention.h"

namespace dodiff {
namespace {

/// A score that is this far below its row's largest has the weight 0, even in f64.
constexpr double kUnderflow = 1000;

/// The number, if the value is a finite scalar constant.
std::optional<double> finiteScalar(const Graph& graph, ValueId value) {
  double number = 0;
  return matches(graph, value, m::anyScalar(&number)) && std::isfinite(number) ? std::optional(number) : std::nullopt;
}

/// What is known about a value at a key whose weight is 0, if the products and the row's weights are finite.
enum class AtHiddenKey : uint8_t { anything, finite, zero };

using HiddenKeyFacts = std::map<ValueId, AtHiddenKey>;

AtHiddenKey factAbout(const Graph& graph, const HiddenKeyFacts& facts, ValueId value) {
  if (const auto known = facts.find(value); known != facts.end()) return known->second;
  const std::optional<double> number = finiteScalar(graph, value);
  if (!number) return AtHiddenKey::anything;
  return *number == 0 ? AtHiddenKey::zero : AtHiddenKey::finite;
}

AtHiddenKey deriveFact(const Graph& graph, const HiddenKeyFacts& facts, const Node& node) {
  using enum AtHiddenKey;
  if (node.is(kMmul)) return finite;
  const AtHiddenKey first = factAbout(graph, facts, node.inputs[0]);
  const AtHiddenKey last = factAbout(graph, facts, node.inputs.back());
  if (node.is(kSum)) return std::min(first, finite);
  if (node.is(kWhere)) return std::min(factAbout(graph, facts, node.inputs[1]), last);
  if (node.is(kMul)) return std::min(first, last) == anything ? anything : std::max(first, last);
  if (node.is(kDiv)) return finiteScalar(graph, node.inputs[1]).value_or(0) != 0 ? first : anything;
  const std::array keepZeros = {&kAdd, &kSub, &kNeg, &kSquare, &kTanh, &kPermute};
  return std::ranges::count(keepZeros, node.op) > 0 ? std::min(first, last) : anything;
}

/// Whether the results, and the sums on the way, get only zeros from such keys.
bool ignoresHiddenKeys(const Graph& graph, const AttentionTiles& tiles) {
  HiddenKeyFacts facts = {{tiles.softmax.powers, AtHiddenKey::zero}, {tiles.softmax.weights, AtHiddenKey::zero}};
  const auto isZero = [&](ValueId value) { return factAbout(graph, facts, value) == AtHiddenKey::zero; };
  for (const ValueId value : tiles.values) {
    const Node& node = graph.producer(value);
    const bool isOtherReduction = node.op->traits.reduction && value != tiles.softmax.maximum;
    if (isOtherReduction && (!node.is(kSum) || !isZero(node.inputs[0]))) return false;
    facts.emplace(value, deriveFact(graph, facts, node));
  }
  return std::ranges::all_of(tiles.results, [&](ValueId result) {
    const NodeValues& operands = graph.producer(result).inputs;
    return isZero(operands[tiles.contains(operands[0]) ? 0 : 1]);
  });
}

/// Whether the node's result never falls as the tiles among its operands rise.
bool isMonotonic(const Graph& graph, const AttentionTiles& tiles, const Node& node) {
  const auto isPositive = [&](ValueId value) { return finiteScalar(graph, value).value_or(0) > 0; };
  if (node.is(kMul)) return std::ranges::any_of(node.inputs, isPositive);
  if (node.is(kDiv)) return isPositive(node.inputs[1]);
  if (node.is(kSub)) return !tiles.contains(node.inputs[1]);
  if (node.is(kWhere)) return !tiles.contains(node.inputs[0]);
  return node.is(kMmul) || node.is(kAdd) || node.is(kTanh);
}

/// The scores, if all products were `product`.
SDVariable scoresAt(Graph& graph, const AttentionTiles& tiles, std::span<const NodeId> scoreFunction, double product) {
  std::map<ValueId, SDVariable> copies;
  const auto copyOf = [&](ValueId value) { return tiles.contains(value) ? copies.at(value) : graph.handle(value); };
  for (const NodeId id : scoreFunction) {
    const Node& node = graph.node(id);
    copies[node.outputs[0]] = node.is(kMmul) ? scalarLike(graph.handle(node.outputs[0]), product)
                                             : applyOp(*node.op, mapped(node.inputs, copyOf), node.attributes);
  }
  return copies.at(tiles.softmax.scores);
}

}  // namespace

ValueIds addVisibleKeys(Graph& graph, const AttentionTiles& tiles) {
  const std::vector<NodeId> scoreFunction =
      nodesUpTo(graph, {&tiles.softmax.scores, 1}, [&](ValueId value) { return !tiles.contains(value); });
  const auto rises = [&](NodeId id) { return isMonotonic(graph, tiles, graph.node(id)); };
  if (!std::ranges::all_of(scoreFunction, rises) || !ignoresHiddenKeys(graph, tiles)) return {};
  const SDVariable highest = scoresAt(graph, tiles, scoreFunction, kScoreBound);
  const Dim keyCount = tiles.type.shape->back();
  if (highest.rank() == 0 || highest.getShape().back() != keyCount) return {};

  // A row's largest score is at least this. If it is not finite, the weights are NaN, and no key counts as hidden.
  const SDVariable least = max(scoresAt(graph, tiles, scoreFunction, -kScoreBound), {-1}, KeepDims::yes);
  const SDVariable isHidden = highest - (least + (least - least)) < -kUnderflow;
  const SDVariable keys = castTo(positionsUpTo(keyCount, highest), tiles.type.dtype);
  return graph.idsOf(Variables{min(where(isHidden, HUGE_VAL, keys), {-1}, KeepDims::yes),
                               max(where(isHidden, 0, keys), {-1}, KeepDims::yes)});
}

}  // namespace dodiff
