#include "runtime/fused/functions.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <ranges>

// The polynomials minimize the largest relative error of their function over the stated range. They were fitted with
// Lawson's iteration on Chebyshev nodes, rounding one coefficient at a time to float and fitting the higher ones again.

namespace dodiff::fused {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr unsigned kMantissaBits = 23;
/// Adding this rounds a small number to an integer, and leaves that integer in the sum's low bits.
constexpr double kRounder = 0x1.8p23;

/// The first part is so short that its product with any float's exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// The coefficients begin with the constant term.
Lane polynomial(Lane x, std::initializer_list<double> coefficients) {
  Lane sum = std::data(coefficients)[coefficients.size() - 1];
  for (const double coefficient : coefficients | std::views::reverse | std::views::drop(1)) {
    sum = mulAdd(sum, x, coefficient);
  }
  return sum;
}

/// x + x³ p(x²)
Lane oddSeries(Lane x, std::initializer_list<double> p) { return mulAdd(x * x * x, polynomial(x * x, p), x); }

/// A number with about twice a float's precision.
struct Extended {
  Lane high;
  Lane low;
};

/// The sum and its rounding error, if `a` is zero or the larger in size.
Extended exactSum(Lane a, Lane b) {
  const Lane sum = a + b;
  return {sum, (a - sum) + b};
}

/// eˣ as (1 + fraction) 2ᵏ.
struct Exponential {
  /// 2ᵏ is applied in two halves, so that the result can overflow and become denormal. Both are 0 for k = -254.
  Lane value() const {
    const Lane half = (biasedPower >> 1) << kMantissaBits;
    return mulAdd(fraction, half, half) * intSub(biasedPower << kMantissaBits, half);
  }

  /// eˣ - 1, if 2ᵏ is a normal float.
  Lane lessOne() const {
    const Lane scale = intSub(biasedPower << kMantissaBits, 1.0);
    return mulAdd(fraction, scale, scale - 1);
  }

  Lane fraction;
  /// k + 254 in the low bits: twice the bias of a float's exponent.
  Lane biasedPower;
};

/// Of x + correction, for x in [-176, 89] and a tiny correction.
Exponential exponential(Lane x, std::optional<Lane> correction = std::nullopt) {
  const Lane biasedPower = mulAdd(x, std::numbers::log2e, kRounder + 254);
  const Lane k = biasedPower - (kRounder + 254);
  const Lane rough = negMulAdd(k, kLn2High, x);
  const Lane r = correction ? rough + negMulAdd(k, kLn2Low, *correction) : negMulAdd(k, kLn2Low, rough);
  // |r| ≤ ln(2) / 2
  const Lane tail = polynomial(r, {0.49999997, 0.166665465, 0.041667439, 0.00836625881, 0.00138703035});
  return {mulAdd(r * r, tail, r), biasedPower};
}

/// The lower bound gives a scale of zero, which spares masked logits the slow path that CPUs take on underflow.
Lane clampedExponent(Lane x) { return atMost(atLeast(x, -176), 89); }

/// A positive, normal float as mantissa 2ᵏ, with the mantissa in [√½, √2).
struct Binade {
  explicit Binade(Lane x)
      : k(shiftRightSigned(intSub(x, std::numbers::sqrt2 / 2), kMantissaBits)),
        mantissa(intSub(x, k << kMantissaBits)) {}

  Lane k;
  Lane mantissa;
};

/// log((1 + f) 2ᵏ), as k ln(2) + 2 atanh(u / 2) with u = f / (1 + f / 2).
Extended logarithm(Lane f, Lane k) {
  const Lane u = f / mulAdd(f, 0.5, 1);
  const Lane remainder = negMulAdd(u, f * 0.5, f - u);
  // The remainder's share, to first order, is remainder / (1 + u / 2).
  const Lane correction = remainder * polynomial(u, {1, -0.5, 0.25});
  // |u| ≤ 0.344
  const Lane tail = mulAdd(u * u * u, polynomial(u * u, {0.0833334699, 0.0124929938, 0.00233366736}), correction);
  const Extended head = exactSum(k * kLn2High, u);
  return exactSum(head.high, mulAdd(k, kLn2Low, tail) + head.low);
}

/// The logarithm of `x`, given `finite`, which is right where x is positive and finite.
Lane withLogLimits(Lane x, Lane finite) { return select(x == 0, -kInfinity, select(x < kInfinity, finite, x)); }

/// log |x|
Extended logOfSize(Lane x) {
  const Lane size = abs(x);
  const Lane isDenormal = size < std::numeric_limits<float>::min();
  const Binade binade(size * select(isDenormal, 0x1p23, 1));
  const Extended result = logarithm(binade.mantissa - 1, intToFloat(binade.k) - select(isDenormal, 23, 0));
  return {withLogLimits(size, result.high), result.low};
}

/// Absent unless a few exactly rounded operations give the power.
std::optional<Lane> simplePower(Lane x, float y) {
  if (y == 1) return x;
  if (y == 2) return x * x;
  if (y == 3) return x * x * x;
  if (y == 4) return (x * x) * (x * x);
  if (y == -1) return 1 / x;
  if (y == -2) return (1 / x) * (1 / x);
  if (std::abs(y) != 0.5F) return std::nullopt;
  const Lane root = select(x == -kInfinity, kInfinity, abs(sqrt(x)));
  return y > 0 ? root : 1 / root;
}

/// |x| as r + n π/2, with |r| ≤ 0.795 unless `isHuge`.
struct Angle {
  Lane r;
  /// n in the low bits.
  Lane quadrant;
  Lane isHuge;
};

Angle reduceAngle(Lane x) {
  const Lane quadrant = mulAdd(abs(x), 2 / std::numbers::pi, kRounder);
  Lane r = abs(x);
  for (const double partOfHalfPi : {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}) {
    r = negMulAdd(quadrant - kRounder, partOfHalfPi, r);
  }
  return {r, quadrant, abs(x) > 0x1p17};
}

Lane isOdd(Lane integer) { return shiftRightSigned(integer << 31, 31); }

/// sin(r + quadrant π/2)
Lane sineIn(Lane quadrant, Lane r) {
  const Lane sine = oddSeries(r, {-0.166666538, 0.00833210535, -0.00019507634});
  const Lane cosine = polynomial(r * r, {1, -0.5, 0.0416666456, -0.00138872943, 2.44294297e-05});
  return select(isOdd(quadrant), cosine, sine) ^ signBit(quadrant << 30);
}

}  // namespace

Lane exp(Lane x) { return exponential(clampedExponent(x)).value(); }

Lane expm1(Lane x) {
  // Far from zero, where the scale is not a normal float, nothing cancels.
  return select(abs(x) < 80, exponential(clampedExponent(x)).lessOne(), exp(x) - 1) | signBit(x);
}

Lane log(Lane x) { return nanWhere(x < 0, logOfSize(x).high); }

Lane log1p(Lane x) {
  const Lane sum = x + 1;
  const Binade binade(sum);
  const Lane lost = x - (sum - 1);
  const Lane inverseScale = atLeast(intSub(1.0, binade.k << kMantissaBits), 0);
  const Lane finite = logarithm(mulAdd(lost, inverseScale, binade.mantissa - 1), intToFloat(binade.k)).high;
  return nanWhere(sum < 0, withLogLimits(sum, finite)) | signBit(x);
}

Lane pow(Lane x, Lane y) {
  if (const std::optional<float> exponent = y.number()) {
    if (const std::optional<Lane> power = simplePower(x, *exponent)) return *power;
  }
  const Extended log = logOfSize(x);
  const Lane product = y * log.high;
  const Lane error = mulAdd(y, log.low, -negMulAdd(y, log.high, product));
  const Lane clamped = clampedExponent(product);
  const Lane size = exponential(clamped, select(clamped == product, error, 0)).value();

  const Lane isFractional = round(y, Rounding::nearest) != y;
  const Lane isOddInteger = abs(y * 0.5 - round(y * 0.5, Rounding::nearest)) == 0.5;
  const Lane power = select((y == 0) | (abs(x) == 1), 1, size) | (signBit(x) & isOddInteger);
  return nanWhere((x < 0) & (x > -kInfinity) & isFractional, power);
}

Lane sigmoid(Lane x) {
  const Lane small = exponential(atLeast(x | Lane::ofBits(kSignBit), -176)).value();
  return select(x < 0, small, 1) / (small + 1);
}

Lane tanh(Lane x) {
  const Lane grown = exponential(atMost(abs(x) * 2, 20)).lessOne();
  return (grown / (grown + 2)) | signBit(x);
}

Lane atanh(Lane x) { return (log1p(abs(x) * 2 / (1 - abs(x))) * 0.5) | signBit(x); }

Lane erf(Lane x) {
  // erfc(a) = exp(-a - a p(a)) for a in [0, 4]; beyond, erf rounds to 1.
  const Lane a = atMost(abs(x), 4);
  const Lane p = polynomial(a, {0.128379166, 0.636619568, 0.102776296, -0.0191477723, -0.000169628911, 0.00167582498,
                                -0.000637454679, 0.000118889024, -9.39123674e-06});
  return abs(exponential(negMulAdd(a, p, -a)).lessOne()) | signBit(x);
}

Lane sin(Lane x) {
  const auto [r, quadrant, isHuge] = reduceAngle(x);
  return callWhere(isHuge, [](float a, float) { return std::sin(a); }, x, x, sineIn(quadrant, r) ^ signBit(x));
}

Lane cos(Lane x) {
  const auto [r, quadrant, isHuge] = reduceAngle(x);
  return callWhere(isHuge, [](float a, float) { return std::cos(a); }, x, x, sineIn(quadrant + 1, r));
}

Lane tan(Lane x) {
  const auto [r, quadrant, isHuge] = reduceAngle(x);
  const Lane t = oddSeries(r, {0.333331227, 0.133396879, 0.0533372983, 0.0246956013, 0.00269201212, 0.00963978004});
  const Lane near = select(isOdd(quadrant), -1 / t, t) ^ signBit(x);
  return callWhere(isHuge, [](float a, float) { return std::tan(a); }, x, x, near);
}

Lane atan(Lane x) {
  const Lane isSteep = abs(x) > 1;
  const Lane angle = oddSeries(select(isSteep, 1 / abs(x), abs(x)),  // in [0, 1]
                               {-0.333331525, 0.199937686, -0.142110243, 0.106658921, -0.0755198896, 0.0432093292,
                                -0.0163664296, 0.00292032817});
  return select(isSteep, std::numbers::pi / 2 - angle, angle) | signBit(x);
}

}  // namespace dodiff::fused
