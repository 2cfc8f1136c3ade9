#pragma once

// The constants that the elementary functions (functions.h) need for each of the two float formats.

#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "runtime/jit/program.h"

namespace dodiff::jit {

/// Those of a polynomial, beginning with the constant term.
using Coefficients = std::vector<double>;

struct FloatFormat {
  /// That of the floats which fill such a lane.
  static const FloatFormat& of(Width width);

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
  /// For 64-bit `pow`: (2 atanh(u / 2) - u - u³ / 12) / u⁵ in u², for the same u.
  Coefficients preciseLogTail;

  /// π/2 as a sum of three floats, which is close enough to reduce angles up to `largestAngle`.
  std::array<double, 3> halfPi;
  double largestAngle;
  /// (sin(r) - r) / r³, (cos(r) - 1) / r² and (tan(r) - r) / r³ in r², for the reduced angles: a little over π/4.
  Coefficients sinTail;
  Coefficients cosTail;
  /// Empty where dividing the sine by the cosine takes fewer instructions.
  Coefficients tanTail;
  /// (atan(t) - t) / t³ in t², for |t| ≤ 1.
  Coefficients atanTail;

  /// From here on, erf rounds to 1.
  double erfEnd;
  /// The p in erfc(a) = exp(-a - a p(a)), for a in [0, erfEnd]. It is as accurate as erf needs it.
  Coefficients erfExponent;
  /// From here on, erfc rounds to 0.
  double erfcEnd;
  /// The c and the p in erfc(a) = exp(-a²) p((a - c) / (a + c)) / (1 + 2a), for a in [0, erfcEnd].
  double erfcCentre;
  Coefficients erfcFactor;
};

}  // namespace dodiff::jit
