#include <array>
#include <cmath>
#include <numbers>

#include <dodiff/image.h>

#include "ops/support/family.h"
#include "ops/support/operands.h"

namespace dodiff::image {
namespace {

using Colour = std::array<SDVariable, 3>;

// From analogue television: each colour's share of the luma, and the scales of U and V. I and Q lie at an angle to
// those.
constexpr double kRed = 0.299;
constexpr double kBlue = 0.114;
constexpr double kGreen = 1 - kRed - kBlue;
constexpr double kUScale = 0.492111;
constexpr double kVScale = 0.877283;
constexpr double kIqAngle = 33 * std::numbers::pi / 180;

/// Applies a formula to the three channels of x.
SDVariable recoloured(const SDVariable& x, const std::function<Colour(const Colour&)>& formula) {
  const Shape shape = typeOf(x).shape.value_or(unknownShape(1));
  if (!isFloat(x.dataType()) || shape.empty() || !unify(shape.back(), 3)) {
    fail("colours are floats with three channels last, but {:?} is {}", x.name(), typeOf(x));
  }
  const SDVariable pixels = reshape(widened(x), joinSizes({sizesOf(x, 0, -1), 3}));
  const Colour result = formula({component(pixels, 0), component(pixels, 1), component(pixels, 2)});
  return castTo(stack({result.begin(), result.end()}, -1), x.dataType());
}

SDVariable wrapped(const SDVariable& turns) { return turns - floor(turns); }

Colour hsvOf(const Colour& rgb) {
  const auto& [r, g, b] = rgb;
  const SDVariable value = maximum(maximum(r, g), b);
  const SDVariable chroma = value - minimum(minimum(r, g), b);
  const SDVariable sixths = where(r == value, g - b, where(g == value, b - r + (2 * chroma), r - g + (4 * chroma)));
  return {wrapped(where(chroma == 0, 0, sixths / (6 * chroma))), where(value > 0, chroma / value, 0), value};
}

Colour rgbOfHsv(const Colour& hsv) {
  // A channel is full within a sixth of a turn of its own hue, and falls to its least over the next sixth.
  const auto channel = [&](double ownHue) {
    const SDVariable sixthsFromOpposite = abs((6 * wrapped(hsv[0] - ownHue)) - 3);
    return hsv[2] * (1 - (hsv[1] * clipByValue(2 - sixthsFromOpposite, 0, 1)));
  };
  return {channel(0), channel(1.0 / 3), channel(2.0 / 3)};
}

Colour yuvOf(const Colour& rgb) {
  const auto& [r, g, b] = rgb;
  const SDVariable y = (kRed * r) + (kGreen * g) + (kBlue * b);
  return {y, kUScale * (b - y), kVScale * (r - y)};
}

Colour rgbOfYuv(const Colour& yuv) {
  const auto& [y, u, v] = yuv;
  const SDVariable r = y + (v / kVScale);
  const SDVariable b = y + (u / kUScale);
  return {r, (y - (kRed * r) - (kBlue * b)) / kGreen, b};
}

/// From YUV to YIQ, or back: it is a reflection.
Colour otherChroma(const Colour& colour) {
  const auto& [y, a, b] = colour;
  const double sine = std::sin(kIqAngle);
  const double cosine = std::cos(kIqAngle);
  return {y, (cosine * b) - (sine * a), (sine * b) + (cosine * a)};
}

/// The amount of an adjustment, in the type that x is computed in.
SDVariable amountFor(const SDVariable& x, const Operand& amount) { return widened(scalarLike(widened(x), amount)); }

}  // namespace

SDVariable rgbToHsv(const SDVariable& x) { return recoloured(x, hsvOf); }
SDVariable hsvToRgb(const SDVariable& x) { return recoloured(x, rgbOfHsv); }
SDVariable rgbToYuv(const SDVariable& x) { return recoloured(x, yuvOf); }
SDVariable yuvToRgb(const SDVariable& x) { return recoloured(x, rgbOfYuv); }

SDVariable rgbToYiq(const SDVariable& x) {
  return recoloured(x, [](const Colour& rgb) { return otherChroma(yuvOf(rgb)); });
}

SDVariable yiqToRgb(const SDVariable& x) {
  return recoloured(x, [](const Colour& yiq) { return rgbOfYuv(otherChroma(yiq)); });
}

SDVariable adjustHue(const SDVariable& x, const Operand& delta) {
  return recoloured(x, [&](const Colour& rgb) {
    const auto [hue, saturation, value] = hsvOf(rgb);
    return rgbOfHsv({hue + amountFor(x, delta), saturation, value});
  });
}

SDVariable adjustSaturation(const SDVariable& x, const Operand& factor) {
  return recoloured(x, [&](const Colour& rgb) {
    const auto [hue, saturation, value] = hsvOf(rgb);
    return rgbOfHsv({hue, clipByValue(saturation * amountFor(x, factor), 0, 1), value});
  });
}

SDVariable adjustContrast(const SDVariable& x, const Operand& factor) {
  const SDVariable means = mean(widened(x), {-3, -2}, KeepDims::yes);
  return castTo(((widened(x) - means) * amountFor(x, factor)) + means, x.dataType());
}

}  // namespace dodiff::image
