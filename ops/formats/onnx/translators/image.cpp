#include <dodiff/image.h>
#include <dodiff/slicing.h>

#include "graph/tensor/limits.h"
#include "ops/formats/onnx/translators/cnn.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/image/im2col.h"
#include "ops/image/resize.h"
#include "ops/image/roi_pooling.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"

namespace dodiff::onnx_ops {
namespace {

using image::Border;
using image::Interpolation;

/// Up to opset 12, an input that is not used is an empty tensor.
bool isGiven(const ForeignNode& n, size_t input) {
  return n.hasInput(input) && !(n[input].hasRank() && elementCount(n[input].getShape()) == 0);
}

/// Without `axes`, the target is for all axes, and not just for the last ones.
SDVariable resizeTarget(const ForeignNode& n, const SDVariable& target) {
  if (!n.has("axes") && n[0].hasRank()) {
    expectShape("the sizes or scales", target, {n[0].rank()}, fmt::format("one for each axis of {}", typeOf(n[0])));
  }
  return target;
}

/// Upsample, and Resize in opset 10, which says nothing of where the pixels lie.
SDVariable upsample(const ForeignNode& n) {
  const auto attribute = [&] {
    const auto scales = n.has("height_scale")
                            ? std::vector<double>{1, 1, n.attr<double>("height_scale"), n.attr<double>("width_scale")}
                            : n.attr<std::vector<double>>("scales");
    return n.constant(Tensor::from<double>({std::ssize(scales)}, scales).castTo(DType::f32));
  };
  const SDVariable scales = resizeTarget(n, n.hasInput(1) ? n[1] : attribute());
  const auto mode =
      n.choice<std::string>("mode", {{"nearest", "nearest"}, {"linear", "linear"}, {"bilinear", "linear"}});
  const auto resized = [&](const SDVariable& x, const SDVariable& factors, const std::string& rounding) {
    return resizeAnyType({x, factors},
                         {{"interpolation", mode}, {"coordinates", std::string("asymmetric")}, {"rounding", rounding}});
  };
  if (n.version() < 10 || mode != "nearest") return resized(n[0], scales, "floor");
  // The examples of that opset round up along an axis that shrinks, and so does ONNX Runtime.
  return resized(resized(n[0], minimum(scales, 1), "ceil"), maximum(scales, 1), "floor");
}

SDVariable resize(const ForeignNode& n) {
  if (n.version() < 11) return upsample(n);
  if (!isGiven(n, 2) && !isGiven(n, 3)) fail("it needs scales or sizes");
  if (isGiven(n, 2) && isGiven(n, 3) && typeOf(n[2]).isConcrete()) fail("it has both scales and sizes");
  const std::string coordinates = n.text("coordinate_transformation_mode", "half_pixel");
  Variables operands = {n[0], resizeTarget(n, isGiven(n, 3) ? n[3] : n[2])};
  if (coordinates == "tf_crop_and_resize") {
    operands.push_back(n[1]);
  } else {
    n.ignoreInput(1);
  }
  return resizeAnyType(operands, {{"axes", n.integers("axes")},
                                  {"interpolation", n.text("mode", "nearest")},
                                  {"coordinates", coordinates},
                                  {"rounding", n.text("nearest_mode", "round_prefer_floor")},
                                  {"cubicCoefficient", n.real("cubic_coeff_a", -0.75)},
                                  {"antialias", n.flag("antialias")},
                                  {"excludeOutside", n.flag("exclude_outside")},
                                  {"aspect", n.text("keep_aspect_ratio_policy", "stretch")},
                                  {"outside", n.real("extrapolation_value", 0)}});
}

SDVariable gridSample(const ForeignNode& n) {
  const auto interpolation = n.choice<Interpolation>("mode", {{"linear", Interpolation::linear},
                                                              {"bilinear", Interpolation::linear},
                                                              {"nearest", Interpolation::nearest},
                                                              {"cubic", Interpolation::cubic},
                                                              {"bicubic", Interpolation::cubic}});
  const auto border = n.choice<Border>(
      "padding_mode", {{"zeros", Border::zeros}, {"border", Border::edge}, {"reflection", Border::reflect}});
  return image::gridSample(n[0], n[1], {interpolation, border, n.flag("align_corners")});
}

SDVariable affineGrid(const ForeignNode& n) {
  return image::affineGrid(n[0], stridedSlice(n[1], {2}, {INT64_MAX}, {1}), {.alignCorners = n.flag("align_corners")});
}

/// The patches come as [batch, channels * taps, results].
SDVariable col2Im(const ForeignNode& n) {
  const cnn::ConvConfig config{
      .strides = n.integers("strides"), .pads = n.integers("pads"), .dilations = n.integers("dilations")};
  const int64_t axes = lengthOf(n[2]);
  checkLimit(&Limits::rank, axes, "its blocks would have");
  const SDVariable channels = sizeAt(n[0], 1) / productOf(n[2], axes);
  const SDVariable sizes = joinSizes({sizeAt(n[0], 0), channels, n[2], windowCounts(n[1], n[2], config)});
  return cnn::col2Im(reshape(n[0], sizes), n[1], config);
}

SDVariable deformConv(const ForeignNode& n) {
  return cnn::deformConv(n[0], n[1], {n[2], n.optional(4), n.integer("offset_group", 1)}, n.optional(3),
                         convConfigOf(n, n[1]));
}

SDVariable roiAlign(const ForeignNode& n) {
  // The attribute came with opset 16, and its default is not what the op did before.
  constexpr std::string_view kCoordinates = "coordinate_transformation_mode";
  const bool halfPixel = (n.version() >= 16 || n.has(kCoordinates)) &&
                         n.choice<bool>(kCoordinates, {{"half_pixel", true}, {"output_half_pixel", false}});
  const auto pool = n.choice<decltype(&roiAlignMax)>("mode", {{"avg", image::roiAlign}, {"max", roiAlignMax}});
  return pool(n[0], n[1], n[2], n.integer("output_height", 1), n.integer("output_width", 1),
              {n.real("spatial_scale", 1), std::max<int64_t>(n.integer("sampling_ratio", 0), 0), halfPixel});
}

SDVariable nonMaxSuppression(const ForeignNode& n) {
  const auto numberAt = [&](size_t input) { return n.hasInput(input) ? Operand(n[input]) : 0; };
  image::SuppressionOptions options{.iouThreshold = numberAt(3), .centred = n.flag("center_point_box")};
  if (n.hasInput(4)) options.scoreThreshold = n[4];
  expectShape("the boxes", n[0], unknownShape(3), "[batch, n, 4]");
  return image::nonMaxSuppression(n[0], n[1], numberAt(2), options);
}

}  // namespace

void addImage(Translators& table) {
  table.add("Resize", "resize", resize);
  table.add("Upsample", "resize", upsample);
  table.add("GridSample", "resample", gridSample);
  table.add("com.microsoft.GridSample", "resample", gridSample);
  table.add("AffineGrid", "", affineGrid);
  table.add("Col2Im", "col2im", col2Im);
  table.add("DeformConv", "", deformConv);
  table.add("RoiAlign", "resample", roiAlign);
  table.add("MaxRoiPool", "roi_argmax", [](const ForeignNode& n) {
    return maxRoiPool(n[0], n[1], n.attr<Sizes>("pooled_shape"), n.real("spatial_scale", 1));
  });
  table.add("NonMaxSuppression", "non_max_suppression", nonMaxSuppression);
}

}  // namespace dodiff::onnx_ops
