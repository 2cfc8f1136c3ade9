#include "passes/simplify/join_slices.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/slicing.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// What one node adds, and where.
struct Term {
  size_t axis;
  int64_t begin;
  int64_t length;
  ValueId value;
};

bool addsToPart(const Node& node) { return node.is(kAddToSlice) || (node.is(kScatter) && isScatterAdd(node)); }

std::optional<Term> termOfSlice(const InferContext& c) {
  const std::optional<Sizes> begins = c.ints(2);
  const std::optional<Sizes> strides = c.ints(4);
  if (!begins || strides != Sizes{1}) return std::nullopt;
  const std::optional<Sizes> axes = c.inputCount() > 5 ? c.ints(5) : Sizes{0};
  if (!axes) return std::nullopt;
  const size_t axis = normalizeAxis(axes->front(), c.rank());
  const Dim& length = c.shape(1)[axis];
  return length.isNumber() ? std::optional(Term{axis, begins->front(), length.number(), c.node().inputs[1]})
                           : std::nullopt;
}

std::optional<Term> termOfScatter(const InferContext& c) {
  const Tensor* index = c.constant(1);
  if (index == nullptr || index->size() != 1 || index->dataType() == DType::u64) return std::nullopt;
  return Term{normalizeAxis(c.attr<int64_t>("axis"), c.rank()), toVector<int64_t>(*index)[0], 1, c.node().inputs[2]};
}

/// The terms of the chain that ends at the site, in their order. Empty unless it starts from zeros and all are known.
std::vector<Term> termsUpTo(const Site& site) {
  const Graph& graph = site.graph();
  std::vector<Term> terms;
  for (const Node* node = &site.node(); addsToPart(*node); node = &graph.producer(node->inputs[0])) {
    const InferContext c(graph, *node);
    std::optional<Term> term = node->is(kAddToSlice) ? termOfSlice(c) : termOfScatter(c);
    if (!term || (!terms.empty() && term->axis != terms[0].axis) || !c.shape()[term->axis].isNumber()) return {};
    const int64_t size = c.shape()[term->axis].number();
    if (term->begin < 0) term->begin += size;
    if (term->begin < 0 || term->begin > size - term->length || term->length == 0) return {};
    terms.push_back(*term);
    if (matches(graph, node->inputs[0], m::anyOf(m::op(kBroadcast, m::splat(0)), m::splat(0)))) {
      return {terms.rbegin(), terms.rend()};
    }
    if (site.uses()[node->inputs[0]] > 1) return {};
  }
  return {};
}

Variables joinTerms(const Site& site) {
  const std::vector<Term> terms = termsUpTo(site);
  if (terms.size() < 2) return {};
  std::map<std::pair<int64_t, int64_t>, ValueIds> byPlace;
  for (const Term& term : terms) byPlace[{term.begin, term.begin + term.length}].push_back(term.value);
  const auto overlap = [](const auto& a, const auto& b) { return b.first.first < a.first.second; };
  if (std::ranges::adjacent_find(byPlace, overlap) != byPlace.end()) return {};

  const size_t axis = terms[0].axis;
  const Shape whole = site.arg().getShape();
  const auto shapeOf = [&](int64_t length) {
    Shape part = whole;
    part[axis] = length;
    return part;
  };
  Variables parts;
  int64_t filled = 0;
  const auto fillUpTo = [&](int64_t end) {
    if (filled < end) parts.push_back(broadcastTo(scalarLike(site.arg(), 0), shapeOf(end - filled)));
  };
  for (const auto& [place, values] : byPlace) {
    fillUpTo(place.first);
    SDVariable total;
    for (const SDVariable& value : site.graph().handles(values)) {
      const bool isAlike = total && typeOf(total) == typeOf(value);
      total = total ? total + (isAlike ? value : reshape(value, total.getShape())) : value;
    }
    parts.push_back(reshape(total, shapeOf(place.second - place.first)));
    filled = place.second;
  }
  fillUpTo(whole[axis].number());
  return {concat(parts, static_cast<int64_t>(axis))};
}

}  // namespace

void joinSlices(Graph& graph) {
  std::unordered_set<ValueId> continued;
  for (const Node& node : graph.nodes()) {
    if (addsToPart(node)) continued.insert(node.inputs[0]);
  }
  if (continued.empty()) return;
  const Rule atLastLink = [&](const Site& site) {
    const bool isLast = addsToPart(site.node()) && !continued.contains(site.node().outputs[0]);
    return isLast && isFloat(site.arg().dataType()) ? joinTerms(site) : Variables{};
  };
  rewrite(graph, std::array{atLastLink});
}

}  // namespace dodiff
