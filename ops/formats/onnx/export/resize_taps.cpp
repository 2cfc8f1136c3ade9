#include "ops/formats/onnx/export/resize_taps.h"

namespace dodiff::onnx_export {
namespace {

/// The numbers from 0 up to an f64 scalar.
SDVariable countTo(const SDVariable& count) { return castTo(iota(castTo(count, DType::i64)), DType::f64); }

/// Where each new pixel lies among the old ones.
SDVariable pixelPositions(N n, const FreeAxes& axis) {
  const auto& mapping = n.attr<std::string>("coordinates");
  const SDVariable pixels = countTo(axis.to);
  const SDVariable last = axis.from - 1;
  const auto scaled = [&](const Operand& shift) { return (pixels + shift) * axis.from / axis.extent; };
  if (mapping == "half_pixel") return scaled(0.5) - 0.5;
  if (mapping == "half_pixel_symmetric") return scaled((1 + axis.extent - axis.to) / 2) - 0.5;
  if (mapping == "pytorch_half_pixel") return where(axis.to == 1, 0, scaled(0.5) - 0.5);
  if (mapping == "align_corners") return where(axis.to == 1, 0, pixels * last / (axis.to - 1));
  if (mapping == "asymmetric") return scaled(0);
  // This one alone would shift an axis that is to stay as it is.
  if (mapping == "tf_half_pixel_for_nn") return where(axis.extent == axis.from, pixels, scaled(0.5));
  return where(axis.to == 1, (axis.start + axis.end) * last / 2,
               (axis.start * last) + (pixels * (axis.end - axis.start) * last / (axis.to - 1)));
}

SDVariable nearestPixels(N n, const SDVariable& positions) {
  const auto& rounding = n.attr<std::string>("rounding");
  if (rounding == "round_prefer_floor") return ceil(positions - 0.5);
  if (rounding == "round_prefer_ceil") return floor(positions + 0.5);
  return rounding == "floor" ? floor(positions) : ceil(positions);
}

/// Keys' kernel at the distances d, with the coefficient a.
SDVariable cubicKernel(const SDVariable& d, double a) {
  return where(d <= 1, (d - 1) * (((a + 2) * d * d) - d - 1), where(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0));
}

SDVariable clamped(const SDVariable& pixels, const FreeAxes& axis) {
  return castTo(clipByValue(pixels, 0, axis.from - 1), DType::i32);
}

Taps filterTaps(N n, const FreeAxes& axis, const SDVariable& positions) {
  const bool isLinear = n.attr<std::string>("interpolation") == "linear";
  const SDVariable width =
      n.attr<bool>("antialias") ? where(axis.to > 0, maximum(axis.from / axis.extent, 1), 1) : scalarLike(positions, 1);
  const SDVariable reach = isLinear ? width : 2 * width;
  const SDVariable sources = floor(positions - reach) + expandDims(countTo(ceil(2 * reach)) + 1, {1});
  const SDVariable distances = abs((sources - positions) / width);
  SDVariable weights =
      isLinear ? maximum(1 - distances, 0) : cubicKernel(distances, n.attr<double>("cubicCoefficient"));
  if (n.attr<bool>("excludeOutside")) weights = where((sources < 0) | (sources >= axis.from), 0, weights);
  return {where(weights == 0, Taps::kNone, clamped(sources, axis)),
          castTo(weights / sum(weights, {0}, KeepDims::yes), n.dtype())};
}

}  // namespace

FreeAxes FreeAxes::operator[](int64_t item) const {
  const auto of = [&](const SDVariable& list) { return list ? component(list, item) : list; };
  return {of(from), of(to), of(extent), of(hasRoughScale), of(start), of(end)};
}

SDVariable FreeAxes::inScalePrecision(const SDVariable& numbers) const {
  return hasRoughScale ? where(hasRoughScale, castTo(castTo(numbers, DType::f32), DType::f64), numbers) : numbers;
}

ResizeTaps resizeTaps(N n, const FreeAxes& axis) {
  const SDVariable positions = pixelPositions(n, axis);
  ResizeTaps table;
  if (n.attr<std::string>("interpolation") == "nearest") {
    table.taps.indices = expandDims(clamped(nearestPixels(n, axis.inScalePrecision(positions)), axis), {0});
  } else {
    table.taps = filterTaps(n, axis, positions);
  }
  if (axis.start) {
    table.isInside = (positions >= 0) & (positions <= axis.from - 1);
    table.taps.indices = where(table.isInside, table.taps.indices, Taps::kNone);
  }
  return table;
}

}  // namespace dodiff::onnx_export
