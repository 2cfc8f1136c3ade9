#include "passes/simplify/simplify.h"

#include <algorithm>
#include <array>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/infer.h"
#include "ops/support/known_ops.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

Sizes sizesOf(const SDVariable& x) { return typeOf(x).sizes(); }

/// `x`, broadcast to the shape of the site's result.
Variables asResult(const Site& site, const SDVariable& x) {
  const Sizes sizes = site.result().type.sizes();
  return {sizesOf(x) == sizes ? x : broadcastTo(x, sizes)};
}

/// The element of a small constant whose elements are all the same.
std::optional<Tensor> uniformValue(const SDVariable& x) {
  const Tensor* tensor = knownValue(x);
  if (tensor == nullptr || tensor->size() == 0 || tensor->size() > kMaxInferredElements) return std::nullopt;
  const std::span<const std::byte> bytes = tensor->bytes();
  const size_t width = byteSize(tensor->dataType());
  if (!std::ranges::equal(bytes.subspan(width), bytes.first(bytes.size() - width))) return std::nullopt;
  return Tensor::borrowBytes(tensor->dataType(), {}, bytes.first(width)).clone();
}

bool isAll(const SDVariable& x, double number) {
  const std::optional<Tensor> value = uniformValue(x);
  return value && value->item<double>() == number;
}

/// Views that keep all elements in their order become one `reshape`, or nothing.
Variables mergeReshapes(const Site& site) {
  if (!site.op().view) return {};
  const Sizes from = sizesOf(site.arg());
  const Sizes to = site.result().type.sizes();
  const std::optional<Layout> view = site.op().view({site.graph(), site.node()}, Layout::rowMajor(from), to);
  if (elementCount(from) != elementCount(to) || !view || !view->isRowMajor()) return {};
  if (from == to) return {site.arg()};
  if (const auto inner = producedBy(site.arg(), kReshape)) return {reshape(inner->arg(), to)};
  return site.is(kReshape) ? Variables{} : Variables{reshape(site.arg(), to)};
}

Sizes orderOf(const NodeContext& permutation) {
  Sizes axes = permutation.attr<Sizes>("axes");
  for (int64_t& axis : axes) axis = static_cast<int64_t>(normalizeAxis(axis, axes.size()));
  return axes;
}

Variables mergePermutes(const Site& site) {
  const auto inner = site.is(kPermute) ? producedBy(site.arg(), kPermute) : std::nullopt;
  if (!inner) return {};
  const Sizes first = orderOf(*inner);
  Sizes axes = orderOf(site);
  for (int64_t& axis : axes) axis = first[static_cast<size_t>(axis)];
  return {permute(inner->arg(), axes)};
}

/// A product can be written transposed at no cost, which keeps the gradient of transposed weights in their layout.
Variables transposeProduct(const Site& site) {
  const auto product = site.is(kPermute) && site.isOnlyUserOf(0) ? producedBy(site.arg(), kMmul) : std::nullopt;
  if (!product || orderOf(site) != Sizes{1, 0}) return {};
  return {mmul(matrixTranspose(product->arg(1)), matrixTranspose(product->arg(0)))};
}

Variables viewOfBroadcast(const Site& site) {
  const auto inner = site.op().view ? producedBy(site.arg(), kBroadcast) : std::nullopt;
  if (!inner) return {};
  if (site.is(kBroadcast)) return asResult(site, inner->arg());
  return elementCount(sizesOf(inner->arg())) == 1 ? asResult(site, reshape(inner->arg(), Sizes{})) : Variables{};
}

/// Elementwise ops broadcast by themselves. So a broadcast moves behind them, and mostly vanishes.
Variables sinkBroadcasts(const Site& site) {
  if (!site.op().traits.elementwise) return {};
  Variables operands = site.args();
  bool changed = false;
  for (SDVariable& operand : operands) {
    if (const auto broadcast = producedBy(operand, kBroadcast)) {
      operand = broadcast->arg();
      changed = true;
    } else if (const std::optional<Tensor> value = operand.rank() > 0 ? uniformValue(operand) : std::nullopt) {
      operand = site.constant(*value);
      changed = true;
    }
  }
  return changed ? asResult(site, site.rebuild(operands)[0]) : Variables{};
}

Variables dropNeutralOperand(const Site& site) {
  if (site.is(kMul) && isAll(site.arg(0), 1)) return asResult(site, site.arg(1));
  const bool isNeutral = ((site.is(kMul) || site.is(kDiv) || site.is(kPow)) && isAll(site.arg(1), 1)) ||
                         (site.is(kCast) && site.arg().dataType() == site.result().type.dtype);
  return isNeutral ? asResult(site, site.arg()) : Variables{};
}

Variables expandSmallPower(const Site& site) {
  if (!site.is(kPow)) return {};
  if (isAll(site.arg(1), 2)) return asResult(site, square(site.arg()));
  return isAll(site.arg(1), 3) ? asResult(site, cube(site.arg())) : Variables{};
}

Variables cancelNegations(const Site& site) {
  const auto inner = site.is(kNeg) ? producedBy(site.arg(), kNeg) : std::nullopt;
  return inner ? inner->args() : Variables{};
}

Variables decideWhere(const Site& site) {
  if (!site.is(kWhere)) return {};
  if (const auto opposite = producedBy(site.arg(), kNot)) return {where(opposite->arg(), site.arg(2), site.arg(1))};
  const std::optional<Tensor> condition = uniformValue(site.arg());
  return condition ? asResult(site, site.arg(condition->item<bool>() ? 1 : 2)) : Variables{};
}

}  // namespace

void simplify(Graph& graph) {
  static const std::array<Rule, 10> rules = {
      foldKnownResults, mergeReshapes,      mergePermutes,    transposeProduct, viewOfBroadcast,
      sinkBroadcasts,   dropNeutralOperand, expandSmallPower, cancelNegations,  decideWhere,
  };
  rewriteFully(graph, rules);
}

}  // namespace dodiff
