#include <algorithm>
#include <numeric>

#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

/// The operand of a reshape may hold a 0 or a -1, and a squeeze may have none. So the op itself tells an example's
/// shape.
Variables batchByReshaping(const BatchContext& c) {
  Variables operands = c.args();
  operands[0] = exampleLike(c.operand(0));
  return {reshape(c.arg(), batchShape(c, shape(rebuilt(c, operands)[0])))};
}

/// An op that keeps the elements in their row-major order.
OpDef reshaping(std::string name, Shapes (*shapes)(const InferContext&)) {
  return {.name = std::move(name),
          .traits = {.movesData = true, .guardsSizes = true},
          .operands = {Role::data, Role::shape},
          .inferTypes = sameType(Kinds::any),
          .inferShapes = shapes,
          .doDiff = [](const GradContext& c) { return Variables{reshape(c.grad(), shape(c.arg()))}; },
          .batch = batchByReshaping,
          .view = [](const InferContext&, const Layout& layout, const Sizes& sizes) { return layout.reshaped(sizes); }};
}

Shapes reshapeShape(const InferContext& c) {
  const Shape asked = c.dims(1);
  const std::optional<Shape>& from = c.type().shape;
  const auto refuse = [&](std::string_view reason) {
    fail("cannot reshape {} to {}: {}", c.type(), toString(asked), reason);
  };

  Shape result = asked;
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if (isLess(result[axis], -1) == true) refuse("a size is negative");
    if (areEqual(result[axis], -1) == true) result[axis] = -1;
    const bool isKept = from && axis < from->size() && result[axis] == (*from)[axis];
    if (isKept || !c.attr<bool>("zeroKeepsSize") || areEqual(result[axis], 0) != true) continue;
    if (from && axis >= from->size()) refuse("a 0 stands for an axis that it does not have");
    result[axis] = from ? (*from)[axis] : Dim::unknown();
  }
  if (std::ranges::count(result, Dim(-1)) > 1) refuse("only one size can be -1");

  const Dim count = from ? elementCount(*from) : Dim::unknown();
  if (const auto rest = std::ranges::find(result, Dim(-1)); rest != result.end()) {
    *rest = 1;
    if (areEqual(elementCount(result), 0) == true) refuse("beside a size of 0, -1 could be any size");
    *rest = count / elementCount(result);
  }
  if (!unify(count, elementCount(result))) refuse(fmt::format("its {} elements do not fit", count));
  return {result};
}

Shapes expandDimsShape(const InferContext& c) {
  const size_t rank = c.rank() + c.dims(1).size();
  const std::optional<Sizes> axes = c.ints(1);
  if (!axes) return {unknownShape(rank)};
  Shape result;
  auto next = c.shape().begin();
  for (const bool inserted : axisMask(*axes, rank)) result.push_back(inserted ? Dim(1) : *next++);
  return {result};
}

Shapes squeezeShape(const InferContext& c) {
  Shape result = c.shape();
  if (c.inputCount() == 1) {
    if (!c.type().isConcrete()) return {std::nullopt};
    std::erase(result, Dim(1));
    return {result};
  }
  if (c.dims(1).size() > c.rank()) fail("cannot remove {} axes from {}", c.dims(1).size(), c.type());
  const std::optional<Sizes> axes = c.ints(1);
  if (!axes) return {unknownShape(c.rank() - c.dims(1).size())};
  const std::vector<bool> removed = axisMask(*axes, c.rank());
  for (size_t axis = c.rank(); axis-- > 0;) {
    if (!removed[axis]) continue;
    if (!unify(result[axis], 1)) fail("cannot remove axis {} of {}: its size is not 1", axis, c.type());
    result.erase(result.begin() + static_cast<int64_t>(axis));
  }
  return {result};
}

std::vector<size_t> permutation(const NodeContext& c) {
  const auto& axes = c.attr<Sizes>("axes");
  axisMask(axes, axes.size());
  std::vector<size_t> order;
  for (const int64_t axis : axes) order.push_back(normalizeAxis(axis, axes.size()));
  return order;
}

Shapes permuteShape(const InferContext& c) {
  const auto& axes = c.attr<Sizes>("axes");
  const Shape from = c.type().shape ? c.shape() : unknownShape(axes.size());
  if (axes.size() != from.size())
    fail("cannot permute {} by {}: each axis must be named once", c.type(), toString(axes));
  Shape result;
  for (const size_t axis : permutation(c)) result.push_back(from[axis]);
  return {result};
}

Variables permuteGradient(const GradContext& c) {
  const std::vector<size_t> order = permutation(c);
  Sizes inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return {permute(c.grad(), inverse)};
}

Variables batchPermute(const BatchContext& c) {
  Sizes axes = {0};
  for (const size_t axis : permutation(c)) axes.push_back(static_cast<int64_t>(axis) + 1);
  return {permute(c.arg(), axes)};
}

Variables batchBroadcast(const BatchContext& c) {
  if (!typeOf(c.arg(1)).isConcrete()) return {};
  const int64_t added = elementCount(typeOf(c.arg(1)).sizes()) - c.rank();
  if (added < 0) return {broadcastTo(c.arg(), c.arg(1))};
  return {broadcastTo(expandDims(c.arg(), axisRange(1, 1 + added)), batchShape(c, c.arg(1)))};
}

const OpDef kExpandDims = [] {
  OpDef op = reshaping("expand_dims", expandDimsShape);
  op.batch = batchAlongAxesIn(1);
  return op;
}();

const OpDef kSqueeze = [] {
  OpDef op = reshaping("squeeze", squeezeShape);
  op.optionalOperands = 1;
  op.batch = [](const BatchContext& c) { return c.inputCount() == 1 ? batchByReshaping(c) : batchAlongAxesIn(1)(c); };
  return op;
}();

}  // namespace

const OpDef kIdentity = [] {
  OpDef op = reshaping("identity", sameShape);
  op.operands = {Role::data};
  op.traits.elementwise = true;
  op.doDiff = [](const GradContext& c) { return Variables{c.grad()}; };
  op.batch = batchLeadingAxes;
  return op;
}();

const OpDef kReshape = [] {
  OpDef op = reshaping("reshape", reshapeShape);
  op.attributes = {{"zeroKeepsSize", false}};
  return op;
}();

const OpDef kPermute{
    .name = "permute",
    .traits = {.movesData = true, .guardsSizes = true},
    .operands = {Role::data},
    .attributes = {{"axes", Sizes{}}},
    .inferTypes = sameType(Kinds::any),
    .inferShapes = permuteShape,
    .doDiff = permuteGradient,
    .batch = batchPermute,
    .view = [](const InferContext& c, const Layout& layout, const Sizes&) { return layout.permuted(permutation(c)); },
};

const OpDef kBroadcast{
    .name = "broadcast",
    .traits = {.movesData = true, .guardsSizes = true},
    .operands = {Role::data, Role::shape},
    .inferTypes = sameType(Kinds::any),
    .inferShapes =
        [](const InferContext& c) {
          const std::optional<Shape> result = broadcastShapes(c.shape(), c.dims(1));
          if (!result) fail("cannot broadcast {} to {}", c.type(), toString(c.dims(1)));
          return Shapes{result};
        },
    .doDiff = [](const GradContext& c) { return Variables{c.grad()}; },
    .batch = batchBroadcast,
    .view = [](const InferContext&, const Layout& layout, const Sizes& sizes) { return layout.broadcastTo(sizes); },
};

SDVariable identity(const SDVariable& x) { return applyOp(kIdentity, {x}); }
SDVariable reshape(const SDVariable& x, const IntList& sizes) { return applyOp(kReshape, {x, toVariable(sizes, x)}); }
SDVariable expandDims(const SDVariable& x, const IntList& axes) {
  return applyOp(kExpandDims, {x, toVariable(axes, x)});
}
SDVariable squeeze(const SDVariable& x, const Axes& axes) { return applyOp(kSqueeze, withAxes(x, axes)); }
SDVariable permute(const SDVariable& x, const std::vector<int64_t>& axes) {
  return applyOp(kPermute, {x}, {{"axes", axes}});
}
SDVariable broadcastTo(const SDVariable& x, const IntList& sizes) {
  return applyOp(kBroadcast, {x, toVariable(sizes, x)});
}
SDVariable zerosLike(const SDVariable& x) { return broadcastTo(scalarLike(x, 0), shape(x)); }
SDVariable onesLike(const SDVariable& x) { return broadcastTo(scalarLike(x, 1), shape(x)); }

SDVariable transpose(const SDVariable& x) {
  Sizes axes(x.getShape().size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  return permute(x, axes);
}

void registerShapes(OpRegistry& registry) {
  registry.add({&kIdentity, &kReshape, &kExpandDims, &kSqueeze, &kPermute, &kBroadcast});
}

}  // namespace dodiff
