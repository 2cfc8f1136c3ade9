#include "passes/simplify/simplify_indexing.h"

#include <algorithm>
#include <array>

#include <dodiff/logic.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/guards.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/padding.h"
#include "ops/tensor/slicing.h"
#include "passes/rewrite/rewrite.h"
#include "passes/simplify/join_slices.h"

namespace dodiff {
namespace {

Variables gatherAsSlice(const Site& site) {
  const Tensor* known = nullptr;
  if (!site.matches(m::op(kGather, m::any(), m::anyConstant(&known)))) return {};
  if (known->size() == 0 || known->dataType() == DType::u64) return {};
  const auto axis = site.attr<int64_t>("axis");
  const Dim size = site.arg().getShape()[normalizeAxis(axis, site.arg().rank())];
  Sizes indices = toVector<int64_t>(*known);
  const auto [lowest, highest] = std::ranges::minmax(indices);
  if (lowest == INT64_MIN || isLess(highest, size) != true || isLess(size, -lowest) != false) return {};
  if (lowest < 0 && highest >= 0 && !size.isNumber()) return {};
  for (int64_t& index : indices) index += index < 0 && size.isNumber() ? size.number() : 0;
  const int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  const auto isUneven = [&](int64_t a, int64_t b) { return b - a != step; };
  if (step <= 0 || std::ranges::adjacent_find(indices, isUneven) != indices.end()) return {};
  const int64_t end = indices.back() == -1 ? INT64_MAX : indices.back() + 1;
  return {
      reshape(stridedSlice(site.arg(), {indices.front()}, {end}, {step}, {axis}), site.result().type.shape.value())};
}

bool isCastOfInput(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  return node.is(kCast) && (graph.producer(node.inputs[0]).is(kPlaceholder) || isCastOfInput(graph, node.inputs[0]));
}

/// gather(cast(table)) -> cast(gather(table)), where that casts less. In a training step, the tables are inputs.
Variables castAfterGather(const Site& site) {
  if (!site.is(kGather) || !site.operandMatches(0, isCastOfInput)) return {};
  const auto typicalCount = [](const Type& type) { return elementCount(typicalSizes(type.shape.value())); };
  if (typicalCount(site.result().type) >= typicalCount(typeOf(site.arg()))) return {};
  const SDVariable table = site.graph().handle(site.graph().producer(site.node().inputs[0]).inputs[0]);
  return {castTo(site.rebuild({table, site.arg(1)})[0], site.arg().dataType())};
}

/// Some exporters write a pad before every convolution, even one of width 0.
Variables dropEmptyPad(const Site& site) {
  if (!site.is(kPad) || typeOf(site.arg()) != site.result().type || knownValue(site.arg(kPadBefore)) == nullptr)
    return {};
  const Sizes before = toVector<int64_t>(*knownValue(site.arg(kPadBefore)));
  return before == Sizes(before.size()) ? Variables{site.arg()} : Variables{};
}

/// The pattern of a scatter-add, or an `add_to_slice`, into an array of zeros.
bool isUpdateOfZeros(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  const auto zeros = m::anyOf(m::op(kBroadcast, m::splat(0)), m::splat(0));
  return (node.is(kAddToSlice) || isScatterAdd(node)) && matches(graph, node.inputs[0], zeros);
}

/// x + scatterAdd(zeros, ...) -> scatterAdd(x, ...).
Variables foldAddIntoScatter(const Site& site) {
  const Node* update = nullptr;
  SDVariable x;
  const auto sparseTerm = m::oneUse(site.uses(), m::allOf(isUpdateOfZeros, &update));
  if (!site.matches(m::commutative(kAdd, &x, sparseTerm)) || typeOf(site.arg(0)) != typeOf(site.arg(1))) return {};
  Variables operands = site.graph().handles(update->inputs);
  operands[0] = x;
  return applyAll(*update->op, operands, update->attributes);
}

}  // namespace

void simplifyIndexing(Graph& graph) {
  static const std::array<Rule, 4> rules = {gatherAsSlice, castAfterGather, dropEmptyPad, foldAddIntoScatter};
  const auto isIndexing = [](const Node& n) {
    return n.is(kGather) || n.is(kPad) || n.is(kAddToSlice) || isScatterAdd(n);
  };
  if (std::ranges::none_of(graph.nodes(), isIndexing)) return;
  rewriteToFixpoint(graph, rules);
  joinSlices(graph);
}

}  // namespace dodiff
