#include "ops/tensor/gather.h"

#include <algorithm>

#include "graph/graph.h"
#include "ops/support/elementwise.h"
#include "ops/support/named_choices.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"
#include "ops/tensor/move_rows.h"

namespace dodiff {
namespace {

constexpr NamedChoices<ScatterMode, 5> kMode{"mode", {"replace", "add", "mul", "max", "min"}};

/// A gather, and the scatter to the same places. Each is in the gradient of the other.
struct OpPair {
  OpPair(const Addressing& addressing, BatchRule batchGather, BatchRule batchScatter);

  OpDef gather;
  OpDef scatter;
};

DType checkTypes(const InferContext& c, Kinds kinds) {
  if (!isInteger(c.dtype(1))) fail("indices must be integers, but are {}", c.type(1));
  return checkOperands(c, kinds);
}

void gatherFrom(const Places& places, const EvalContext& c) {
  gatherRows(c.input().dataType(), c.input().bytes().data(), places, c.output().mutableBytes().data());
}

void scatterTo(const Places& places, const EvalContext& c) {
  const std::span<std::byte> result = c.output().mutableBytes();
  std::ranges::copy(c.input().bytes(), result.begin());
  scatterRows(c.input().dataType(), kMode.of(c), {c.input(2).bytes().data(), places.inOrder()}, places, result);
}

/// Builds gathers and scatters at the places of the node that is being differentiated.
class SamePlaces {
 public:
  SamePlaces(const OpPair& ops, const std::string& attribute, const GradContext& c)
      : ops_(&ops), attribute_(attribute, c.attr<int64_t>(attribute)), indices_(c.arg(1)) {}

  SDVariable gather(const SDVariable& x) const { return applyOp(ops_->gather, {x, indices_}, {attribute_}); }
  SDVariable scatter(const SDVariable& x, const SDVariable& updates, ScatterMode mode) const {
    return applyOp(ops_->scatter, {x, indices_, updates}, {attribute_, kMode.entry(mode)});
  }
  /// For each place, how many of its element and its updates have a property.
  SDVariable count(const SDVariable& inArray, const SDVariable& inUpdates) const {
    return scatter(castTo(inArray, DType::i32), castTo(inUpdates, DType::i32), ScatterMode::add);
  }

 private:
  const OpPair* ops_;
  Attributes::Entry attribute_;
  SDVariable indices_;
};

Variables replaceGradients(const SamePlaces& at, const GradContext& c) {
  const SDVariable serials = positionsOf(c.arg(2));
  const SDVariable last =
      at.scatter(broadcastTo(scalarLike(serials, 0), shape(c.arg())), serials, ScatterMode::replace);
  return {at.scatter(c.grad(), zerosLike(c.arg(2)), ScatterMode::replace),
          {},
          where(at.gather(last) == serials, at.gather(c.grad()), 0)};
}

Variables extremeGradients(const SamePlaces& at, const GradContext& c) {
  const auto isExtreme = [](const SDVariable& x, const SDVariable& extreme) { return (x == extreme) | (x != x); };
  const SDVariable inArray = isExtreme(c.arg(), c.out());
  const SDVariable inUpdates = isExtreme(c.arg(2), at.gather(c.out()));
  const SDVariable share = c.grad() / castTo(at.count(inArray, inUpdates), c.grad().dataType());
  return {where(inArray, share, 0), {}, where(inUpdates, at.gather(share), 0)};
}

/// Each factor gets the product of the others. The zeros are kept apart, so that nothing is divided by them.
Variables productGradients(const SamePlaces& at, const GradContext& c) {
  const auto nonzeros = [](const SDVariable& x) { return where(x == 0, 1, x); };
  const auto zeros = [](const SDVariable& x) { return where(x == 0, x, 0); };
  const SDVariable product = c.grad() * at.scatter(nonzeros(c.arg()), nonzeros(c.arg(2)), ScatterMode::mul);
  const SDVariable zeroCount = at.count(c.arg() == 0, c.arg(2) == 0);
  const SDVariable zeroSum = at.scatter(zeros(c.arg()), zeros(c.arg(2)), ScatterMode::add);
  const auto gradientOf = [&](const SDVariable& x, const auto& lined) {
    const SDVariable otherZeros = lined(zeroCount) - castTo(x == 0, DType::i32);
    // A lone other zero stays a factor, which makes second derivatives right.
    return where(otherZeros == 0, 1, where(otherZeros == 1, lined(zeroSum) - zeros(x), 0)) * lined(product) /
           nonzeros(x);
  };
  return {gradientOf(c.arg(), std::identity{}), {}, gradientOf(c.arg(2), [&](const SDVariable& v) {
            return at.gather(v);
          })};
}

Variables scatterGradients(const SamePlaces& at, const GradContext& c) {
  switch (kMode.of(c)) {
    case ScatterMode::replace:
      return replaceGradients(at, c);
    case ScatterMode::add:
      return {c.grad(), {}, at.gather(c.grad())};
    case ScatterMode::mul:
      return productGradients(at, c);
    default:
      return extremeGradients(at, c);
  }
}

Shapes scatterShape(const Addressing& addressing, const InferContext& c) {
  try {
    const Shape picked = addressing.pickedShape(c);
    if (!canMatch(picked, c.shape(2))) {
      fail("the indices {} into {} need updates of shape {}, but got {}", c.type(1), c.type(), toString(picked),
           c.type(2));
    }
    // An empty result is never computed, so nothing else would look at these indices.
    if (const Dim count = elementCount(picked);
        areEqual(elementCount(c.shape()), 0) == true && areEqual(count, 0) == false)
      fail("the indices {} are out of range for {}, which is empty", c.type(1), c.type());
  } catch (const InferContext::RankUnknown&) {
    // The check is repeated on real sizes.
    if (Guards::current() != nullptr) throw;
  }
  return {c.shape()};
}

Variables scatterForward(const ForwardContext& c) {
  const bool isLinear = kMode.of(c) == ScatterMode::replace || kMode.of(c) == ScatterMode::add;
  return isLinear ? linearForward(c) : Variables{};
}

/// For a gather or scatter of slices whose indices the examples share.
Variables batchAtSharedSlices(const BatchContext& c) {
  if (c.isBatched(1)) return {};
  Variables operands = batchedOperands(c);
  operands[1] = c.arg(1);
  Attributes attributes = c.attributes();
  attributes.set("axis", batchAxis(c.attr<int64_t>("axis")));
  return applyAll(*c.node().op, operands, attributes);
}

Variables batchGatherOfSlices(const BatchContext& c) {
  if (!c.isBatched(1)) return batchAtSharedSlices(c);
  const auto axis = static_cast<int64_t>(normalizeAxis(c.attr<int64_t>("axis"), c.rank()));
  if (!c.isBatched(0)) return {moveAxis(gather(c.arg(), c.arg(1), axis), axis, 0)};
  const SDVariable picked = gatherNd(moveAxis(c.arg(), axis + 1, 1), expandDims(c.arg(1), {-1}), 1);
  // The axes before the indexed one return to their place before those of the indices.
  Sizes order = axisRange(0, picked.rank());
  std::rotate(order.begin() + 1, order.begin() + 1 + c.rank(1), order.begin() + 1 + c.rank(1) + axis);
  return {permute(picked, order)};
}

Variables batchAtCoordinates(const BatchContext& c) {
  Attributes attributes = c.attributes();
  attributes.set("batchDims", c.attr<int64_t>("batchDims") + 1);
  return applyAll(*c.node().op, batchedOperands(c), attributes);
}

OpPair::OpPair(const Addressing& addressing, BatchRule batchGather, BatchRule batchScatter) {
  const auto evalBy = [&addressing](void (*move)(const Places&, const EvalContext&)) {
    return [&addressing, move](const EvalContext& c) {
      const Tensor indices = asPlainIndices(c.input(1));
      move(addressing.places(c.input().shape(), indices, c.attr<int64_t>(addressing.attribute)), c);
    };
  };
  gather = {
      .name = "gather" + addressing.suffix,
      .traits = {.movesData = true, .guardsSizes = true},
      .operands = {Role::data, Role::selector},
      .attributes = {{addressing.attribute, int64_t{0}}},
      .inferTypes = [](const InferContext& c) { return DTypes{checkTypes(c, Kinds::any)}; },
      .inferShapes = [&addressing](const InferContext& c) { return Shapes{addressing.pickedShape(c)}; },
      .doDiff =
          [this, &addressing](const GradContext& c) {
            const SamePlaces at(*this, addressing.attribute, c);
            return Variables{at.scatter(zerosLike(c.arg()), c.grad(), ScatterMode::add)};
          },
      .batch = std::move(batchGather),
      .eval = evalBy(gatherFrom),
  };
  scatter = {
      .name = "scatter" + addressing.suffix,
      .traits = {.guardsSizes = true},
      .operands = {Role::data, Role::selector, Role::data},
      .attributes = {{addressing.attribute, int64_t{0}}, kMode.entry(ScatterMode::replace)},
      .inferTypes =
          [](const InferContext& c) {
            kMode.of(c);
            return DTypes{checkTypes(c, Kinds::any)};
          },
      .inferShapes = [&addressing](const InferContext& c) { return scatterShape(addressing, c); },
      .doDiff = [this,
                 &addressing](const GradContext& c) { return scatterGradients({*this, addressing.attribute, c}, c); },
      .forward = scatterForward,
      .batch = std::move(batchScatter),
      .eval = evalBy(scatterTo),
  };
}

const OpPair kSlices(bySlices(), batchGatherOfSlices, batchAtSharedSlices);
const OpPair kElements(byElements(), batchAlongAxis, batchAlongAxis);
const OpPair kCoordinates(byCoordinates(), batchAtCoordinates, batchAtCoordinates);

}  // namespace

const OpDef& kGather = kSlices.gather;
const OpDef& kGatherElements = kElements.gather;
const OpDef& kGatherNd = kCoordinates.gather;
const OpDef& kScatter = kSlices.scatter;
const OpDef& kScatterElements = kElements.scatter;
const OpDef& kScatterNd = kCoordinates.scatter;

bool isGather(const Node& node) { return node.is(kGather) || node.is(kGatherElements) || node.is(kGatherNd); }

bool isScatter(const Node& node) { return node.is(kScatter) || node.is(kScatterElements) || node.is(kScatterNd); }

bool isScatterAdd(const Node& node) { return isScatter(node) && scatterModeOf(node) == ScatterMode::add; }

ScatterMode scatterModeOf(const Node& scatter) { return kMode.of(NodeContext(scatter)); }

const Addressing& addressingOf(const Node& node) {
  if (node.is(kGather) || node.is(kScatter)) return bySlices();
  return node.is(kGatherNd) || node.is(kScatterNd) ? byCoordinates() : byElements();
}

SDVariable gather(const SDVariable& x, const SDVariable& indices, int64_t axis) {
  return applyOp(kGather, {x, indices}, {{"axis", axis}});
}

SDVariable gatherElements(const SDVariable& x, const SDVariable& indices, int64_t axis) {
  return applyOp(kElements.gather, {x, indices}, {{"axis", axis}});
}

SDVariable gatherNd(const SDVariable& x, const SDVariable& indices, int64_t batchDims) {
  return applyOp(kCoordinates.gather, {x, indices}, {{"batchDims", batchDims}});
}

SDVariable scatter(const SDVariable& x, const SDVariable& indices, const SDVariable& updates, int64_t axis,
                   ScatterMode mode) {
  return applyOp(kScatter, {x, indices, updates}, {{"axis", axis}, kMode.entry(mode)});
}

SDVariable scatterElements(const SDVariable& x, const SDVariable& indices, const SDVariable& updates, int64_t axis,
                           ScatterMode mode) {
  return applyOp(kScatterElements, {x, indices, updates}, {{"axis", axis}, kMode.entry(mode)});
}

SDVariable scatterNd(const SDVariable& x, const SDVariable& indices, const SDVariable& updates, ScatterMode mode) {
  return applyOp(kScatterNd, {x, indices, updates}, {kMode.entry(mode)});
}

void registerGather(OpRegistry& registry) {
  for (const OpPair* ops : {&kSlices, &kElements, &kCoordinates}) registry.add({&ops->gather, &ops->scatter});
}

}  // namespace dodiff
