// Ops that round floats to the levels of an integer type, as in training for quantization, or turn levels into floats.

#include <climits>
#include <cmath>

#include "ops/formats/common/idioms.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/positions.h"

namespace dodiff::tensorflow {
namespace {

/// The integers that the ends of a range stand for.
struct Levels {
  static Levels ofUnsigned(int64_t bits) { return {0, std::ldexp(1, checked(bits)) - 1}; }
  static Levels ofSigned(int64_t bits) { return {-std::ldexp(0.5, checked(bits)), std::ldexp(0.5, checked(bits)) - 1}; }
  static int checked(int64_t bits) {
    if (bits < 1 || bits > 62) fail("it cannot quantize to {} bits", bits);
    return static_cast<int>(bits);
  }

  /// Without the lowest level, if the node asks for that.
  Levels narrowedFor(N n) const { return {n.flag("narrow_range") ? lowest + 1 : lowest, highest}; }
  double steps() const { return highest - lowest; }

  double lowest;
  double highest;
};

/// The range is moved so that 0 is a level. The gradient passes straight through inside it, and goes to the end that
/// was passed outside. A range from 0 to 0 gives zeros.
SDVariable fakeQuantized(N n, V low, V high) {
  const Levels levels = Levels::ofUnsigned(n.integer("num_bits", 8)).narrowedFor(n);
  const SDVariable step = (high - low) / levels.steps();
  const SDVariable zero = floor(clipByValue(levels.lowest - (low / step), levels.lowest, levels.highest) + 0.5);
  const SDVariable start = (levels.lowest - zero) * step;
  const SDVariable end = (levels.highest - zero) * step;
  const SDVariable fromStart = (clipByValue(n[0], start, end) - start) * (levels.steps() / (high - low));
  const SDVariable rounded = floor(fromStart - (zero - levels.lowest) + 0.5) * step;
  return withGradientOf(where((low == 0) & (high == 0), 0, rounded),
                        where(n[0] < start, low, where(n[0] > end, high, n[0])));
}

SDVariable fakeQuantizedByAttributes(N n) {
  const double low = n.real("min", -6);
  const double high = n.real("max", 6);
  if (!(low < high)) fail("its range from {} to {} is empty", low, high);
  return fakeQuantized(n, scalarLike(n[0], low), scalarLike(n[0], high));
}

/// An end of the range, which is a scalar, or has an item for each channel along the node's axis.
SDVariable endOfRange(N n, size_t input) {
  const int64_t axis = n.integer("axis", -1);
  if (axis == -1) return reshape(n[input], Sizes{});
  return linedAlong(n[input], n[0], static_cast<int64_t>(normalizeAxis(axis, n[0].rank())));
}

/// The least or greatest element, of all or of each channel.
SDVariable measuredEnd(N n, SDVariable (*reduction)(V, const Axes&, KeepDims)) {
  const int64_t axis = n.integer("axis", -1);
  if (axis == -1) return reduction(n[0], Axes::all(), KeepDims::no);
  Sizes others = axisRange(0, n[0].rank());
  others.erase(others.begin() + static_cast<ptrdiff_t>(normalizeAxis(axis, others.size())));
  return reduction(n[0], others, KeepDims::yes);
}

/// The scale is the largest at which both ends of the range have a level. 0 is level 0.
SDVariable roundedToScale(N n, int64_t bits, bool hasRange) {
  n.ignoreInput(1);
  n.ignoreInput(2);
  n.ignore("narrow_range");
  const Levels levels = n.flag("signed_input", true) ? Levels::ofSigned(bits).narrowedFor(n) : Levels::ofUnsigned(bits);
  const SDVariable low = hasRange ? endOfRange(n, 1) : measuredEnd(n, min);
  const SDVariable high = hasRange ? endOfRange(n, 2) : measuredEnd(n, max);
  const auto scaleFor = [&](V end, double level) {
    return where(end * level > 0, level / end, largestOf(end.dataType()));
  };
  const SDVariable isLowTighter = scaleFor(low, levels.lowest) < scaleFor(high, levels.highest);
  const SDVariable scale = minimum(scaleFor(low, levels.lowest), scaleFor(high, levels.highest));
  const SDVariable step = where(isLowTighter, low / levels.lowest, high / levels.highest);
  const SDVariable scaled = (hasRange ? clipByValue(n[0], step * levels.lowest, step * levels.highest) : n[0]) * scale;
  const bool roundsUp = n.choice<bool>("round_mode", {{"HALF_TO_EVEN", false}, {"HALF_UP", true}});
  return (roundsUp ? floor(scaled + 0.5) : round(scaled)) * step;
}

/// Only this version stops the gradient outside a given range.
SDVariable roundedWithinRange(N n) {
  const bool hasRange = n.flag("range_given");
  const SDVariable passed = hasRange ? where((n[0] < endOfRange(n, 1)) | (n[0] > endOfRange(n, 2)), 0, n[0]) : n[0];
  return withGradientOf(roundedToScale(n, n.integer("num_bits", 8), hasRange), passed);
}

SDVariable dequantizedLevels(N n) {
  enum class Mode : uint8_t { fromLow, fromRoundedLow, scaled };
  const auto mode = n.choice<Mode>(
      "mode", {{"MIN_COMBINED", Mode::fromLow}, {"MIN_FIRST", Mode::fromRoundedLow}, {"SCALED", Mode::scaled}});
  const DType dtype = n[0].dataType();
  const auto bits = static_cast<int64_t>(byteSize(dtype)) * CHAR_BIT;
  const bool isSigned = dtype >= DType::i8 && dtype <= DType::i64;
  const Levels levels = isSigned ? Levels::ofSigned(bits) : Levels::ofUnsigned(bits);
  const SDVariable x = castTo(n[0], DType::f32);
  const SDVariable low = endOfRange(n, 1);
  const SDVariable high = endOfRange(n, 2);
  n.ignore("narrow_range");
  if (mode == Mode::scaled) {
    return x * (isSigned ? maximum(low / levels.narrowedFor(n).lowest, high / levels.highest) : high / levels.highest);
  }
  const SDVariable step = (high - low) / levels.steps();
  const SDVariable rounded = where(step == 0, low, sign(low) * floor(abs(low / step) + 0.5) * step);
  return ((x - levels.lowest) * step) + (mode == Mode::fromLow ? low : rounded);
}

}  // namespace

void addQuantization(Translators& table) {
  table.add("FakeQuantWithMinMaxArgs", "", fakeQuantizedByAttributes);
  for (const char* name : {"FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"}) {
    table.add(name, "", [](N n) { return fakeQuantized(n, n[1], n[2]); });
  }
  table.add("QuantizeAndDequantizeV2", "", [](N n) {
    return withGradientOf(roundedToScale(n, n.integer("num_bits", 8), n.flag("range_given")), n[0]);
  });
  table.add("QuantizeAndDequantizeV3", "", [](N n) {
    return withGradientOf(roundedToScale(n, idioms::fixedInteger(n[3]), n.flag("range_given", true)), n[0]);
  });
  table.add("QuantizeAndDequantizeV4", "", roundedWithinRange);
  table.add("Dequantize", "",
            [](N n) { return castTo(withoutGradient(dequantizedLevels(n)), typeIn(n, "dtype", DType::f32)); });
}

}  // namespace dodiff::tensorflow
