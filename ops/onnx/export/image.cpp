// Resizing, sampling and detection, the Fourier transform, and determinants.

#include <cmath>
#include <numeric>

#include <dodiff/linalg.h>
#include <dodiff/ordering.h>

#include "ops/onnx/export/rows.h"
#include "ops/resample.h"

namespace dodiff::onnx_export {
namespace {

/// The operands of `resize` and `unresize` that say how images of some rank change.
struct Resizing {
  Resizing(N n, size_t first, int64_t rank)
      : target(n[first]), region(n.optional(first + 1)), axes(n.attr<Sizes>("axes")) {
    if (axes.empty()) {
      const Dim count = target.hasRank() ? target.getShape()[0] : Dim::unknown();
      axes.resize(count.isNumber() ? count.number() : rank);
      std::iota(axes.begin(), axes.end(), rank - std::ssize(axes));
    }
    for (int64_t& axis : axes) axis = static_cast<int64_t>(normalizeAxis(axis, rank));
  }

  SDVariable target;
  SDVariable region;
  Sizes axes;
};

SDVariable emitResize(N n, const SDVariable& x, const Resizing& to, double outside) {
  Attributes attributes = {{"mode", n.attr<std::string>("interpolation")},
                           {"coordinate_transformation_mode", n.attr<std::string>("coordinates")},
                           {"nearest_mode", n.attr<std::string>("rounding")},
                           {"cubic_coeff_a", n.attr<double>("cubicCoefficient")},
                           {"extrapolation_value", outside}};
  if (n.attr<std::string>("interpolation") != "nearest") {
    attributes.set("antialias", n.attr<bool>("antialias"));
    attributes.set("exclude_outside", n.attr<bool>("excludeOutside"));
  }
  if (std::ssize(to.axes) < x.rank() || !std::ranges::is_sorted(to.axes)) attributes.set("axes", to.axes);
  Variables inputs = {x, to.region ? castTo(to.region, DType::f32) : to.region};
  if (isFloat(to.target.dataType())) {
    inputs.push_back(castTo(to.target, DType::f32));
  } else {
    inputs.insert(inputs.end(), {SDVariable(), asList(to.target)});
    attributes.set("keep_aspect_ratio_policy", n.attr<std::string>("aspect"));
  }
  return n.emit({{x.dataType(), unknownShape(x.rank())}}, "Resize", inputs, attributes)[0];
}

/// The [new size, old size] matrix that resizes the target's axis number `item`: what becomes of the identity.
SDVariable resizeMatrix(N n, Resizing to, int64_t item, const SDVariable& oldSizes) {
  if (n.attr<std::string>("aspect") != "stretch") fail("with free sizes, this form cannot keep the aspect ratio");
  const SDVariable size = component(oldSizes, to.axes[item]);
  if (to.region) to.region = gather(to.region, toVariable({item, item + std::ssize(to.axes)}, size));
  to.target = gather(to.target, toVariable({item}, size));
  to.axes = {2};
  return castTo(squeeze(emitResize(n, expandDims(eye(size, size, DType::f32), {0, 1}), to, 0), {0, 1}), n.dtype());
}

/// Multiplies the lines along an axis by a matrix from the right. It reads only what the few weights that are not 0
/// ask for, so a NaN stays near its place.
SDVariable timesMatrix(const SDVariable& x, int64_t axis, const SDVariable& matrix) {
  const SDVariable counts = castTo(matrix != 0, DType::i64);
  const SDVariable sources = topK(counts, max(nn::pad(sum(counts, {0}), {0}, {1})), 0).indices;
  const SDVariable weights = gatherElements(matrix, sources, 0);
  return resample(x, axis, {castTo(where(weights == 0, Taps::kNone, sources), DType::i32), weights});
}

/// The target's items whose axes may change.
Sizes changingItems(const Resizing& to, const Shape& from, const Shape& result) {
  const Tensor* scales = isFloat(to.target.dataType()) ? knownValue(to.target) : nullptr;
  Sizes items;
  for (int64_t item = 0; const int64_t axis : to.axes) {
    const bool stays = scales != nullptr ? toVector<double>(*scales)[item] == 1
                                         : !isFloat(to.target.dataType()) && from[axis] == result[axis];
    if (!stays || to.region) items.push_back(item);
    ++item;
  }
  return items;
}

bool sizesAreKnown(N n) {
  return typeOf(n[0]).isConcrete() &&
         std::ranges::all_of(partOf(n.args(), 1), [](const SDVariable& x) { return knownValue(x) != nullptr; });
}

/// ONNX Runtime interpolates only within the channels of images. A target for all axes is trusted to keep to that.
bool hasResizeKernel(N n, const Resizing& to) {
  const auto& interpolation = n.attr<std::string>("interpolation");
  if (n.dtype() != DType::f32) return false;
  if (interpolation == "nearest") return true;
  const Shape from = n[0].getShape();
  const Shape result = n.result().getShape();
  const bool keepsChannels = std::ssize(to.axes) < n[0].rank()
                                 ? std::ranges::min(to.axes) >= 2
                                 : from.size() > 2 && canMatch(partOf(from, 0, 2), partOf(result, 0, 2));
  return keepsChannels && (from.size() == 4 || (from.size() == 5 && interpolation == "linear"));
}

/// Whether a size times its scale is a whole number only by rounding. Runtimes and ONNX's inference then disagree.
bool hasDoubtfulSize(N n, const Resizing& to) {
  if (!sizesAreKnown(n) || !isFloat(to.target.dataType())) return false;
  const std::vector<double> scales = toVector<double>(knownValue(to.target)->castTo(DType::f32));
  return !std::ranges::equal(to.axes, scales, [&](int64_t axis, double scale) {
    return std::trunc(scale * typeOf(n[0]).sizes()[axis]) == static_cast<double>(typeOf(n.result()).sizes()[axis]);
  });
}

Variables resized(N n) {
  const Resizing to(n, 1, n[0].rank());
  if (to.axes.empty()) return {n[0]};
  if (hasResizeKernel(n, to) && !hasDoubtfulSize(n, to)) return {emitResize(n, n[0], to, n.attr<double>("outside"))};
  if (sizesAreKnown(n)) return n.decomposed();
  SDVariable x = n[0];
  SDVariable isInside = constantBeside(x, Tensor::scalar(true));
  for (const int64_t item : changingItems(to, x.getShape(), n.result().getShape())) {
    const SDVariable matrix = resizeMatrix(n, to, item, shape(n[0]));
    x = timesMatrix(x, to.axes[item], transpose(matrix));
    if (to.region) isInside = isInside & linedAlong(any(matrix, {1}), x, to.axes[item]);
  }
  return {to.region ? where(isInside, x, n.attr<double>("outside")) : x};
}

Variables unresized(N n) {
  if (sizesAreKnown(n)) return n.decomposed();
  const Resizing to(n, 2, n[0].rank());
  SDVariable x = n[0];
  for (const int64_t item : changingItems(to, n.result().getShape(), x.getShape())) {
    x = timesMatrix(x, to.axes[item], resizeMatrix(n, to, item, asList(n[1])));
  }
  return {x};
}

/// Shows the data of `resample` and `unresample` as [batch, outer, taps, items, inner].
class TapView {
 public:
  explicit TapView(N n)
      : axis_(static_cast<int64_t>(normalizeAxis(n.attr<int64_t>("axis"), n[0].rank()))),
        data_(n[0]),
        indices_(n[1]),
        batch_(productOf(sizesOf(data_, 0, indices_.rank() - 2))),
        outer_(productOf(sizesOf(data_, indices_.rank() - 2, axis_))),
        inner_(productOf(sizesOf(data_, axis_ + 1))) {}

  SDVariable sizes(const Operand& taps, const Operand& items) const {
    return joinSizes({batch_, outer_, taps, items, inner_});
  }
  SDVariable data() const { return reshape(data_, sizes(1, sizeAt(data_, axis_))); }
  SDVariable indices() const { return broadcastTo(table(indices_), sizes(sizeAt(indices_, -2), sizeAt(indices_, -1))); }
  /// What each tap carries. One that reads nothing carries 0, whatever its weight.
  SDVariable weighted(const SDVariable& x, const SDVariable& weights) const {
    return weights ? x * table(where(indices_ < 0, 0, weights)) : x;
  }
  /// The taps in one line.
  SDVariable merged(const SDVariable& x) const { return reshape(x, sizes(1, sizeAt(x, 2) * sizeAt(x, 3))); }
  SDVariable restored(const SDVariable& x, const SDVariable& items) const {
    return reshape(x, joinSizes({sizesOf(data_, 0, axis_), items, sizesOf(data_, axis_ + 1)}));
  }

 private:
  SDVariable table(const SDVariable& x) const { return reshape(x, joinSizes({batch_, 1, sizesOf(indices_, -2), 1})); }

  int64_t axis_;
  SDVariable data_;
  SDVariable indices_;
  SDVariable batch_;
  SDVariable outer_;
  SDVariable inner_;
};

// In these two, the axis has one more item, where the index -1 leads.

SDVariable resampled(N n) {
  const TapView view(n);
  const SDVariable indices = view.indices();
  const SDVariable picked = gatherElements(nn::pad(view.data(), {0}, {1}, {.axes = {3}}), view.merged(indices), 3);
  return view.restored(sum(view.weighted(reshape(picked, shape(indices)), n.optional(2)), {2}), sizeAt(n[1], -1));
}

SDVariable unresampled(N n) {
  const TapView view(n);
  const SDVariable indices = view.indices();
  const SDVariable length = asList(n[2]);
  const SDVariable shares = broadcastTo(view.weighted(view.data(), n.optional(3)), shape(indices));
  const SDVariable zeros = fill(view.sizes(1, length + 1), n.dtype(), 0);
  const SDVariable sums = scatterElements(zeros, view.merged(indices), view.merged(shares), 3, ScatterMode::add);
  return view.restored(stridedSlice(sums, {0}, {-1}, {1}, {3}), length);
}

SDVariable suppression(N n) {
  const auto number = [&](size_t i, DType dtype) {
    return i < n.inputCount() ? reshape(castTo(n[i], dtype), {1}) : SDVariable();
  };
  return n.emit("NonMaxSuppression", {n[0], n[1], number(2, DType::i64), number(3, DType::f32), number(4, DType::f32)},
                {{"center_point_box", n.attr<bool>("centred")}});
}

/// ONNX counts the axis of the two parts among the axes, and scales its inverse. ONNX Runtime needs a batch axis.
SDVariable fourierTransform(N n) {
  const SDVariable axis = floorMod(asList(n[1]), size(shape(n[0])) - 1);
  const auto fitted = [&](const SDVariable& x, const SDVariable& length) {
    return nn::pad(x, {0}, asList(length) - gather(shape(x), axis), {.axes = axis});
  };
  const Type type{n.dtype(), n[0].hasRank() ? std::optional(unknownShape(n[0].rank() + 1)) : std::nullopt};
  const Variables operands = {expandDims(fitted(n[0], n[2]), {0}), {}, integerBeside(axis, axis + 1)};
  const SDVariable sums = squeeze(n.emit({type}, "DFT", operands, n.attributes())[0], {0});
  return fitted(n.attr<bool>("inverse") ? sums * castTo(integerBeside(axis, n[2]), n.dtype()) : sums, n[3]);
}

/// The cofactor of an element is the determinant of the matrix whose row has only a 1, at that element.
SDVariable cofactors(N n) {
  const SDVariable size = sizeAt(n[0], -1);
  const SDVariable isReplacedRow = expandDims(eye(size, size, DType::boolean), {1, 3});
  const SDVariable units = expandDims(eye(size, size, n.dtype()), {1});
  // A matrix that is not finite has only NaN, also where the replaced row would hide it.
  const SDVariable zeroOrNan = sum(n[0] * 0, {-2, -1}, KeepDims::yes);
  return linalg::matrixDeterminant(where(isReplacedRow, units, expandDims(n[0], {-4, -3}))) + zeroOrNan;
}

}  // namespace

void addImage(Rows& rows) {
  rows.add("resize", kWideFloats, resized);
  rows.add("unresize", kWideFloats, unresized);
  rows.add("resample", kWideFloats, resampled);
  rows.add("unresample", kWideFloats, unresampled);
  rows.add("non_max_suppression", DType::f32, suppression);
  rows.add("dft", kWideFloats, fourierTransform);
  rows.add("determinant", kWideFloats, "Det");
  rows.add("cofactors", kWideFloats, cofactors);
}

}  // namespace dodiff::onnx_export
