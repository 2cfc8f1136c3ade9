#include <dodiff/image.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using namespace image;

void hueRows(Table& t) {
  // One colour for each channel that can be the largest.
  const Tensor rgb = f32({3, 3}, {1, 0.25, 0.5, 0.25, 0.5, 0.125, 0.375, 0.25, 0.75});
  const Tensor hsv = f32({3, 3}, {17 / 18.0, 0.75, 1, 5 / 18.0, 0.75, 0.5, 17 / 24.0, 2 / 3.0, 0.75});
  t.add("rgbToHsv", rgbToHsv, {rgb}).gives(hsv);
  t.add("hsvToRgb", hsvToRgb, {hsv}).gives(rgb);
  t.add("black and grey", rgbToHsv, {f32({2, 3}, {0, 0, 0, 0.5, 0.5, 0.5})})
      .gives(f32({2, 3}, {0, 0, 0, 0, 0, 0.5}))
      .hasGradients(f32({2, 3}, {1, 1, 0, 1, 0, 0}), {Tensor::zeros(DType::f32, {2, 3})})
      .atKink();
  const Tensor orange = f32({1, 0.75, 0.375});
  t.add("the opposite hue", adjustHue, {orange, f32({}, {-0.5})}).gives(f32({0.375, 0.625, 1}));
  t.add("half the saturation", adjustSaturation, {orange, f32({}, {0.5})}).gives(f32({1, 0.875, 0.6875}));
  t.add("full saturation", [](Var x) { return adjustSaturation(x, 9); }, {orange}).gives(f32({1, 0.6, 0}));
  t.add("four channels", rgbToHsv, {random({2, 4})}).fails("three channels last");
}

void lumaRows(Table& t) {
  const Tensor redAndWhite = f32({2, 3}, {1, 0, 0, 1, 1, 1});
  const Tensor yuv = f32({2, 3}, {0.299, -0.1471412, 0.6149754, 1, 0, 0});
  const Tensor yiq = f32({2, 3}, {0.299, 0.5959006, 0.2115366, 1, 0, 0});
  t.add("rgbToYuv", rgbToYuv, {redAndWhite}).gives(yuv);
  t.add("yuvToRgb", yuvToRgb, {yuv}).gives(redAndWhite);
  t.add("rgbToYiq", rgbToYiq, {redAndWhite}).gives(yiq);
  t.add("yiqToRgb", yiqToRgb, {yiq}).gives(redAndWhite);
  t.add("many pixels", rgbToYiq, {random({"h", "w", 3})});
  t.add("adjustContrast", [](Var x) { return adjustContrast(x, 2); }, {f32({1, 2, 2}, {1, 10, 3, 20})})
      .gives(f32({1, 2, 2}, {0, 5, 4, 25}));
}

}  // namespace

void coloursCases(Table& t) {
  hueRows(t);
  lumaRows(t);
}

}  // namespace dodiff::test
