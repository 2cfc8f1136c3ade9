#include "passes/simplify/rotary.h"

#include <dodiff/shape.h>

#include "graph/support/lists.h"
#include "ops/nn/attention.h"
#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

/// A slice of `*x` that takes the first or the second half of its last axis.
auto half(const ValueId* x, int64_t which) {
  return [=](const Graph& graph, ValueId value) {
    if (!matches(graph, value, m::op(kSlice, m::same(x)))) return false;
    const InferContext slice(graph, graph.producer(value));
    Shape doubled = *graph.type(value).shape;
    const Dim length = doubled.back();
    doubled.back() = length * 2;
    if (!length.isNumber() || doubled != slice.shape() || slice.inputCount() < 5 || slice.ints(3) != Sizes{1})
      return false;
    const bool isLast = slice.ints(4) == Sizes{-1} || slice.ints(4) == Sizes{std::ssize(doubled) - 1};
    return isLast &&
           (slice.ints(1) == Sizes{which * length.number()} || slice.ints(1) == Sizes{(which - 2) * length.number()});
  };
}

}  // namespace

Variables rotateWithoutCopies(const Site& site) {
  ValueId x = 0;
  SDVariable cosines;
  SDVariable sines;
  const Node* joining = nullptr;
  const auto second = m::allOf(m::op(kSlice, &x), half(&x, 1));
  const auto turned = m::allOf(m::op(kConcat, m::op(kNeg, second), half(&x, 0)), &joining);
  const auto pattern =
      m::commutative(kAdd, m::commutative(kMul, turned, &sines), m::commutative(kMul, m::same(&x), &cosines));
  if (!site.matches(pattern) || joining->inputs.size() != 2) return {};
  const Type& type = site.graph().type(x);
  const auto coversFeatures = [&](const SDVariable& table) {
    return table.rank() > 0 && table.getShape().back() == type.shape->back();
  };
  if (!isFloat(type.dtype) || site.graph().type(joining->outputs[0]) != type || !coversFeatures(cosines) ||
      !coversFeatures(sines))
    return {};

  const auto inHalves = [](const SDVariable& features) {
    const Shape shape = features.getShape();
    return reshape(features, joined(partOf(shape, 0, shape.size() - 1), Shape{2, shape.back() / 2}));
  };
  const SDVariable rotated = rotatedPairs(inHalves(site.graph().handle(x)), -2, inHalves(cosines), inHalves(sines));
  return {reshape(rotated, *site.result().type.shape)};
}

}  // namespace dodiff
