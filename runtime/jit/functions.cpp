#include "runtime/jit/functions.h"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <span>

#include "runtime/jit/float_format.h"

namespace dodiff::jit {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

const FloatFormat& formatOf(Expr lane) { return FloatFormat::of(lane.width()); }

/// Horner's rule or, for the long polynomials of 64-bit lanes, Estrin's scheme, whose chain of dependent instructions
/// grows only with the logarithm of the degree.
Expr polynomial(Expr x, std::span<const double> coefficients) {  // NOLINT(misc-no-recursion)
  if (coefficients.size() == 1) return coefficients[0];
  const size_t split = x.width() == Width::bits64 ? std::bit_floor(coefficients.size() - 1) : 1;
  Expr power = x;
  for (size_t exponent = 1; exponent < split; exponent *= 2) power = power * power;
  const Expr upper = polynomial(x, coefficients.subspan(split));
  return mulAdd(upper, power, polynomial(x, coefficients.first(split)));
}

/// Adds the constant term last, so that only one rounding is of its size.
Expr accuratePolynomial(Expr x, std::span<const double> coefficients) {
  return mulAdd(polynomial(x, coefficients.subspan(1)), x, coefficients[0]);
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

/// The product and its rounding error.
Extended twoProduct(Expr a, Expr b) { return {a * b, mulAdd(a, b, -(a * b))}; }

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
  const FloatFormat& format = formatOf(x);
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

/// The argument of a logarithm, (1 + f) 2ᵏ. The result is k ln(2) + 2 atanh(u / 2), with u = f / (1 + f / 2).
struct LogArgument {
  Expr u() const { return f / mulAdd(f, 0.5, 1); }
  /// What the rounding of u leaves of f. To first order, it adds remainder / (1 + u / 2) to the result.
  Expr remainder() const { return negMulAdd(u(), f * 0.5, f - u()); }

  Expr f;
  Expr k;
};

Extended logarithm(const LogArgument& x) {
  const FloatFormat& format = formatOf(x.f);
  const Expr u = x.u();
  const Expr correction = x.remainder() * polynomial(u, std::array{1.0, -0.5, 0.25});
  const Expr tail = mulAdd(u * u * u, polynomial(u * u, format.logTail), correction);
  const Extended head = fastTwoSum(x.k * format.ln2High, u);
  return fastTwoSum(head.high, mulAdd(x.k, format.ln2Low, tail) + head.low);
}

/// For a 64-bit `pow`, which multiplies the relative error by up to 745. The term u³ / 12 is extended too.
Extended preciseLogarithm(const LogArgument& x) {
  constexpr double kTwelfth = 1.0 / 12;
  constexpr double kRestOfTwelfth = 0x1p-54 / 12;
  const FloatFormat& format = formatOf(x.f);
  const Expr u = x.u();
  const Extended square = twoProduct(u, u);
  const Extended cube = twoProduct(square.high, u);
  const Extended term = twoProduct(cube.high, kTwelfth);
  const Expr termError = mulAdd(mulAdd(square.low, u, cube.low), kTwelfth, term.low);
  const Expr correction = mulAdd(x.remainder(), polynomial(u, std::array{1.0, -0.5, 0.25, -0.125, 0.0625}), termError);
  const Expr series = mulAdd(square.high, polynomial(square.high, format.preciseLogTail), kRestOfTwelfth);
  const Extended head = fastTwoSum(x.k * format.ln2High, u);
  const Extended sum = fastTwoSum(head.high, term.high);
  return fastTwoSum(sum.high, mulAdd(cube.high, series, mulAdd(x.k, format.ln2Low, correction + head.low) + sum.low));
}

/// The logarithm of `x`, given `finite`, which is right where x is positive and finite.
Expr withLogLimits(Expr x, Expr finite) { return select(x == 0, -kInfinity, select(x < kInfinity, finite, x)); }

/// For log |x|.
LogArgument reduceForLog(Expr x) {
  const FloatFormat& format = formatOf(x);
  const Expr isDenormal = abs(x) < std::exp2(1 - format.bias);
  const Binade binade(abs(x) * select(isDenormal, std::exp2(format.mantissaBits), 1));
  return {binade.mantissa - 1, intToFloat(binade.k) - select(isDenormal, format.mantissaBits, 0)};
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

/// The mask of the lanes whose highest bit is set.
Expr hasSignBit(Expr x) { return shiftRightSigned(x, x.bitCount() - 1); }

/// |x| as r + n π/2, with |r| a little over π/4 at most, unless `isHuge`. Value numbering lets the sine, cosine and
/// tangent of one x share this and the two polynomials.
struct Angle {
  Expr sineOfRest() const { return oddSeries(r, formatOf(r).sinTail); }
  Expr cosineOfRest() const { return mulAdd(polynomial(r * r, formatOf(r).cosTail), r * r, 1); }
  Expr isOdd() const { return hasSignBit(quadrant << (r.bitCount() - 1)); }
  /// The sign bit of the sine in quadrant n + `turns`.
  Expr signAfter(unsigned turns) const {
    return signBit((turns == 0 ? quadrant : quadrant + turns) << (r.bitCount() - 2));
  }

  Expr r;
  /// n in the low bits.
  Expr quadrant;
  Expr isHuge;
};

Angle reduceAngle(Expr x) {
  const FloatFormat& format = formatOf(x);
  const Expr quadrant = mulAdd(abs(x), 2 / std::numbers::pi, format.rounder());
  Expr r = abs(x);
  for (const double part : format.halfPi) r = negMulAdd(quadrant - format.rounder(), part, r);
  return {r, quadrant, abs(x) > format.largestAngle};
}

/// tan(|x|)
Expr tangentOf(const Angle& angle) {
  const Coefficients& tail = formatOf(angle.r).tanTail;
  const Expr isOdd = angle.isOdd();
  if (!tail.empty()) return select(isOdd, -1 / oddSeries(angle.r, tail), oddSeries(angle.r, tail));
  const Expr sine = angle.sineOfRest();
  const Expr cosine = angle.cosineOfRest();
  return select(isOdd, -cosine, sine) / select(isOdd, sine, cosine);
}

/// atan(t) for t in [0, 1], or atan(1 / t) where `isInverted`.
Expr angleOfSlope(Expr t, Expr isInverted) {
  const Expr angle = mulAdd(t * t * t, accuratePolynomial(t * t, formatOf(t).atanTail), t);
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

Expr log(Expr x) { return nanWhere(x < 0, withLogLimits(abs(x), logarithm(reduceForLog(x)).high)); }

Expr log1p(Expr x) {
  const Expr sum = x + 1;
  const Binade binade(sum);
  const Expr lost = x - (sum - 1);
  const Expr inverseScale = atLeast(intSub(1.0, asExponent(binade.k)), 0);
  const Expr finite = logarithm({mulAdd(lost, inverseScale, binade.mantissa - 1), intToFloat(binade.k)}).high;
  return nanWhere(sum < 0, withLogLimits(sum, finite)) | signBit(x);
}

Expr pow(Expr x, Expr y) {
  if (const std::optional<double> exponent = y.number()) {
    if (const std::optional<Expr> power = simplePower(x, *exponent)) return *power;
  }
  const Extended log = (x.width() == Width::bits64 ? preciseLogarithm : logarithm)(reduceForLog(x));
  const Expr product = y * withLogLimits(abs(x), log.high);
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
  const Expr a = atMost(abs(x), formatOf(x).erfEnd);
  return abs(exponential(negMulAdd(a, accuratePolynomial(a, formatOf(x).erfExponent), -a)).lessOne()) | signBit(x);
}

Expr erfc(Expr x) {
  const FloatFormat& format = formatOf(x);
  const Expr a = atMost(abs(x), format.erfcEnd);
  // This form of (a - c) / (a + c) rounds only once where a is small and p is steep.
  const Expr p = accuratePolynomial(mulAdd(a / (a + format.erfcCentre), 2, -1), format.erfcFactor);
  const Expr tail = exponential(-(a * a), negMulAdd(a, a, a * a)).value() * (p / mulAdd(a, 2, 1));
  return select(x < 0, 2 - tail, tail);
}

Expr sin(Expr x) {
  constexpr ScalarFunction kLibrary = [](double a, double) { return std::sin(a); };
  const Angle angle = reduceAngle(x);
  const Expr size = select(angle.isOdd(), angle.cosineOfRest(), angle.sineOfRest());
  return callWhere(angle.isHuge, kLibrary, x, x, size ^ (angle.signAfter(0) ^ signBit(x)));
}

Expr cos(Expr x) {
  constexpr ScalarFunction kLibrary = [](double a, double) { return std::cos(a); };
  const Angle angle = reduceAngle(x);
  const Expr size = select(angle.isOdd(), angle.sineOfRest(), angle.cosineOfRest());
  return callWhere(angle.isHuge, kLibrary, x, x, size ^ angle.signAfter(1));
}

Expr tan(Expr x) {
  constexpr ScalarFunction kLibrary = [](double a, double) { return std::tan(a); };
  const Angle angle = reduceAngle(x);
  return callWhere(angle.isHuge, kLibrary, x, x, tangentOf(angle) ^ signBit(x));
}

Expr atan(Expr x) {
  const Expr isSteep = abs(x) > 1;
  return angleOfSlope(select(isSteep, 1 / abs(x), abs(x)), isSteep) | signBit(x);
}

Expr atan2(Expr y, Expr x) {
  const Expr isSteep = abs(y) > abs(x);
  const Expr ratio = select(isSteep, abs(x), abs(y)) / select(isSteep, abs(y), abs(x));
  // Two zeros or two infinities have no ratio.
  const Expr angle = angleOfSlope(select(abs(y) == abs(x), select(x == 0, 0, 1), ratio), isSteep);
  return select(hasSignBit(x), std::numbers::pi - angle, angle) | signBit(y);
}

}  // namespace dodiff::jit
