// The decompositions use the f32 kernels, on whole numbers that f32 holds exactly.

#include "ops/nn/integer_products.h"

#include <algorithm>

#include <dodiff/cnn.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "ops/nn/convolution.h"
#include "ops/nn/quantization.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

// A sum of more parts is better done in one piece, in f64.
constexpr int64_t kMostParts = 256;

/// A function that sums products of its operands' elements, and how to give it only some of them.
struct SumOfProducts {
  std::function<SDVariable(const SDVariable&, const SDVariable&)> whole;
  /// The sum over the items from `begin` up to `end`.
  std::function<SDVariable(int64_t begin, int64_t end)> part;
  Dim items;
  Dim termsPerItem;
};

SDVariable exactly(const SumOfProducts& sum, const SDVariable& a, const SDVariable& b) {
  const int64_t step = sum.termsPerItem.isNumber() ? kExactTerms / std::max<int64_t>(sum.termsPerItem.number(), 1) : 0;
  if (step == 0 || !sum.items.isNumber() || sum.items.number() > step * kMostParts) {
    return castTo(castTo(sum.whole(castTo(a, DType::f64), castTo(b, DType::f64)), DType::i64), DType::i32);
  }
  const int64_t items = sum.items.number();
  if (items <= step) return castTo(sum.whole(a, b), DType::i32);
  SDVariable total;
  for (int64_t begin = 0; begin < items; begin += step) {
    // The last part runs to the end of both operands, so that a difference in their sizes is noticed.
    const SDVariable part = castTo(sum.part(begin, begin + step < items ? begin + step : INT64_MAX), DType::i32);
    total = total ? total + part : part;
  }
  return total;
}

SDVariable between(const SDVariable& x, int64_t axis, int64_t begin, int64_t end) {
  return stridedSlice(x, {begin}, {end}, {1}, {axis});
}

/// Some channels of each of an image's groups.
SDVariable channelsOfGroups(const SDVariable& x, int64_t groups, int64_t begin, int64_t end) {
  const SDVariable grouped = reshape(x, joinSizes({sizeAt(x, 0), groups, sizeAt(x, 1) / groups, sizesOf(x, 2)}));
  const SDVariable some = between(grouped, 2, begin, end);
  return reshape(some, joinSizes({sizeAt(x, 0), groups * sizeAt(some, 2), sizesOf(x, 2)}));
}

SDVariable centredOperand(const BuildContext& c, size_t input) { return centred(c.arg(input), c.arg(input + 2)); }

/// For a depth that is free: the parts of each sum are a further axis of the batch.
SDVariable productOfParts(const SDVariable& a, const SDVariable& b) {
  const SDVariable depth = sizeAt(b, -2);
  const SDVariable parts = (depth / kExactTerms) + 1;
  const SDVariable length = (depth + parts - 1) / parts;
  const auto inParts = [&](const SDVariable& x, int64_t axis) {
    const SDVariable padded = nn::pad(x, {0}, joinSizes({(parts * length) - depth}), {.axes = {axis}});
    return reshape(padded, joinSizes({sizesOf(x, 0, axis), parts, length, sizesOf(x, axis + 1)}));
  };
  Sizes partsFirst = axisRange(0, a.rank() + 1);
  std::swap(partsFirst[a.rank() - 2], partsFirst[a.rank() - 1]);
  const SDVariable sums = mmul(permute(inParts(a, a.rank() - 1), partsFirst), inParts(b, b.rank() - 2));
  return sum(castTo(sums, DType::i32), {-3});
}

SDVariable exactProduct(const BuildContext& c) {
  const SDVariable a = centredOperand(c, 0);
  const SDVariable b = centredOperand(c, 1);
  if (a.hasRank() && b.hasRank() && !b.getShape()[b.rank() - 2].isNumber()) return productOfParts(a, b);
  const auto part = [&](int64_t begin, int64_t end) {
    return mmul(between(a, -1, begin, end), between(b, -2, begin, end));
  };
  return exactly({mmul, part, b.hasRank() ? b.getShape()[b.rank() - 2] : Dim::unknown(), 1}, a, b);
}

SDVariable convolvedAs(const NodeContext& c, const SDVariable& image, const SDVariable& filters) {
  Attributes attributes;
  for (const auto& [name, value] : c.attributes()) {
    if (name != "to") attributes.set(name, value);
  }
  attributes.set("exact", true);
  return applyOp(kConv, {image, filters}, attributes);
}

SDVariable exactConv(const BuildContext& c) {
  const SDVariable x = centredOperand(c, 0);
  const SDVariable weights = centredOperand(c, 1);
  const auto whole = std::bind_front(convolvedAs, std::cref(c));
  const auto part = [&](int64_t begin, int64_t end) {
    return whole(channelsOfGroups(x, c.attr<int64_t>("groups"), begin, end), between(weights, 1, begin, end));
  };
  const Shape shape = weights.hasRank() && weights.rank() > 2 ? weights.getShape() : unknownShape(3);
  return exactly({whole, part, shape[1], elementCount(spatialPart(shape))}, x, weights);
}

DTypes productType(const InferContext& c) {
  for (const size_t input : {0, 1}) {
    if (!isInteger(c.dtype(input)) || byteSize(c.dtype(input)) != 1)
      fail("needs i8 or u8 elements, but got {}", c.type(input));
    if (c.dtype(input + 2) != c.dtype(input))
      fail("{} cannot have the zero point {}", c.type(input), c.type(input + 2));
  }
  const auto to = c.attr<DType>("to");
  if (to != DType::i32 && to != DType::f32) fail("its sums are i32 or f32, not {}", to);
  return {to};
}

void checkZeroPoints(const InferContext& c) {
  for (const size_t input : {0, 1}) {
    if (!c.type(input).shape || !c.type(input + 2).shape) continue;
    const std::optional<Shape> both = broadcastShapes(c.shape(input), c.shape(input + 2));
    if (!both || !canMatch(*both, c.shape(input)))
      fail("the zero point {} does not fit {}", c.type(input + 2), c.type(input));
  }
}

/// `op` is the same on floats, and `sums` gives the results in i32.
OpDef integerProduct(std::string name, const OpDef* op, Attributes attributes, SDVariable (*sums)(const BuildContext&),
                     SDVariable (*onFloats)(const NodeContext&, const SDVariable&, const SDVariable&)) {
  attributes.set("to", DType::i32);
  return {.name = std::move(name),
          .traits = {.guardsSizes = true},
          .operands = {Role::data, Role::data, Role::data, Role::data},
          .attributes = std::move(attributes),
          .inferTypes = productType,
          .inferShapes =
              [op](const InferContext& c) {
                checkZeroPoints(c);
                return op->inferShapes(c);
              },
          .doDiff = gradientOf(
              [onFloats](const BuildContext& c) { return onFloats(c, centredOperand(c, 0), centredOperand(c, 1)); }),
          .decompose = [sums](const BuildContext& c) { return Variables{castTo(sums(c), c.attr<DType>("to"))}; }};
}

Variables withZeroPoints(const SDVariable& a, const SDVariable& b, const SDVariable& aZero, const SDVariable& bZero) {
  return {a, b, zeroPointOr(aZero, a, a.dataType()), zeroPointOr(bZero, b, b.dataType())};
}

}  // namespace

const OpDef kIntegerMmul =
    integerProduct("integer_mmul", &kMmul, {}, exactProduct,
                   [](const NodeContext&, const SDVariable& a, const SDVariable& b) { return mmul(a, b); });
const OpDef kIntegerConv = integerProduct("integer_conv", &kConv, convAttributes({}), exactConv, convolvedAs);

bool cannotOverflow(const Dim& terms) {
  return terms.isNumber() && terms.number() <= INT32_MAX / (UINT8_MAX * UINT8_MAX);
}

Dim termsOfSums(const Shape& weights, bool isConv) {
  return isConv ? elementCount(partOf(weights, 1)) : weights[weights.size() - 2];
}

SDVariable integerMmul(const SDVariable& a, const SDVariable& b, const SDVariable& aZero, const SDVariable& bZero) {
  if (a.hasRank() && a.rank() == 1)
    return squeeze(integerMmul(expandDims(a, {0}), b, aZero, bZero), {b.rank() > 1 ? -2 : -1});
  if (b.hasRank() && b.rank() == 1) return squeeze(integerMmul(a, expandDims(b, {1}), aZero, bZero), {-1});
  return applyOp(kIntegerMmul, withZeroPoints(a, b, aZero, bZero));
}

SDVariable integerConv(const SDVariable& x, const SDVariable& weights, const SDVariable& xZero,
                       const SDVariable& weightZero, const cnn::ConvConfig& config) {
  return applyOp(kIntegerConv, withZeroPoints(x, weights, xZero, weightZero), convAttributes(config));
}

void registerIntegerProducts(OpRegistry& registry) { registry.add({&kIntegerMmul, &kIntegerConv}); }

}  // namespace dodiff
