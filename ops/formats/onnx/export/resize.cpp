#include "ops/formats/onnx/export/resize.h"

#include <cmath>
#include <numeric>

#include "ops/formats/onnx/export/resize_taps.h"
#include "ops/image/resize_table.h"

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

SDVariable emitResize(N n, const Resizing& to) {
  const SDVariable& x = n[0];
  Attributes attributes = {{"mode", n.attr<std::string>("interpolation")},
                           {"coordinate_transformation_mode", n.attr<std::string>("coordinates")},
                           {"nearest_mode", n.attr<std::string>("rounding")},
                           {"cubic_coeff_a", n.attr<double>("cubicCoefficient")},
                           {"extrapolation_value", n.attr<double>("outside")}};
  if (n.attr<std::string>("interpolation") != "nearest") {
    attributes.set("antialias", n.attr<bool>("antialias"));
    attributes.set("exclude_outside", n.attr<bool>("excludeOutside"));
  }
  if (std::ssize(to.axes) < x.rank() || !std::ranges::is_sorted(to.axes)) attributes.set("axes", to.axes);
  Variables inputs = {x, to.region ? castTo(to.region, DType::f32) : to.region};
  if (isFloat(to.target.dataType())) {
    inputs.push_back(castTo(to.target, DType::f32));
  } else {
    // ONNX's shape inference takes a list of free length for an empty one.
    inputs.insert(inputs.end(), {SDVariable(), reshape(asList(to.target), {std::ssize(to.axes)})});
    attributes.set("keep_aspect_ratio_policy", n.attr<std::string>("aspect"));
  }
  return n.emit({{x.dataType(), unknownShape(x.rank())}}, "Resize", inputs, attributes)[0];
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

/// The new size of each of the target's axes before it is rounded, in f64.
SDVariable extentsOf(N n, const SDVariable& target, const SDVariable& from) {
  const SDVariable given = castTo(target, DType::f64);
  const auto& aspect = n.attr<std::string>("aspect");
  if (isFloat(target.dataType())) return given * from;
  if (aspect == "stretch") return given;
  const SDVariable scales = where(from == 0, 1, given / from);
  return (aspect == "not_larger" ? min(scales) : max(scales)) * from;
}

/// How the target's axes change for an image of these sizes, as vectors.
FreeAxes freeAxes(N n, const Resizing& to, const SDVariable& sizes) {
  FreeAxes axes{.from = castTo(gather(sizes, toVariable(to.axes, sizes)), DType::f64)};
  axes.extent = extentsOf(n, to.target, axes.from);
  const DType precision = to.target.dataType();
  if (isFloat(precision) && precision != DType::f64) axes.hasRoughScale = to.target != floor(to.target);
  axes.to = floor(isFloat(precision) ? axes.inScalePrecision(axes.extent) : axes.extent + 0.5);

  const ResizeMethod method(n);
  const SDVariable keepsSize = axes.from == axes.to;
  if (method.copiesKeptAxes() || method.copiesKeptImage()) {
    axes.extent = where(method.copiesKeptAxes() ? keepsSize : all(keepsSize), axes.from, axes.extent);
  }
  if (to.region) {
    const Variables bounds = split(castTo(to.region, DType::f64), 2);
    axes.start = bounds[0];
    axes.end = bounds[1];
  }
  return axes;
}

}  // namespace

Variables resized(N n) {
  const Resizing to(n, 1, n[0].rank());
  if (to.axes.empty()) return {n[0]};
  if (hasResizeKernel(n, to) && !hasDoubtfulSize(n, to)) return {emitResize(n, to)};
  if (sizesAreKnown(n)) return n.decomposed();
  const FreeAxes axes = freeAxes(n, to, shape(n[0]));
  SDVariable x = n[0];
  SDVariable isInside = constantBeside(x, Tensor::scalar(true));
  for (const int64_t item : changingItems(to, x.getShape(), n.result().getShape())) {
    const ResizeTaps table = resizeTaps(n, axes[item]);
    x = resample(x, to.axes[item], table.taps);
    if (to.region) isInside = isInside & linedAlong(table.isInside, x, to.axes[item]);
  }
  return {to.region ? where(isInside, x, n.attr<double>("outside")) : x};
}

Variables unresized(N n) {
  if (sizesAreKnown(n)) return n.decomposed();
  const Resizing to(n, 2, n[0].rank());
  if (to.axes.empty()) return {n[0]};
  const SDVariable sizes = asList(n[1]);
  const FreeAxes axes = freeAxes(n, to, sizes);
  SDVariable x = n[0];
  for (const int64_t item : changingItems(to, n.result().getShape(), x.getShape())) {
    const int64_t axis = to.axes[item];
    x = unresample(x, axis, resizeTaps(n, axes[item]).taps, component(sizes, axis));
  }
  return {x};
}

}  // namespace dodiff::onnx_export
