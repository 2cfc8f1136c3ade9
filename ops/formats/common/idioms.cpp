#include "ops/formats/common/idioms.h"

#include <algorithm>
#include <bit>

#include <dodiff/indexing.h>

#include "graph/settable.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/sizes.h"

namespace dodiff::idioms {
namespace {

/// Counts the axes of a list with an ellipsis: from the front up to it, and from the back after it.
Sizes axesAroundEllipsis(const std::vector<bool>& isAxis, size_t ellipsis) {
  Sizes axes(isAxis.size());
  int64_t next = 0;
  for (size_t i = 0; i < std::min(ellipsis, axes.size()); ++i) axes[i] = isAxis[i] ? next++ : 0;
  next = 0;
  for (size_t end = axes.size(); end > ellipsis + 1; --end) axes[end - 1] = isAxis[end - 1] ? --next : 0;
  return axes;
}

bool hasBit(int64_t mask, size_t i) { return ((mask >> i) & 1) != 0; }

/// Applies item i of a slice's bounds along `axis`.
SDVariable withinBounds(const SDVariable& x, const SDVariable& begin, const SDVariable& end, int64_t stride,
                        const SliceMasks& masks, size_t i, int64_t axis) {
  if (hasBit(masks.begin, i) && hasBit(masks.end, i) && stride == 1) return x;
  const auto bound = [&](const SDVariable& list, int64_t mask, int64_t leftOut) {
    return hasBit(mask, i) ? toVariable({leftOut}, x) : expandDims(castTo(component(list, i), DType::i64), {0});
  };
  return stridedSlice(x, bound(begin, masks.begin, stride > 0 ? 0 : -1),
                      bound(end, masks.end, stride > 0 ? INT64_MAX : INT64_MIN), {stride}, {axis});
}

}  // namespace

Sizes fixedIntegers(const SDVariable& list) {
  const Tensor* known = knownValue(list);
  if (known == nullptr || !isInteger(known->dataType())) {
    fail("its input {:?} must hold integers that are the same in every run", list.name());
  }
  if (valueMayChange(list)) fixValue(list, "an imported op takes its axes or sizes from it");
  return toVector<int64_t>(*known);
}

int64_t fixedInteger(const SDVariable& scalar) {
  const Sizes items = fixedIntegers(scalar);
  if (items.size() != 1) fail("its input {:?} must be one integer, but is {}", scalar.name(), typeOf(scalar));
  return items[0];
}

SDVariable onImage(const SDVariable& x, size_t rank, Channels channels,
                   const std::function<SDVariable(const SDVariable&)>& builder) {
  if (channels == Channels::first) return builder(x);
  Sizes toFirst = axisRange(0, static_cast<int64_t>(rank));
  Sizes toLast = toFirst;
  std::rotate(toFirst.begin() + 1, toFirst.end() - 1, toFirst.end());
  std::rotate(toLast.begin() + 1, toLast.begin() + 2, toLast.end());
  return permute(builder(permute(x, toFirst)), toLast);
}

SDVariable kernelLast(const SDVariable& weights, size_t rank) {
  Sizes axes = axisRange(0, static_cast<int64_t>(rank));
  std::ranges::rotate(axes, axes.end() - 2);
  std::swap(axes[0], axes[1]);
  return permute(weights, axes);
}

SDVariable depthwiseConv(const SDVariable& x, const SDVariable& weights, const SDVariable& bias,
                         cnn::ConvConfig config) {
  config.groups = fixedInteger(sizeAt(weights, 1));
  const SDVariable filters = reshape(permute(weights, {1, 0, 2, 3}), joinSizes({-1, 1, sizesOf(weights, 2)}));
  return cnn::conv(x, filters, bias, config);
}

SDVariable localResponse(const SDVariable& x, int64_t radius, double bias, double alpha, double beta) {
  const int64_t size = ((Dim(radius) * 2) + 1).number();
  const cnn::LrnConfig config{.size = size, .alpha = alpha * static_cast<double>(size), .beta = beta, .bias = bias};
  return onImage(x, 4, Channels::last,
                 [&](const SDVariable& image) { return cnn::localResponseNormalization(image, config); });
}

SDVariable maskedSlice(const SDVariable& x, const SDVariable& begin, const SDVariable& end, const Sizes& strides,
                       const SliceMasks& masks) {
  const size_t count = strides.size();
  if (lengthOf(begin) != std::ssize(strides) || lengthOf(end) != std::ssize(strides) || count > 63) {
    fail("begin {}, end {} and strides {} do not go together", typeOf(begin), typeOf(end), toString(strides));
  }
  if (std::popcount(static_cast<uint64_t>(masks.ellipsis)) > 1) fail("a slice can have only one ellipsis");
  const size_t ellipsis = std::countr_zero(static_cast<uint64_t>(masks.ellipsis));
  std::vector<bool> isInOperand;
  std::vector<bool> isInResult;
  for (size_t i = 0; i < count; ++i) {
    isInOperand.push_back(i != ellipsis && !hasBit(masks.newAxis, i));
    isInResult.push_back(i != ellipsis && (hasBit(masks.newAxis, i) || !hasBit(masks.shrink, i)));
  }
  const Sizes from = axesAroundEllipsis(isInOperand, ellipsis);
  const Sizes to = axesAroundEllipsis(isInResult, ellipsis);

  SDVariable result = x;
  Sizes added;
  // An axis that goes shifts only those that lie further from its end, so these come first.
  std::vector<size_t> indexed;
  for (size_t i = 0; i < count; ++i) {
    if (isInResult[i] && !isInOperand[i]) added.push_back(to[i]);
    if (isInOperand[i] && !isInResult[i]) indexed.insert(i < ellipsis ? indexed.begin() : indexed.end(), i);
    if (isInOperand[i] && isInResult[i]) result = withinBounds(result, begin, end, strides[i], masks, i, from[i]);
  }
  for (const size_t i : indexed) result = gather(result, component(begin, i), from[i]);
  return added.empty() ? result : expandDims(result, added);
}

SDVariable concatWithAxisLast(const ForeignNode& n) {
  const size_t axis = std::max<size_t>(n.inputs().size(), 1) - 1;
  return concat(partOf(n.inputs(), 0, axis), fixedInteger(n[axis]));
}

Variables splitWithRest(const SDVariable& x, const SDVariable& sizes, int64_t axis) {
  const SDVariable given = castTo(sizes, DType::i64);
  const Tensor* known = knownValue(given);
  const bool isComplete = known != nullptr && std::ranges::count(toVector<int64_t>(*known), -1) == 0;
  return splitV(x, isComplete ? given : where(given == -1, sizeAt(x, axis) - sum(given) - 1, given), axis);
}

SDVariable padByPairs(const SDVariable& x, const SDVariable& pairs, const PadOptions& options) {
  expectShape("the paddings", pairs, {Dim::unknown(), 2}, "a pair for each axis");
  return nn::pad(x, component(pairs, 0), component(pairs, 1), options);
}

SDVariable padSymmetrically(const SDVariable& x, const SDVariable& pairs) {
  expectShape("the paddings", pairs, {x.rank(), 2}, "a pair for each axis");
  const Sizes amounts = fixedIntegers(pairs);
  SDVariable result = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = amounts.at(2 * axis);
    const int64_t after = amounts.at((2 * axis) + 1);
    if (before < 0 || after < 0) fail("the paddings {} cannot be negative", toString(amounts));
    if (before == 0 && after == 0) continue;
    const auto mirrored = [&](int64_t start, int64_t length) {
      return reverse(dynamicSlice(result, toVariable(start, x, DType::i64), length, axis), {axis});
    };
    result = concat({mirrored(0, before), result, mirrored(-after, after)}, axis);
  }
  return result;
}

SDVariable selectRows(const SDVariable& condition, const SDVariable& a, const SDVariable& b) {
  const bool picksRows = condition.hasRank() && condition.rank() == 1 && a.rank() > 1;
  if (!picksRows) return where(condition, a, b);
  // Nothing is broadcast. Saying so lets the state of a recurrent loop keep its shape, which makes the loop a scan.
  const SDVariable picked = where(beforeOnes(condition, a.rank() - 1), a, b);
  return typeOf(picked) == typeOf(a) ? picked : reshape(picked, shape(a));
}

SDVariable divideOrZero(const SDVariable& a, const SDVariable& b) { return where(b == 0, 0, a / b); }

}  // namespace dodiff::idioms
