#include "passes/simplify/simplify_indexing.h"

#include <algorithm>
#include <array>

#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/padding.h"
#include "ops/tensor/slicing.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

Variables gatherAsSlice(const Site& site) {
  const Tensor* known = site.is(kGather) ? knownValue(site.arg(1)) : nullptr;
  if (known == nullptr || known->size() == 0 || known->dataType() == DType::u64) return {};
  const auto axis = site.attr<int64_t>("axis");
  const Sizes sizes = typeOf(site.arg()).sizes();
  const int64_t size = sizes[normalizeAxis(axis, sizes.size())];
  Sizes indices = toVector<int64_t>(*known);
  for (int64_t& index : indices) {
    if (index < -size || index >= size) return {};
    if (index < 0) index += size;
  }
  const int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  const auto isUneven = [&](int64_t a, int64_t b) { return b - a != step; };
  if (step <= 0 || std::ranges::adjacent_find(indices, isUneven) != indices.end()) return {};
  const SDVariable slice = stridedSlice(site.arg(), {indices.front()}, {indices.back() + 1}, {step}, {axis});
  return {reshape(slice, site.result().type.sizes())};
}

/// Exporters pad before every convolution, also by nothing.
Variables dropEmptyPad(const Site& site) {
  if (!site.is(kPad) || typeOf(site.arg()) != site.result().type) return {};
  const Sizes before = toVector<int64_t>(*knownValue(site.arg(kPadBefore)));
  return before == Sizes(before.size()) ? Variables{site.arg()} : Variables{};
}

bool isZeros(const SDVariable& x) {
  const auto broadcast = producedBy(x, kBroadcast);
  const Tensor* value = broadcast ? knownValue(broadcast->arg()) : nullptr;
  return value != nullptr && value->size() == 1 && value->item<double>() == 0;
}

Variables accumulateDirectly(const Site& site) {
  if (!site.is(kAdd) || typeOf(site.arg(0)) != typeOf(site.arg(1))) return {};
  const Graph& graph = site.graph();
  for (const size_t i : {1, 0}) {
    const Node& update = graph.producer(graph.idOf(site.arg(i)));
    if (!site.isOnlyUserOf(i) || (!update.is(kAddToSlice) && !isScatterAdd(update))) continue;
    Variables operands = site.graph().handles(update.inputs);
    if (!isZeros(operands[0])) continue;
    operands[0] = site.arg(1 - i);
    return applyAll(*update.op, operands, update.attributes);
  }
  return {};
}

}  // namespace

void simplifyIndexing(Graph& graph) {
  static const std::array<Rule, 3> rules = {gatherAsSlice, dropEmptyPad, accumulateDirectly};
  const auto isConcerned = [](const Node& n) {
    return n.is(kGather) || n.is(kPad) || n.is(kAddToSlice) || isScatterAdd(n);
  };
  if (std::ranges::any_of(graph.nodes(), isConcerned)) rewriteFully(graph, rules);
}

}  // namespace dodiff
