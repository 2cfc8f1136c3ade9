#include "ops/math/reduce.h"

#include <limits>

#include "graph/tensor/convert.h"
#include "ops/support/elementwise.h"
#include "ops/support/half_precision.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

Shapes reducedShape(const InferContext& c) {
  const bool keep = c.attr<bool>("keepDims");
  if (c.inputCount() == 1) return {Shape(keep ? c.rank() : 0, 1)};
  if (c.dims(1).size() > c.rank()) fail("cannot reduce {} over {} axes", c.type(), c.dims(1).size());
  const std::optional<Sizes> axes = c.ints(1);
  if (!axes) return {unknownShape(keep ? c.rank() : c.rank() - c.dims(1).size())};
  const std::vector<bool> reduced = axisMask(*axes, c.rank());
  Shape result;
  for (size_t axis = 0; axis < c.rank(); ++axis) {
    if (!reduced[axis] || keep) result.push_back(reduced[axis] ? Dim(1) : c.shape()[axis]);
  }
  return {result};
}

/// An op along axes that still lacks its implementation.
OpDef alongAxes(std::string name, Kinds kinds, SDVariable (*gradient)(const GradContext&)) {
  return {.name = std::move(name),
          .traits = {.reduction = true},
          .operands = {Role::data, Role::shape},
          .optionalOperands = 1,
          .attributes = {{"keepDims", false}},
          .inferTypes = sameType(kinds),
          .inferShapes = reducedShape,
          .doDiff = [gradient](const GradContext& c) { return Variables{gradient(c)}; },
          .batch = batchAlongAxesIn(1)};
}

OpDef linear(OpDef op) {
  op.forward = linearForward;
  return op;
}

/// The place of each operand element's result.
Layout resultPlaces(const EvalContext& c) {
  const Sizes& sizes = c.input().shape();
  const std::vector<bool> reduced =
      c.inputCount() > 1 ? axisMask(c.ints(1), sizes.size()) : std::vector(sizes.size(), true);
  Sizes kept = sizes;
  for (size_t axis = 0; axis < kept.size(); ++axis) kept[axis] = reduced[axis] ? 1 : kept[axis];
  return Layout::rowMajor(kept).broadcastTo(sizes);
}

/// `start` is the result for no elements, and saturates to the element type. Floats accumulate in double.
template <Kinds kinds, class Combine>
OpDef reduction(std::string name, double start, Combine combine, SDVariable (*gradient)(const GradContext&)) {
  OpDef op = alongAxes(std::move(name), kinds, gradient);
  op.eval = [=](const EvalContext& c) {
    const DType totalType = isFloat(c.input().dataType()) ? DType::f64 : c.input().dataType();
    Tensor totals = Tensor::full(totalType, c.output().shape(), totalType == DType::boolean ? start > 0 : start);
    dispatch<kinds>(c.input().dataType(), [&]<class T>() {
      using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
      const T* in = c.input().values<T>().data();
      Total* out = totals.mutableValues<Total>().data();
      forEachRow({Layout::rowMajor(c.input().shape()), resultPlaces(c)}, [&](const Row& row) {
        for (int64_t i = 0; i < row.length; ++i) {
          Total& total = out[row.at(1, i)];
          total = static_cast<Total>(combine(total, static_cast<Total>(in[row.at(0, i)])));
        }
      });
    });
    convertInto(totals, c.output());
  };
  return op;
}

KeepDims keepDimsOf(const NodeContext& c) { return c.attr<bool>("keepDims") ? KeepDims::yes : KeepDims::no; }

/// A value shaped like the result, made to broadcast against the operand.
SDVariable lined(const GradContext& c, const SDVariable& reduced) {
  return c.attr<bool>("keepDims") || c.inputCount() == 1 ? reduced : expandDims(reduced, c.arg(1));
}

SDVariable spread(const GradContext& c, const SDVariable& reduced) {
  return broadcastTo(lined(c, reduced), shape(c.arg()));
}

/// The number of elements of `x` that each element of `reduced` stands for.
SDVariable countOf(const SDVariable& reduced, const SDVariable& x) {
  return castTo(size(x) / maximum(size(reduced), 1), countingType(x.dataType()));
}

SDVariable dividedByCount(const SDVariable& reduced, const SDVariable& x) {
  return castTo(castTo(reduced, countingType(x.dataType())) / countOf(reduced, x), x.dataType());
}

SDVariable extremeGradient(const GradContext& c) {
  const SDVariable& x = c.arg();
  const DType wide = countingType(x.dataType());
  const SDVariable isExtreme = (x == lined(c, c.out())) | (x != x);
  const SDVariable ties = sum(castTo(isExtreme, wide), axesOf(c), KeepDims::yes);
  return where(isExtreme, castTo(castTo(lined(c, c.grad()), wide) / ties, x.dataType()), 0);
}

/// The product of the other elements. The zeros are kept apart, so that nothing is divided by them. The product of
/// all is taken in f64, since it may leave the type's range where that of the others does not.
SDVariable prodGradient(const GradContext& c) {
  const SDVariable& x = c.arg();
  const SDVariable isZero = x == 0;
  const auto overOthers = [&](const SDVariable& v) { return sum(v, axesOf(c), KeepDims::yes) - v; };
  const SDVariable nonzeros = castTo(where(isZero, 1, x), DType::f64);
  const SDVariable otherZeros = overOthers(castTo(isZero, countingType(x.dataType())));
  // A lone other zero stays a factor, which makes second derivatives right.
  const SDVariable zeroFactor = where(otherZeros == 0, 1, where(otherZeros == 1, overOthers(where(isZero, x, 0)), 0));
  return lined(c, c.grad()) * zeroFactor * castTo(prod(nonzeros, axesOf(c), KeepDims::yes) / nonzeros, x.dataType());
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Sums the quotients and the remainders apart, since the sum of the elements may overflow.
SDVariable meanOfWideIntegers(const BuildContext& c) {
  const auto total = [&](const SDVariable& terms) { return sum(terms, axesOf(c), keepDimsOf(c)); };
  const SDVariable& x = c.arg();
  const SDVariable count = countOf(total(x), x);
  const SDVariable remainders = total(fmod(x, count));
  const SDVariable whole = total(x / count) + remainders / count;
  const SDVariable rest = fmod(remainders, count);
  return where(sign(whole) * sign(rest) < 0, whole - sign(whole), whole);
}

SDVariable decomposeMean(const BuildContext& c) {
  const SDVariable& x = c.arg();
  if (x.dataType() == DType::i64 || x.dataType() == DType::u64) return meanOfWideIntegers(c);
  const SDVariable quotient = dividedByCount(sum(castTo(x, countingType(x.dataType())), axesOf(c), keepDimsOf(c)), x);
  if (!isFloat(x.dataType())) return quotient;
  // A sum of equal values rounds, and a norm would blow that error up. The extremes take no pass of their own.
  const SDVariable largest = max(x, axesOf(c), keepDimsOf(c));
  return where(min(x, axesOf(c), keepDimsOf(c)) == largest, largest, quotient);
}

/// A slice whose squares would overflow or vanish is scaled by a power of two, which rounds nothing.
SDVariable decomposeNorm2(const BuildContext& c) {
  const SDVariable x = widened(c.arg());
  const double bound = x.dataType() == DType::f64 ? 0x1p400 : 0x1p40;
  const double step = x.dataType() == DType::f64 ? 0x1p600 : 0x1p88;
  const SDVariable peak = max(abs(x), axesOf(c), KeepDims::yes);
  const SDVariable scale = where(peak > bound, 1 / step, where(peak < 1 / bound, step, scalarLike(x, 1)));
  const SDVariable norm = sqrt(sum(square(x * scale), axesOf(c), keepDimsOf(c)));
  return castTo(norm / reshape(scale, shape(norm)), c.arg().dataType());
}

/// exp(x - peak), which is 1 also where both are the same infinity.
SDVariable relativeExp(const SDVariable& x, const SDVariable& peak) {
  return exp(where(isInf(peak) & (x == peak), 0, x - peak));
}

SDVariable logSumExpGradient(const GradContext& c) {
  const SDVariable x = castTo(c.arg(), countingType(c.arg().dataType()));
  const SDVariable weights = relativeExp(x, max(x, axesOf(c), KeepDims::yes));
  return lined(c, c.grad()) * castTo(weights / sum(weights, axesOf(c), KeepDims::yes), c.arg().dataType());
}

const OpDef kLogSumExp =
    composite(alongAxes("log_sum_exp", Kinds::floating, logSumExpGradient), [](const BuildContext& c) {
      const SDVariable peak = max(c.arg(), axesOf(c), KeepDims::yes);
      const SDVariable total = sum(relativeExp(c.arg(), peak), axesOf(c), keepDimsOf(c));
      return reshape(peak, shape(total)) + log(total);
    });

/// The distances from the mean, in a type that can sum their squares.
SDVariable deviations(const SDVariable& x, const Axes& axes) {
  if (!isFloat(x.dataType())) fail("a variance needs floating-point elements, but {:?} is {}", x.name(), typeOf(x));
  const auto centered = [&](const SDVariable& values) { return values - mean(values, axes, KeepDims::yes); };
  // The second mean is what rounding took from the first.
  return centered(centered(widened(x)));
}

SDVariable degreesOfFreedom(const SDVariable& reduced, const SDVariable& x, double correction) {
  return maximum(countOf(reduced, x) - correction, 0);
}

Shapes sumToShape(const InferContext& c) {
  const Shape target = c.dims(1);
  const auto becomes = [](const Dim& a, const Dim& b) {
    return a == 1 || areEqual(a, b) != false || areEqual(a, 1) != false;
  };
  if (c.type().shape &&
      (target.size() > c.rank() || !std::equal(target.rbegin(), target.rend(), c.shape().rbegin(), becomes))) {
    fail("{} is not a broadcast of the shape {}", c.type(), toString(target));
  }
  return {target};
}

Variables decomposeSumTo(const BuildContext& c) {
  const Shape from = c.arg().getShape();
  const Shape to = knownDims(c.arg(1));
  const size_t lead = from.size() - to.size();
  Sizes axes;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Dim kept = axis < lead ? 1 : to[axis - lead];
    if (kept == 1 ? from[axis] != 1 : areEqual(from[axis], kept) != true) axes.push_back(static_cast<int64_t>(axis));
  }
  return {reshape(axes.empty() ? c.arg() : sum(c.arg(), axes), to)};
}

Variables batchSumTo(const BatchContext& c) {
  if (!typeOf(c.arg(1)).isConcrete()) return {};
  const int64_t missing = c.rank() - lengthOf(c.arg(1));
  const SDVariable sizes = batchShape(c, c.arg(1));
  if (missing == 0) return {sumTo(c.arg(), sizes)};
  const SDVariable leadingSums = sum(c.arg(), axisRange(1, 1 + missing));
  return {sumTo(leadingSums, sizes)};
}

SDVariable reduce(const OpDef& op, const SDVariable& x, const Axes& axes, KeepDims keep) {
  return applyOp(op, withAxes(x, axes), {{"keepDims", keep == KeepDims::yes}});
}

}  // namespace

const OpDef kSum =
    linear(reduction<Kinds::numeric>("sum", 0, std::plus{}, [](const GradContext& c) { return spread(c, c.grad()); }));

const OpDef kProd = reduction<Kinds::numeric>("prod", 1, std::multiplies{}, prodGradient);

const OpDef kMax = reduction<Kinds::any>("max", -kInfinity, kLarger, extremeGradient);
const OpDef kMin = reduction<Kinds::any>("min", kInfinity, kSmaller, extremeGradient);

const OpDef kMean =
    composite(linear(alongAxes("mean", Kinds::numeric,
                               [](const GradContext& c) { return spread(c, dividedByCount(c.grad(), c.arg())); })),
              decomposeMean);

const OpDef kNorm2 = composite(alongAxes("norm2", Kinds::floating,
                                         [](const GradContext& c) {
                                           const SDVariable norm = lined(c, c.out());
                                           return lined(c, c.grad()) * where(norm == 0, 0, c.arg() / norm);
                                         }),
                               decomposeNorm2);

const OpDef kSumTo{
    .name = "sum_to",
    .traits = {.handlesHalves = true, .guardsSizes = true},
    .operands = {Role::data, Role::shape},
    .inferTypes = sameType(Kinds::numeric),
    .inferShapes = sumToShape,
    .doDiff = [](const GradContext& c) { return Variables{broadcastTo(c.grad(), shape(c.arg()))}; },
    .forward = linearForward,
    .batch = batchSumTo,
    .decompose = decomposeSumTo,
};

SDVariable sum(const SDVariable& x, const Axes& axes, KeepDims keep) { return reduce(kSum, x, axes, keep); }
SDVariable prod(const SDVariable& x, const Axes& axes, KeepDims keep) { return reduce(kProd, x, axes, keep); }
SDVariable mean(const SDVariable& x, const Axes& axes, KeepDims keep) { return reduce(kMean, x, axes, keep); }
SDVariable max(const SDVariable& x, const Axes& axes, KeepDims keep) { return reduce(kMax, x, axes, keep); }
SDVariable min(const SDVariable& x, const Axes& axes, KeepDims keep) { return reduce(kMin, x, axes, keep); }
SDVariable norm2(const SDVariable& x, const Axes& axes, KeepDims keep) { return reduce(kNorm2, x, axes, keep); }
SDVariable sumTo(const SDVariable& x, const SDVariable& sizes) { return applyOp(kSumTo, {x, sizes}); }
SDVariable logSumExp(const SDVariable& x, const Axes& axes, KeepDims keep) { return reduce(kLogSumExp, x, axes, keep); }
SDVariable norm1(const SDVariable& x, const Axes& axes, KeepDims keep) { return sum(abs(x), axes, keep); }
SDVariable squaredNorm(const SDVariable& x, const Axes& axes, KeepDims keep) {
  return roundedOnce({x}, [&](auto& x) { return sum(square(x), axes, keep); });
}
SDVariable normMax(const SDVariable& x, const Axes& axes, KeepDims keep) { return maximum(max(abs(x), axes, keep), 0); }
SDVariable any(const SDVariable& x, const Axes& axes, KeepDims keep) {
  return max(castTo(x, DType::boolean), axes, keep);
}
SDVariable all(const SDVariable& x, const Axes& axes, KeepDims keep) {
  return min(castTo(x, DType::boolean), axes, keep);
}

SDVariable variance(const SDVariable& x, const Axes& axes, KeepDims keep, double correction) {
  const SDVariable total = squaredNorm(deviations(x, axes), axes, keep);
  return castTo(total / degreesOfFreedom(total, x, correction), x.dataType());
}

SDVariable standardDeviation(const SDVariable& x, const Axes& axes, KeepDims keep, double correction) {
  const SDVariable norm = norm2(deviations(x, axes), axes, keep);
  return castTo(norm / sqrt(degreesOfFreedom(norm, x, correction)), x.dataType());
}

SDVariable clipByNorm(const SDVariable& x, const Operand& limit, const Axes& axes) {
  // A limit that is a number stays as it is, also where the type of x cannot hold it.
  const auto* variable = std::get_if<SDVariable>(&limit.content());
  return roundedOnce({x, variable != nullptr ? *variable : SDVariable()}, [&](auto& x, auto& given) {
    const Operand bound = given ? Operand(given) : limit;
    // In units of the largest element, since the norm or `bound / norm` may be out of the type's range.
    const SDVariable peak = normMax(x, axes, KeepDims::yes);
    const SDVariable unit = where(isFinite(peak) & (peak > 0), peak, 1);
    const SDVariable scaled = x / unit;
    const SDVariable norm = norm2(scaled, axes, KeepDims::yes);
    return where(norm * unit <= bound, x, scaled * (bound / norm));
  });
}

void registerReductions(OpRegistry& registry) {
  registry.add({&kSum, &kProd, &kMax, &kMin, &kMean, &kNorm2, &kLogSumExp, &kSumTo});
}

}  // namespace dodiff
