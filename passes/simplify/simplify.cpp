#include "passes/simplify/simplify.h"

#include <array>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/dispatch.h"
#include "ops/support/known_ops.h"
#include "passes/rewrite/rewrite.h"
#include "passes/simplify/masks.h"
#include "passes/simplify/rotary.h"

namespace dodiff {
namespace {

/// `x`, broadcast to the shape of the site's result.
Variables asResult(const Site& site, const SDVariable& x) {
  const Shape& shape = site.result().type.shape.value();
  return {x.getShape() == shape ? x : broadcastTo(x, shape)};
}

/// The axes of a `permute`, none of them negative.
Sizes orderOf(const Node& permutation) {
  Sizes axes = permutation.attributes.get<Sizes>("axes");
  for (int64_t& axis : axes) axis = static_cast<int64_t>(normalizeAxis(axis, axes.size()));
  return axes;
}

/// For a view that keeps all elements: whether they stay in row-major order.
bool keepsOrder(const Site& site, const Shape& from) {
  if (site.is(kSlice)) {
    const Tensor* strides = knownValue(site.arg(3));
    return strides != nullptr && std::ranges::all_of(toVector<int64_t>(*strides), [](int64_t by) { return by > 0; });
  }
  Sizes moved = site.is(kPermute) ? orderOf(site.node()) : Sizes{};
  std::erase_if(moved, [&](int64_t axis) { return from[axis] == 1; });
  return std::ranges::is_sorted(moved);
}

/// A chain of views that keep all elements in row-major order becomes one `reshape`, or none if the shape stays.
Variables mergeReshapes(const Site& site) {
  if (!site.op().view) return {};
  const Shape from = site.arg().getShape();
  const Shape& to = site.result().type.shape.value();
  const bool keepsAll = !(site.is(kSlice) || site.is(kBroadcast)) || elementCount(from) == elementCount(to);
  if (!keepsAll || !keepsOrder(site, from)) return {};
  if (from == to) return {site.arg()};
  if (SDVariable x; site.operandMatches(0, m::op(kReshape, &x))) return {reshape(x, to)};
  return site.is(kReshape) ? Variables{} : Variables{reshape(site.arg(), to)};
}

/// permute(permute(x)) -> permute(x).
Variables mergePermutes(const Site& site) {
  SDVariable x;
  const Node* inner = nullptr;
  if (!site.matches(m::op(kPermute, m::allOf(m::op(kPermute, &x), &inner)))) return {};
  const Sizes first = orderOf(*inner);
  Sizes axes = orderOf(site.node());
  for (int64_t& axis : axes) axis = first[static_cast<size_t>(axis)];
  return {permute(x, axes)};
}

/// (a b)^T -> b^T a^T. A matmul reads transposed operands at no cost, so this saves a copy. It arises in the gradient
/// of transposed weights. A batch is rewritten only if the transposes merge into permutes of both operands, as in
/// Keras's attention scores. The second matmul of an attention has to stay as it is.
Variables transposeMatmul(const Site& site) {
  SDVariable a;
  SDVariable b;
  if (!site.matches(m::op(kPermute, m::oneUse(site.uses(), m::op(kMmul, &a, &b))))) return {};
  Sizes axes = orderOf(site.node());
  if (a.rank() < 2 || b.rank() < 2) return {};
  std::iter_swap(axes.rbegin(), axes.rbegin() + 1);
  const bool merges = matches(a, m::op(kPermute)) && matches(b, m::op(kPermute));
  if (!std::ranges::is_sorted(axes) || (axes.size() > 2 && !merges)) return {};
  return {mmul(matrixTranspose(b), matrixTranspose(a))};
}

/// cast(permute(x)) -> permute(cast(x)) for a batch of matrices that a loop computes in half precision. The cast then
/// joins that loop, as it has to for the weights in the gradient of attention.
Variables widenBeforePermute(const Site& site) {
  SDVariable x;
  const Node* permutation = nullptr;
  const auto isComputed = [](const Graph& graph, ValueId value) {
    return graph.producer(value).op->traits.elementwise;
  };
  const auto permuted = m::allOf(m::op(kPermute, m::allOf(isComputed, &x)), &permutation);
  if (!site.matches(m::op(kCast, m::oneUse(site.uses(), permuted))) || !isHalf(x.dataType()) || x.rank() < 3) return {};
  Sizes axes = orderOf(*permutation);
  std::iter_swap(axes.rbegin(), axes.rbegin() + 1);
  return std::ranges::is_sorted(axes) ? Variables{matrixTranspose(site.rebuild({x})[0])} : Variables{};
}

/// A sum over axes of size 1 adds nothing up.
Variables dropTrivialSum(const Site& site) {
  if (!site.is(kSum)) return {};
  const Shape& to = site.result().type.shape.value();
  const auto withoutOnes = [](Shape shape) {
    std::erase(shape, Dim(1));
    return shape;
  };
  return withoutOnes(site.arg().getShape()) == withoutOnes(to) ? Variables{reshape(site.arg(), to)} : Variables{};
}

Variables multiplyOuter(const Site& site) {
  const bool isOuter = site.is(kMmul) && site.arg().getShape().back() == 1 && site.arg(1).getShape().rbegin()[1] == 1;
  return isOuter ? Variables{site.arg(0) * site.arg(1)} : Variables{};
}

/// broadcast(broadcast(x)) -> broadcast(x). If x has one element, the same holds for any view of its broadcast.
Variables foldViewOfBroadcast(const Site& site) {
  SDVariable x;
  if (!site.op().view || !site.operandMatches(0, m::op(kBroadcast, &x))) return {};
  if (site.is(kBroadcast)) return asResult(site, x);
  return elementCount(x.getShape()) == 1 ? asResult(site, reshape(x, Sizes{})) : Variables{};
}

/// f(broadcast(x)) -> broadcast(f(x)) for an elementwise f, where a splat counts as the broadcast of a scalar. Mostly
/// another operand has the full shape, and no broadcast is left.
Variables sinkBroadcasts(const Site& site) {
  if (!site.op().traits.elementwise) return {};
  Variables operands = site.args();
  bool changed = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (site.operandMatches(i, m::op(kBroadcast, &operands[i]))) {
      changed = true;
    } else if (Tensor element; operands[i].rank() > 0 && site.operandMatches(i, m::anySplat(&element))) {
      operands[i] = site.constant(element);
      changed = true;
    }
  }
  return changed ? asResult(site, site.rebuild(operands)[0]) : Variables{};
}

/// 1 * x, x * 1, x / 1, pow(x, 1) -> x.
Variables dropNeutralOperand(const Site& site) {
  SDVariable x;
  const auto one = m::splat(1);
  const auto neutral = m::anyOf(m::commutative(kMul, one, &x), m::op(kDiv, &x, one), m::op(kPow, &x, one));
  return site.matches(neutral) ? asResult(site, x) : Variables{};
}

Variables dropNoOpCast(const Site& site) {
  return site.is(kCast) && site.arg().dataType() == site.result().type.dtype ? site.args() : Variables{};
}

/// Strength reduction of pow(x, 2) and pow(x, 3) to multiplications.
Variables expandSmallPower(const Site& site) {
  SDVariable x;
  if (site.matches(m::op(kPow, &x, m::splat(2)))) return asResult(site, square(x));
  return site.matches(m::op(kPow, &x, m::splat(3))) ? asResult(site, cube(x)) : Variables{};
}

/// -(-x) -> x.
Variables cancelNegations(const Site& site) {
  SDVariable x;
  return site.matches(m::op(kNeg, m::op(kNeg, &x))) ? Variables{x} : Variables{};
}

/// where(!c, a, b) -> where(c, b, a), where(true, a, b) -> a, and where(false, a, b) -> b.
Variables simplifyWhere(const Site& site) {
  if (SDVariable c; site.matches(m::op(kWhere, m::op(kNot, &c)))) return {where(c, site.arg(2), site.arg(1))};
  if (site.matches(m::op(kWhere, m::splat(1)))) return asResult(site, site.arg(1));
  return site.matches(m::op(kWhere, m::splat(0))) ? asResult(site, site.arg(2)) : Variables{};
}

/// concat(x, empty) -> x.
Variables dropEmptyParts(const Site& site) {
  if (!site.is(kConcat)) return {};
  const size_t axis = normalizeAxis(site.attr<int64_t>("axis"), site.arg().rank());
  Variables parts = site.args();
  std::erase_if(parts, [&](const SDVariable& part) { return part.getShape()[axis] == 0; });
  return parts.size() == 1 ? parts : Variables{};
}

}  // namespace

void simplify(Graph& graph) {
  static const std::array<Rule, 18> rules = {
      foldConstants,       mergeReshapes,  mergePermutes,    transposeMatmul, foldViewOfBroadcast, sinkBroadcasts,
      dropNeutralOperand,  dropNoOpCast,   expandSmallPower, cancelNegations, simplifyWhere,       dropEmptyParts,
      rotateWithoutCopies, dropTrivialSum, narrowMask,       absorbMask,      widenBeforePermute,  testSoftmaxByRows,
  };
  rewriteToFixpoint(graph, rules);
}

void expandOuterProducts(Graph& graph) {
  const bool hasMatmul = std::ranges::any_of(graph.nodes(), [](const Node& node) { return node.is(kMmul); });
  if (hasMatmul && rewrite(graph, std::array<Rule, 1>{multiplyOuter})) simplify(graph);
}

}  // namespace dodiff
