#include "runtime/jit/functions.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <ranges>
#include <vector>

// The polynomials for floats minimize the largest relative error of their function over the stated range. They were
// fitted with Lawson's iteration on Chebyshev nodes, rounding one coefficient at a time to float and fitting the higher
// ones again. Those for doubles are Taylor series.

namespace dodiff::jit {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
using Coefficients = std::vector<double>;

/// What the exponential and the logarithm need to know about the floats that fill a lane.
struct Format {
  /// Adding this rounds a small number to an integer, and leaves that integer in the sum's low bits.
  double rounder() const { return 1.5 * std::exp2(mantissaBits); }
  /// Here the exponential's factor 2ᵏ is exactly 0. Clamping to it spares masked logits the CPU's slow path for
  /// underflow.
  double lowestExponent() const { return std::ceil(-2 * bias * std::numbers::ln2); }
  double highestExponent() const { return std::ceil((bias + 1) * std::numbers::ln2); }

  unsigned mantissaBits;
  double bias;
  /// ln(2) in two parts, for Cody and Waite's argument reduction. The first has so few bits that its product with any
  /// exponent is exact.
  double ln2High;
  double ln2Low;
  /// (eʳ - 1 - r) / r², for |r| ≤ ln(2) / 2.
  Coefficients expTail;
  /// (2 atanh(u / 2) - u) / u³ in u², for |u| ≤ 0.344.
  Coefficients logTail;
};

Format doubleFormat() {
  Format format{52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, {0.5}, {}};
  for (int n = 3; n <= 13; ++n) format.expTail.push_back(format.expTail.back() / n);
  for (int n = 3; n <= 21; n += 2) format.logTail.push_back(std::exp2(1 - n) / n);
  return format;
}

const Format& formatOf(Expr lane) {
  static const Format f32{23,
                          127,
                          0x1.62e4p-1,
                          std::numbers::ln2 - 0x1.62e4p-1,
                          {0.49999997, 0.166665465, 0.041667439, 0.00836625881, 0.00138703035},
                          {0.0833334699, 0.0124929938, 0.00233366736}};
  static const Format f64 = doubleFormat();
  return lane.width() == Width::bits64 ? f64 : f32;
}

bool is64Bit(Expr lane) { return lane.width() == Width::bits64; }

/// Horner's rule. The coefficients begin with the constant term.
Expr polynomial(Expr x, const Coefficients& coefficients) {
  Expr sum = coefficients.back();
  for (const double coefficient : coefficients | std::views::reverse | std::views::drop(1)) {
    sum = mulAdd(sum, x, coefficient);
  }
  return sum;
}

/// An integer, moved to a float's exponent field.
Expr asExponent(Expr k) { return k << formatOf(k).mantissaBits; }

/// x + x³ p(x²)
Expr oddSeries(Expr x, const Coefficients& p) { return mulAdd(x * x * x, polynomial(x * x, p), x); }

/// An unevaluated sum, with about twice the precision of a lane (double-double arithmetic).
struct Extended {
  Expr high;
  Expr low;
};

/// The sum and its rounding error, if `a` is zero or the larger in magnitude.
Extended fastTwoSum(Expr a, Expr b) {
  const Expr sum = a + b;
  return {sum, (a - sum) + b};
}

/// eˣ as (1 + fraction) 2ᵏ.
struct ExpParts {
  /// 2ᵏ is applied in two halves, so that the result can overflow and become denormal. Both are 0 for the least k.
  Expr value() const {
    const Expr half = asExponent(biasedPower >> 1);
    return mulAdd(fraction, half, half) * intSub(asExponent(biasedPower), half);
  }

  /// 2ᵏ, if that is a normal float.
  Expr scale() const { return intSub(asExponent(biasedPower), 1.0); }
  /// eˣ - 1, on the same condition.
  Expr lessOne() const { return mulAdd(fraction, scale(), scale() - 1); }

  Expr fraction;
  /// k plus twice the bias of a float's exponent, in the low bits.
  Expr biasedPower;
};

/// exp(x + correction), for x between the format's lowest and highest exponents and a tiny correction.
ExpParts exponential(Expr x, std::optional<Expr> correction = std::nullopt) {
  const Format& format = formatOf(x);
  const double offset = format.rounder() + (2 * format.bias);
  const Expr biasedPower = mulAdd(x, std::numbers::log2e, offset);
  const Expr k = biasedPower - offset;
  const Expr rough = negMulAdd(k, format.ln2High, x);
  const Expr r = correction ? rough + negMulAdd(k, format.ln2Low, *correction) : negMulAdd(k, format.ln2Low, rough);
  return {mulAdd(r * r, polynomial(r, format.expTail), r), biasedPower};
}

Expr clampedBelow(Expr x) { return atLeast(x, formatOf(x).lowestExponent()); }
Expr clampedExponent(Expr x) { return atMost(clampedBelow(x), formatOf(x).highestExponent()); }

/// A positive, normal float as mantissa 2ᵏ, with the mantissa in [√½, √2).
struct Binade {
  explicit Binade(Expr x)
      : k(shiftRightSigned(intSub(x, std::numbers::sqrt2 / 2), formatOf(x).mantissaBits)),
        mantissa(intSub(x, asExponent(k))) {}

  Expr k;
  Expr mantissa;
};

/// log((1 + f) 2ᵏ), as k ln(2) + 2 atanh(u / 2) with u = f / (1 + f / 2).
Extended logarithm(Expr f, Expr k) {
  const Expr u = f / mulAdd(f, 0.5, 1);
  const Expr remainder = negMulAdd(u, f * 0.5, f - u);
  // The remainder's share, to first order, is remainder / (1 + u / 2).
  const Expr correction = remainder * polynomial(u, {1, -0.5, 0.25});
  const Format& format = formatOf(f);
  const Expr tail = mulAdd(u * u * u, polynomial(u * u, format.logTail), correction);
  const Extended head = fastTwoSum(k * format.ln2High, u);
  return fastTwoSum(head.high, mulAdd(k, format.ln2Low, tail) + head.low);
}

/// The logarithm of `x`, given `finite`, which is right where x is positive and finite.
Expr withLogLimits(Expr x, Expr finite) { return select(x == 0, -kInfinity, select(x < kInfinity, finite, x)); }

/// log |x|
Extended logOfAbs(Expr x) {
  const Expr size = abs(x);
  const Format& format = formatOf(x);
  const Expr isDenormal = size < std::exp2(1 - format.bias);
  const Binade binade(size * select(isDenormal, std::exp2(format.mantissaBits), 1));
  const Extended result =
      logarithm(binade.mantissa - 1, intToFloat(binade.k) - select(isDenormal, format.mantissaBits, 0));
  return {withLogLimits(size, result.high), result.low};
}

/// Absent unless a few exactly rounded operations give the power.
std::optional<Expr> simplePower(Expr x, double y) {
  if (y == 1) return x;
  if (y == 2) return x * x;
  if (y == 3) return x * x * x;
  if (y == 4) return (x * x) * (x * x);
  if (y == -1) return 1 / x;
  if (y == -2) return (1 / x) * (1 / x);
  if (std::abs(y) != 0.5) return std::nullopt;
  const Expr root = select(x == -kInfinity, kInfinity, abs(sqrt(x)));
  return y > 0 ? root : 1 / root;
}

/// |x| as r + n π/2, with |r| ≤ 0.795 unless `isHuge`.
struct Angle {
  Expr r;
  /// n in the low bits.
  Expr quadrant;
  Expr isHuge;
};

Angle reduceAngle(Expr x) {
  const double rounder = formatOf(x).rounder();
  const Expr quadrant = mulAdd(abs(x), 2 / std::numbers::pi, rounder);
  Expr r = abs(x);
  for (const double partOfHalfPi : {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}) {
    r = negMulAdd(quadrant - rounder, partOfHalfPi, r);
  }
  return {r, quadrant, abs(x) > 0x1p17};
}

Expr isOdd(Expr integer) { return shiftRightSigned(integer << 31, 31); }

/// sin(r + quadrant π/2)
Expr sineIn(Expr quadrant, Expr r) {
  const Expr sine = oddSeries(r, {-0.166666538, 0.00833210535, -0.00019507634});
  const Expr cosine = polynomial(r * r, {1, -0.5, 0.0416666456, -0.00138872943, 2.44294297e-05});
  return select(isOdd(quadrant), cosine, sine) ^ signBit(quadrant << 30);
}

/// atan(t) for t in [0, 1], or atan(1 / t) where `isInverted`.
Expr angleOfSlope(Expr t, Expr isInverted) {
  const Expr angle = oddSeries(t, {-0.333331525, 0.199937686, -0.142110243, 0.106658921, -0.0755198896, 0.0432093292,
                                   -0.0163664296, 0.00292032817});
  return select(isInverted, std::numbers::pi / 2 - angle, angle);
}

}  // namespace

Expr exp(Expr x) { return exponential(clampedExponent(x)).value(); }

Expr expOfNonPositive(Expr x) {
  // Here 2ᵏ has the exponent field 0, which makes it 0.
  const ExpParts e = exponential(atLeast(x, -formatOf(x).bias * std::numbers::ln2));
  return mulAdd(e.fraction, e.scale(), e.scale());
}

Expr expm1(Expr x) {
  // Far from zero, where the scale is not a normal float, nothing cancels.
  return select(abs(x) < 80, exponential(clampedExponent(x)).lessOne(), exp(x) - 1) | signBit(x);
}

Expr log(Expr x) { return nanWhere(x < 0, logOfAbs(x).high); }

Expr log1p(Expr x) {
  const Expr sum = x + 1;
  const Binade binade(sum);
  const Expr lost = x - (sum - 1);
  const Expr inverseScale = atLeast(intSub(1.0, asExponent(binade.k)), 0);
  const Expr finite = logarithm(mulAdd(lost, inverseScale, binade.mantissa - 1), intToFloat(binade.k)).high;
  return nanWhere(sum < 0, withLogLimits(sum, finite)) | signBit(x);
}

Expr pow(Expr x, Expr y) {
  if (const std::optional<double> exponent = y.number()) {
    if (const std::optional<Expr> power = simplePower(x, *exponent)) return *power;
  }
  if (is64Bit(x)) return call([](double a, double b) { return std::pow(a, b); }, x, y);
  const Extended log = logOfAbs(x);
  const Expr product = y * log.high;
  const Expr error = mulAdd(y, log.low, -negMulAdd(y, log.high, product));
  const Expr clamped = clampedExponent(product);
  const Expr size = exponential(clamped, select(clamped == product, error, 0)).value();

  const Expr isFractional = round(y, Rounding::nearest) != y;
  const Expr isOddInteger = abs(y * 0.5 - round(y * 0.5, Rounding::nearest)) == 0.5;
  const Expr power = select((y == 0) | (abs(x) == 1), 1, size) | (signBit(x) & isOddInteger);
  return nanWhere((x < 0) & (x > -kInfinity) & isFractional, power);
}

Expr fmod(Expr x, Expr y) {
  // The quotient may have been rounded up to the next integer.
  const Expr quotient = round(abs(x) / abs(y), Rounding::towardZero);
  const Expr rest = negMulAdd(quotient, abs(y), abs(x));
  const Expr isExact = (quotient < std::exp2(formatOf(x).mantissaBits)) & (abs(y) < kInfinity);
  return callWhere(
      ~isExact, [](double a, double b) { return std::fmod(a, b); }, x, y,
      (rest + select(rest < 0, abs(y), 0)) | signBit(x));
}

Expr sigmoid(Expr x) {
  const Expr small = exponential(clampedBelow(x | kSignBit)).value();
  return select(x < 0, small, 1) / (small + 1);
}

Expr tanh(Expr x) {
  const Expr grown = exponential(atMost(abs(x) * 2, 40)).lessOne();
  return (grown / (grown + 2)) | signBit(x);
}

Expr atanh(Expr x) { return (log1p(abs(x) * 2 / (1 - abs(x))) * 0.5) | signBit(x); }

Expr erf(Expr x) {
  if (is64Bit(x)) return call([](double a, double) { return std::erf(a); }, x, x);
  // erfc(a) = exp(-a - a p(a)) for a in [0, 4]; beyond, erf rounds to 1.
  const Expr a = atMost(abs(x), 4);
  const Expr p = polynomial(a, {0.128379166, 0.636619568, 0.102776296, -0.0191477723, -0.000169628911, 0.00167582498,
                                -0.000637454679, 0.000118889024, -9.39123674e-06});
  return abs(exponential(negMulAdd(a, p, -a)).lessOne()) | signBit(x);
}

Expr erfc(Expr x) {
  if (is64Bit(x)) return call([](double a, double) { return std::erfc(a); }, x, x);
  // erfc(a) = exp(-a²) p((a - 2) / (a + 2)) / (1 + 2a) for a in [0, 10.1]; beyond, it rounds to 0.
  const Expr a = atMost(abs(x), 10.1);
  const Expr p =
      polynomial((a - 2) / (a + 2), {1.27697837, -0.0927639157, -0.166030958, 0.164054587, -0.0542075112,
                                     -0.00805790536, 0.00864047837, 0.00131406239, -0.0012383326, -0.000404763414});
  const Expr tail = exponential(-(a * a), negMulAdd(a, a, a * a)).value() * (p / mulAdd(a, 2, 1));
  return select(x < 0, 2 - tail, tail);
}

Expr sin(Expr x) {
  constexpr ScalarFunction kLibrary = [](double a, double) { return std::sin(a); };
  if (is64Bit(x)) return call(kLibrary, x, x);
  const auto [r, quadrant, isHuge] = reduceAngle(x);
  return callWhere(isHuge, kLibrary, x, x, sineIn(quadrant, r) ^ signBit(x));
}

Expr cos(Expr x) {
  constexpr ScalarFunction kLibrary = [](double a, double) { return std::cos(a); };
  if (is64Bit(x)) return call(kLibrary, x, x);
  const auto [r, quadrant, isHuge] = reduceAngle(x);
  return callWhere(isHuge, kLibrary, x, x, sineIn(quadrant + 1, r));
}

Expr tan(Expr x) {
  constexpr ScalarFunction kLibrary = [](double a, double) { return std::tan(a); };
  if (is64Bit(x)) return call(kLibrary, x, x);
  const auto [r, quadrant, isHuge] = reduceAngle(x);
  const Expr t = oddSeries(r, {0.333331227, 0.133396879, 0.0533372983, 0.0246956013, 0.00269201212, 0.00963978004});
  return callWhere(isHuge, kLibrary, x, x, select(isOdd(quadrant), -1 / t, t) ^ signBit(x));
}

Expr atan(Expr x) {
  if (is64Bit(x)) return call([](double a, double) { return std::atan(a); }, x, x);
  const Expr isSteep = abs(x) > 1;
  return angleOfSlope(select(isSteep, 1 / abs(x), abs(x)), isSteep) | signBit(x);
}

Expr atan2(Expr y, Expr x) {
  if (is64Bit(x)) return call([](double a, double b) { return std::atan2(a, b); }, y, x);
  const Expr isSteep = abs(y) > abs(x);
  const Expr ratio = select(isSteep, abs(x), abs(y)) / select(isSteep, abs(y), abs(x));
  // Two zeros or two infinities have no ratio.
  const Expr angle = angleOfSlope(select(abs(y) == abs(x), select(x == 0, 0, 1), ratio), isSteep);
  return select(shiftRightSigned(x, 31), std::numbers::pi - angle, angle) | signBit(y);
}

}  // namespace dodiff::jit
