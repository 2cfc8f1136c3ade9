#include "ops/nn/quantization.h"

#include <algorithm>

#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/window.h"

namespace dodiff {
namespace {

// So many products of two numbers up to 255 stay below 2^24, up to which f32 holds every whole number.
constexpr int64_t kExactTerms = 256;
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

}  // namespace

SDVariable quantized(const SDVariable& steps, const SDVariable& zero, DType dtype) {
  if (!isInteger(dtype)) fail("values are quantized to integers, not to {}", dtype);
  const SDVariable whole = round(byteSize(dtype) > 2 ? castTo(steps, DType::f64) : widened(steps));
  return castTo(zero ? whole + castTo(zero, whole.dataType()) : whole, dtype);
}

SDVariable centred(const SDVariable& x, const SDVariable& zero) {
  if (!isInteger(x.dataType())) fail("quantized values are integers, not {}", typeOf(x));
  if (!zero) return castTo(x, DType::f32);
  const DType exact = byteSize(x.dataType()) > 2 ? DType::f64 : DType::f32;
  return castTo(castTo(x, exact) - castTo(zero, exact), DType::f32);
}

SDVariable centredBytes(const SDVariable& x, const SDVariable& zero) {
  if (byteSize(x.dataType()) != 1) fail("needs i8 or u8 elements, but got {}", typeOf(x));
  if (zero && zero.dataType() != x.dataType()) fail("{} cannot have the zero point {}", typeOf(x), typeOf(zero));
  return centred(x, zero);
}

SDVariable exactProduct(const SDVariable& a, const SDVariable& b) {
  const bool hasRows = b.hasRank() && b.rank() > 1;
  const auto part = [&](int64_t begin, int64_t end) {
    return mmul(between(a, -1, begin, end), between(b, -2, begin, end));
  };
  return exactly({mmul, part, hasRows ? b.getShape()[b.rank() - 2] : Dim::unknown(), 1}, a, b);
}

SDVariable exactConv(const SDVariable& x, const SDVariable& weights, const cnn::ConvConfig& config) {
  cnn::ConvConfig exact = config;
  exact.exact = true;
  const auto whole = [&](const SDVariable& image, const SDVariable& filters) {
    return cnn::conv(image, filters, {}, exact);
  };
  const auto part = [&](int64_t begin, int64_t end) {
    return whole(channelsOfGroups(x, config.groups, begin, end), between(weights, 1, begin, end));
  };
  const Shape shape = weights.hasRank() && weights.rank() > 2 ? weights.getShape() : unknownShape(3);
  return exactly({whole, part, shape[1], elementCount(spatialPart(shape))}, x, weights);
}

}  // namespace dodiff
