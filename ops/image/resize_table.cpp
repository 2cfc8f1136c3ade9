#include "ops/image/resize_table.h"

#include <algorithm>
#include <cmath>

#include "ops/image/weighted_gather.h"
#include "ops/support/named_choices.h"

namespace dodiff {
namespace {

using image::Interpolation;
using image::Rounding;

// The names are ONNX's.
constexpr NamedChoices<Interpolation, 3> kInterpolations{"interpolation", {"nearest", "linear", "cubic"}};
constexpr NamedChoices<Rounding, 4> kRoundings{"rounding",
                                               {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}};
constexpr NamedChoices<PixelMapping, 7> kMappings{
    "coordinates",
    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
     "tf_crop_and_resize"}};

double withinRegion(const ResizedAxis& a, double pixel) {
  const double last = a.from - 1.0;
  if (a.to == 1) return (a.start + a.end) * last / 2;
  return (a.start * last) + (pixel * (a.end - a.start) * last / (a.to - 1.0));
}

Tensor noIndices(int64_t taps, int64_t count) { return Tensor::full(DType::i32, {taps, count}, Taps::kNone); }

int32_t clamped(double pixel, const ResizedAxis& axis) {
  return static_cast<int32_t>(std::clamp(pixel, 0.0, axis.from - 1.0));
}

}  // namespace

ResizeTable ResizeTable::transposed(int64_t length) const {
  const std::span<const int32_t> sources = indices.values<int32_t>();
  Tensor counters = Tensor::zeros(DType::i64, {length});
  const std::span<int64_t> uses = counters.mutableValues<int64_t>();
  int64_t taps = 0;
  for (const int64_t source : sources) {
    if (source != Taps::kNone) taps = std::max(taps, ++uses[source]);
  }

  ResizeTable result{noIndices(taps, length)};
  if (weights) result.weights = Tensor::zeros(DType::f64, {taps, length});
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    if (sources[i] == Taps::kNone) continue;
    const int64_t place = (--uses[sources[i]] * length) + sources[i];
    result.indices.mutableValues<int32_t>()[place] = static_cast<int32_t>(i % indices.shape()[1]);
    if (weights) result.weights->mutableValues<double>()[place] = weights->values<double>()[i];
  }
  return result;
}

ResizeMethod::ResizeMethod(const NodeContext& c)
    : interpolation_(kInterpolations.of(c)),
      mapping_(kMappings.of(c)),
      rounding_(kRoundings.of(c)),
      cubicCoefficient_(c.attr<double>("cubicCoefficient")),
      antialias_(c.attr<bool>("antialias")),
      excludeOutside_(c.attr<bool>("excludeOutside")) {}

Attributes ResizeMethod::attributesOf(const image::ResizeOptions& options) {
  return {{"axes", options.axes},
          kInterpolations.entry(options.interpolation),
          kMappings.entry(static_cast<PixelMapping>(options.coordinates)),
          kRoundings.entry(options.rounding),
          {"cubicCoefficient", options.cubicCoefficient},
          {"antialias", options.antialias},
          {"excludeOutside", options.excludeOutside}};
}

double ResizeMethod::positionOf(const ResizedAxis& axis, int64_t pixel) const {
  // It multiplies before it divides, so that a position that is a whole number comes out as one.
  const auto scaled = [&](double shift) { return (pixel + shift) * axis.from / axis.extent; };
  switch (mapping_) {
    case PixelMapping::halfPixel:
      return scaled(0.5) - 0.5;
    case PixelMapping::halfPixelSymmetric:
      return scaled((1 + axis.extent - axis.to) / 2) - 0.5;
    case PixelMapping::pytorchHalfPixel:
      return axis.to == 1 ? 0 : scaled(0.5) - 0.5;
    case PixelMapping::alignCorners:
      return axis.to == 1 ? 0 : pixel * (axis.from - 1.0) / (axis.to - 1.0);
    case PixelMapping::asymmetric:
      return scaled(0);
    case PixelMapping::centres:
      return scaled(0.5);
    default:
      return withinRegion(axis, static_cast<double>(pixel));
  }
}

bool ResizeMethod::isInside(const ResizedAxis& axis, double position) const {
  return !crops() || (position >= 0 && position <= axis.from - 1.0);
}

Tensor ResizeMethod::inside(const ResizedAxis& axis) const {
  Tensor result = Tensor::uninitialized(DType::boolean, {axis.to});
  for (int64_t pixel = 0; bool& item : result.mutableValues<bool>()) item = isInside(axis, positionOf(axis, pixel++));
  return result;
}

double ResizeMethod::rounded(double position) const {
  switch (rounding_) {
    case Rounding::halfDown:
      return std::ceil(position - 0.5);
    case Rounding::halfUp:
      return std::floor(position + 0.5);
    case Rounding::down:
      return std::floor(position);
    default:
      return std::ceil(position);
  }
}

/// A triangle, or Keys' cubic.
double ResizeMethod::kernel(double distance) const {
  const double d = std::abs(distance);
  const double a = cubicCoefficient_;
  if (interpolation_ == Interpolation::linear) return std::max(1 - d, 0.0);
  if (d <= 1) return (d - 1) * (((a + 2) * d * d) - d - 1);
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

ResizeTable ResizeMethod::nearestTable(const ResizedAxis& axis) const {
  ResizeTable table{noIndices(1, axis.to)};
  for (int64_t pixel = 0; int32_t& index : table.indices.mutableValues<int32_t>()) {
    const double position = positionOf(axis, pixel++);
    if (!isInside(axis, position)) continue;
    index = clamped(rounded(axis.hasRoughScale ? static_cast<float>(position) : position), axis);
  }
  return table;
}

ResizeTable ResizeMethod::filterTable(const ResizedAxis& axis) const {
  const double width = antialias_ && axis.to > 0 ? std::max(axis.from / axis.extent, 1.0) : 1;
  const double reach = width * (interpolation_ == Interpolation::linear ? 1 : 2);
  const auto taps = static_cast<int64_t>(std::ceil(2 * reach));
  ResizeTable table{noIndices(taps, axis.to), Tensor::zeros(DType::f64, {taps, axis.to})};
  const std::span<int32_t> indices = table.indices.mutableValues<int32_t>();
  const std::span<double> weights = table.weights->mutableValues<double>();

  for (int64_t pixel = 0; pixel < axis.to; ++pixel) {
    const double position = positionOf(axis, pixel);
    if (!isInside(axis, position)) continue;
    double source = std::floor(position - reach);
    double total = 0;
    for (int64_t i = pixel; i < taps * axis.to; i += axis.to) {
      source += 1;
      if (excludeOutside_ && (source < 0 || source >= axis.from)) continue;
      total += weights[i] = kernel((source - position) / width);
      // A tap of weight 0 is dropped, so that an infinity in its pixel does not spread as NaN.
      if (weights[i] != 0) indices[i] = clamped(source, axis);
    }
    for (int64_t i = pixel; i < taps * axis.to; i += axis.to) weights[i] /= total;
  }
  return table;
}

ResizeTable ResizeMethod::tableOf(const ResizedAxis& axis) const {
  return interpolation_ == Interpolation::nearest ? nearestTable(axis) : filterTable(axis);
}

}  // namespace dodiff
