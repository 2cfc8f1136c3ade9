#include <dodiff/arithmetic.h>
#include <dodiff/image.h>
#include <dodiff/shape.h>

#include "ops/image/weighted_gather.h"
#include "tests/ops/case.h"
#include "tests/ops/onnx_node.h"

namespace dodiff::test {
namespace {

using namespace image;
using namespace std::string_literals;

void resampleRows(Table& t) {
  const auto collect = [](Var x, Var indices, Var weights) { return resample(x, 0, {indices, weights}); };
  const auto spread = [](Var x, Var indices, Var weights) { return unresample(x, 0, {indices, weights}, size(x) + 1); };
  const Tensor indices = i32({2, 2}, {0, 2, 2, -1});
  const Tensor weights = f32({2, 2}, {1, 2, 3, 4});
  t.add("resample", collect, {f32({1, 10, 100}), indices, weights})
      .gives(f32({301, 200}))
      .hasGradients({f32({1, 0, 5}), f32({2, 2}, {1, 100, 100, 0})});
  t.add("unresample", spread, {f32({1, 10}), indices, weights}).gives(f32({1, 0, 23}));
  t.add("resample in a batch, between other axes",
        [](Var x, Var places, Var factors) { return resample(x, 2, {places, factors}); },
        {random({"b", "n", 3, "m"}), random(DType::i32, {"b", 2, "p"}, {-1, 3}), random({"b", 2, "p"})});
  t.add("an index past the end", collect, {f32({1, 2}), indices, weights}).failsToRun("index 2 is out of range");
  t.add("too few weights", collect, {f32({1, 2, 3}), indices, f32({1, 2}, {1, 2})}).fails("differ in shape");
  t.add("indices without taps", collect, {f32({1, 2}), i32({0}), f32({1})}).fails("must be [batch..., taps, count]");
}

auto to(int64_t size, const ResizeOptions& options = {}) {
  return [=](Var x) { return resize(x, {size}, options); };
}

void resizeRows(Table& t) {
  t.add("linear", to(4), {f32({0, 10})})
      .gives(f32({0, 2.5, 7.5, 10}))
      .hasGradients(f32({1, 2, 3, 4}), {f32({3.25, 6.75})});
  t.add("aligned corners", to(4, {.coordinates = Coordinates::alignCorners}), {f32({0, 3})}).gives(f32({0, 1, 2, 3}));
  t.add("asymmetric", to(4, {.coordinates = Coordinates::asymmetric}), {f32({0, 10})}).gives(f32({0, 5, 10, 10}));
  t.add("to one pixel", to(1), {f32({4, 5, 6})}).gives(f32({5}));
  t.add("to PyTorch's one pixel", to(1, {.coordinates = Coordinates::pytorchHalfPixel}), {f32({4, 5, 6})})
      .gives(f32({4}));
  t.add("centred after rounding",
        [](Var x) { return rescale(x, {0.6}, {.coordinates = Coordinates::halfPixelSymmetric}); }, {f32({0, 3, 6, 9})})
      .gives(f32({2, 7}));

  const auto nearest = [](int64_t size, Rounding rounding) {
    return to(size, {Interpolation::nearest, Coordinates::asymmetric, {}, rounding});
  };
  t.add("ties down", nearest(4, Rounding::halfDown), {f32({1, 2})}).gives(f32({1, 1, 2, 2}));
  t.add("ties up", nearest(4, Rounding::halfUp), {f32({1, 2})}).gives(f32({1, 2, 2, 2})).hasGradients({f32({1, 3})});
  t.add("rounded down", nearest(6, Rounding::down), {f32({1, 2})}).gives(f32({1, 1, 1, 2, 2, 2}));
  t.add("rounded up", nearest(6, Rounding::up), {f32({1, 2})}).gives(f32({1, 2, 2, 2, 2, 2}));
  t.add("bools", nearest(4, Rounding::down), {bools({1, 0})}).gives(bools({1, 1, 0, 0}));

  const ResizeOptions cubic{Interpolation::cubic, Coordinates::asymmetric};
  t.add("cubic", to(10, cubic), {f32({0, 0, 32, 0, 0})}).gives(f32({0, -3, 0, 19, 32, 19, 0, -3, 0, 0}));
  t.add("bytes saturate", to(8, cubic), {tensorOf(DType::u8, {4}, {0, 0, 255, 255})})
      .gives(tensorOf(DType::u8, {8}, {0, 0, 0, 128, 255, 255, 255, 255}));
  t.add("antialias", to(2, {.antialias = true}), {f32({0, 1, 2, 3})}).gives(f32({0.625, 2.375}));
  t.add("antialias inside", to(2, {.antialias = true, .excludeOutside = true}), {f32({0, 7, 14, 21})})
      .gives(f32({5, 16}));
  t.add("an infinity stays near", to(3, {.coordinates = Coordinates::alignCorners}), {f32({1, kInf})})
      .gives(f32({1, kInf, kInf}));
  t.add("to nothing", to(0), {f32({1, 2})}).gives(f32({0}, {})).hasGradients({f32({0, 0})});
  t.add("an empty batch", to(3), {random({0, 2})}).gives(f32({0, 3}, {}));
  t.add("upsampling", [](Var x) { return cnn::upsampling(x, {2, 3}); }, {f32({1, 1, 1, 2}, {1, 2})})
      .gives(f32({1, 1, 2, 6}, {1, 1, 1, 2, 2, 2, 1, 1, 1, 2, 2, 2}));

  t.add("one axis up and one down", [](Var x) { return rescale(x, {2, 0.7}, {.interpolation = Interpolation::cubic}); },
        {random({2, "c", "h", "w"})});
  t.add("channels last in memory", [](Var x) { return square(rescale(permute(x, {0, 3, 1, 2}), {2, 2})); },
        {random({2, "h", "w", "c"})});
  t.add("fed sizes", [](Var x, Var sizes) { return resize(x, sizes, {.axes = {1, 0}}); },
        {random({"h", "w", 3}), i64({5, 3})});

  const Tensor twoPixels = f32({1, 2, 2}, {0, 1, 12, 1});
  t.add("resizeBiLinear", [](Var x) { return resizeBiLinear(x, {1, 3}); }, {twoPixels})
      .gives(f32({1, 3, 2}, {0, 1, 6, 1, 12, 1}));
  // Near the edges, the pixels at 1/6 and at 7/6 weigh 405 and -25.
  t.add("resizeBiCubic", [](Var x) { return resizeBiCubic(x, {1, 3}); }, {twoPixels})
      .gives(f32({1, 3, 2}, {-15 / 19.0, 1, 6, 1, 12 + (15 / 19.0), 1}));

  t.add("from nothing", to(2), {random({0})}).fails("has no pixels");
  t.add("a negative size", to(-1), {random({2})}).fails("negative");
  t.add("a huge size", to(INT64_MAX), {random({2})}).fails("too large");
  t.add("a scale of 0", [](Var x) { return rescale(x, {0}); }, {random({2})}).fails("a scale must be positive");
  t.add("too many sizes", [](Var x) { return resize(x, {2, 2}); }, {random({2})}).fails("got 2 sizes or scales");
}

void onnxResizeRows(Table& t) {
  const auto scaled = [](int64_t version, const ForeignAttributes& attributes = {}) {
    return [=](Var x, Var scales) {
      return onnxNode("Resize", version < 11 ? Variables{x, scales} : Variables{x, {}, scales}, attributes, version);
    };
  };
  t.add("Resize in opset 10", scaled(10, {{"mode", "linear"s}}), {f32({0, 10}), constant(f32({2}))})
      .gives(f32({0, 5, 10, 10}));
  t.add("nearest pixels in opset 10", scaled(10), {f32({1, 4}, {1, 2, 3, 4}), constant(f32({2, 0.625}))})
      .gives(f32({2, 2}, {1, 3, 1, 3}));
  t.add("an f32 scale just below 0.7", scaled(13), {f32({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}), constant(f32({0.7}))})
      .gives(f32({0, 2, 3, 4, 6, 7, 9}))
      .atKink()
      .onlyInF32();
  t.add("an unknown mode", scaled(13, {{"mode", "area"s}}), {f32({1}), constant(f32({2}))}).fails("\"area\"");
  t.add("too few scales", scaled(13), {random({2, 2}), constant(f32({2}))}).fails("one for each axis");

  const auto sized = [](const ForeignAttributes& attributes) {
    return [=](Var x, Var sizes, Var region) { return onnxNode("Resize", {x, region, {}, sizes}, attributes); };
  };
  const ForeignAttributes crop = {
      {"mode", "linear"s}, {"coordinate_transformation_mode", "tf_crop_and_resize"s}, {"extrapolation_value", 7.0}};
  t.add("a region that overhangs", sized(crop), {f32({0, 10, 20}), i64({4}), constant(f64({0.5, 1.25}))})
      .gives(f32({10, 15, 20, 7}))
      .hasGradients({f32({0, 1.5, 1.5})});
  t.add("half a region", sized(crop), {f32({0, 1}), constant(i64({4})), constant(f64({0.5}))})
      .fails("a start and an end");
  t.add("the aspect kept", sized({{"keep_aspect_ratio_policy", "not_larger"s}}),
        {f32({1, 2}, {1, 2}), i64({2, 100}), constant(f64({0}, {}))})
      .gives(f32({2, 4}, {1, 1, 2, 2, 1, 1, 2, 2}));
}

void gridRows(Table& t) {
  const auto sample = [](const GridOptions& options) {
    return [=](Var x, Var grid) { return gridSample(x, grid, options); };
  };
  const auto point = [](double x, double y) { return f32({1, 1, 1, 2}, {x, y}); };
  const auto pixel = [](double value) { return f32({1, 1, 1, 1}, {value}); };
  const Tensor four = f32({1, 1, 2, 2}, {1, 2, 3, 4});
  t.add("the centre", sample({.alignCorners = true}), {four, point(0, 0)})
      .gives(pixel(2.5))
      .hasGradients({f32({1, 1, 2, 2}, {0.25, 0.25, 0.25, 0.25}), point(0.5, 1)});
  t.add("a corner among zeros", sample({}), {four, point(-1, -1)}).gives(pixel(0.25));
  t.add("a corner of repeated edges", sample({.border = Border::edge}), {four, point(-1, -1)}).gives(pixel(1));
  t.add("in the mirror", sample({.border = Border::reflect}), {four, point(-2, -0.25)}).gives(pixel(2));
  t.add("in the aligned mirror", sample({.border = Border::reflect, .alignCorners = true}), {four, point(1.5, 4)})
      .gives(pixel(2.75));
  t.add("infinitely far", sample({.border = Border::edge}), {four, point(kInf, -kInf)}).gives(pixel(2));
  t.add("zeros hide an infinity", sample({}), {pixel(kInf), point(9, 0)}).gives(pixel(0));
  t.add("the nearest pixel", sample({Interpolation::nearest}), {four, point(0.25, -0.25)}).gives(pixel(2));
  t.add("cubic on a line", sample({Interpolation::cubic, Border::zeros, true}),
        {f32({1, 1, 5}, {0, 0, 32, 0, 0}), f32({1, 2, 1}, {0.25, -0.75})})
      .gives(f32({1, 1, 2}, {19, -3}));
  for (const Interpolation interpolation : {Interpolation::nearest, Interpolation::linear, Interpolation::cubic}) {
    for (const Border border : {Border::zeros, Border::edge, Border::reflect}) {
      t.add("gridSample", sample({interpolation, border}), {random({2, 2, 3, 4}), random({2, 2, 3, 2}, {-2, 2})});
    }
  }
  t.add("a volume", sample({}), {random({"n", "c", 2, 4, 2}), random({"n", 2, 1, 3, 3})});
  t.add("no points", sample({}), {four, random({1, 0, 2, 2})}).gives(f32({1, 1, 0, 2}, {}));
  t.add("three coordinates in a plane", sample({}), {four, random({1, 1, 1, 3})})
      .fails("the grid must be [batch, 2 sizes, 2]");
  t.add("another batch", sample({}), {four, random({2, 1, 1, 2})}).fails("as the batch");

  const auto affine = [](const GridOptions& options) {
    return [=](Var theta) { return affineGrid(theta, {1, 2}, options); };
  };
  const Tensor map = f32({1, 2, 3}, {2, 5, 1, 4, 3, 0});
  t.add("affineGrid", affine({}), {map}).gives(f32({1, 1, 2, 2}, {0, -2, 2, 2}));
  t.add("an aligned affineGrid", affine({.alignCorners = true}), {map}).gives(f32({1, 1, 2, 2}, {-6, -7, -2, 1}));
  t.add("the identity of a volume", [](Var x, Var theta) { return gridSample(x, affineGrid(theta, {2, 1, 2})); },
        {f32({1, 1, 2, 1, 2}, {1, 2, 3, 4}), constant(f32({1, 3, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}))})
      .gives(f32({1, 1, 2, 1, 2}, {1, 2, 3, 4}));
  t.add("more sizes than a value has axes", [](Var theta, Var sizes) { return affineGrid(theta, sizes); },
        {map, Tensor::ones(DType::i64, {33})})
      .fails("\"x1\" has items for 33 axes");
  t.add("maps of a volume for a plane", affine({}), {random({1, 3, 4})}).fails("theta must be [batch, 2, 3]");
}

void patchRows(Table& t) {
  const Tensor line = f32({1, 1, 3}, {1, 2, 3});
  t.add("im2Col", [](Var x) { return cnn::im2Col(x, {2}, {.pads = {1, 0}}); }, {line})
      .gives(f32({1, 1, 2, 3}, {0, 1, 2, 1, 2, 3}))
      .hasGradients({f32({1, 1, 3}, {2, 2, 1})});
  t.add("im2Col of a plane",
        [](Var x) {
          return cnn::im2Col(x, {2, 3}, {.strides = {2, 1}, .padding = cnn::Padding::same, .dilations = {1, 2}});
        },
        {random({2, "c", "h", "w"})});
  t.add("extractImagePatches", [](Var x) { return extractImagePatches(x, {1, 2}); },
        {f32({1, 1, 3, 2}, {1, 2, 3, 4, 5, 6})})
      .gives(f32({1, 1, 2, 4}, {1, 2, 3, 4, 3, 4, 5, 6}));
  const auto fold = [](int64_t size) { return [=](Var patches) { return cnn::col2Im(patches, {size}); }; };
  const Tensor patches = f32({1, 1, 2, 2}, {1, 2, 10, 20});
  t.add("col2Im", fold(3), {patches}).gives(f32({1, 1, 3}, {1, 12, 20}));
  t.add("too few patches", fold(4), {patches}).fails("has the patches [1,1,2,3]");
  t.add("Col2Im",
        [](Var x, Var sizes, Var kernel) { return onnxNode("Col2Im", {x, sizes, kernel}, {{"strides", Sizes{2}}}); },
        {f32({1, 2, 2}, {1, 2, 10, 20}), withKnownSizes(i64({4})), withKnownSizes(i64({2}))})
      .gives(f32({1, 1, 4}, {1, 10, 2, 20}));

  const auto deform = [](Var x, Var weights, Var offsets) { return cnn::deformConv(x, weights, {offsets}); };
  const Tensor filter = f32({1, 1, 2}, {1, 10});
  t.add("deformConv", deform, {line, filter, f32({1, 2, 2}, {0.5, -0.25, 0.75, 0.5})})
      .gives(f32({1, 1, 2}, {29, 16.75}));
  t.add("deformConv with groups, a mask and a bias",
        [](Var x, Var weights, Var offsets, Var mask, Var bias) {
          return cnn::deformConv(x, weights, {offsets, mask, 2}, bias,
                                 {.strides = {2, 1}, .pads = {1, 0}, .groups = 2});
        },
        {random({2, 4, 3, 3}), random({2, 2, 2, 2}), random({2, 16, 2, 2}), random({2, 8, 2, 2}), random({2})});
  t.add("too few offsets", deform, {line, filter, random({1, 1, 2})}).fails("the offsets must be [1,2,2]");
}

}  // namespace

void resamplingCases(Table& t) {
  resampleRows(t);
  resizeRows(t);
  onnxResizeRows(t);
  gridRows(t);
  patchRows(t);
}

}  // namespace dodiff::test
