#include <cmath>
#include <limits>

#include "graph/graph.h"
#include "graph/support/lists.h"
#include "graph/tensor/guards.h"
#include "graph/tensor/polynomial.h"
#include "ops/math/mul_no_nan.h"
#include "ops/math/ops.h"
#include "ops/support/elementwise.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

template <class T>
T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) fail("integer division by zero");
    // The least integer over -1 would trap.
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return static_cast<T>(-a);
  }
  return static_cast<T>(a / b);
}

template <class T>
T leftOver(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return static_cast<T>(a - (divide(a, b) * b));
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if constexpr (std::is_signed_v<T>) {
      // 1 / base, truncated, is 0 for all bases but 1 and -1.
      if (exponent < 0) return power<T>(divide<T>(1, base), exponent % 2 == 0 ? 2 : 1);
    }
    T result = 1;
    for (; exponent != 0; exponent /= 2, base *= base) {
      if (exponent % 2 != 0) result *= base;
    }
    return result;
  }
}

Variables powGradients(const GradContext& c) {
  const SDVariable& base = c.arg(0);
  const SDVariable& exponent = c.arg(1);
  const SDVariable lower = pow(base, exponent - 1);
  const SDVariable slope = c.grad() * exponent * lower;
  // Where the formula gives 0 by itself it stays, because its derivative by the exponent is not 0.
  const SDVariable flatSlope = where(abs(lower) < std::numeric_limits<double>::infinity(), slope, 0);
  return {where(exponent == 0, flatSlope, slope),
          where((base == 0) & (exponent >= 0), 0, c.grad() * c.out() * log(base))};
}

/// The gradients of an op that picks one of two operands; `loses(a, b)` holds where it does not pick a.
Variables pickedGradients(const GradContext& c, SDVariable (*loses)(const Operand&, const Operand&)) {
  const SDVariable share = where(c.arg(0) == c.arg(1), c.grad() * 0.5, c.grad());
  return {where(loses(c.arg(0), c.arg(1)), 0, share), where(loses(c.arg(1), c.arg(0)), 0, share)};
}

/// Sizes divide rounding down and integers toward zero, which is the same for a size but not for a difference.
Dim divideSizes(const Dim& a, const Dim& b) {
  if (a.isNumber() && b.isNumber()) return divide(a.number(), b.number());
  if (areEqual(b, 0) == true) return Dim::unknown();
  const auto isSize = [](const Dim& dim) { return isNeverNegative(dim) || isLess(dim, 0) == false; };
  const Dim quotient = a / b;
  return quotient * b == a || (isSize(a) && isSize(b)) ? quotient : Dim::unknown();
}

Variables clipGradients(const GradContext& c) {
  const SDVariable isBelow = c.arg() < c.arg(1);
  const SDVariable isAbove = (c.arg() > c.arg(2)) | (c.arg(1) > c.arg(2));
  return {where(isBelow | isAbove, 0, c.grad()), where(isBelow & ~isAbove, c.grad(), 0), where(isAbove, c.grad(), 0)};
}

const OpDef kFmod = binary<Kinds::numeric>(
    "fmod", [](auto a, auto b) { return leftOver(a, b); },
    [](const GradContext& c) { return Variables{c.grad(), c.grad() * round((c.out() - c.arg(0)) / c.arg(1))}; });

const OpDef kFloor = floatUnary("floor", [](auto x) { return std::floor(x); }, nullptr);
const OpDef kCeil = floatUnary("ceil", [](auto x) { return std::ceil(x); }, nullptr);
const OpDef kRound = floatUnary("round", [](auto x) { return std::nearbyint(x); }, nullptr);

SDVariable rounded(const OpDef& op, const SDVariable& x) { return isInteger(x.dataType()) ? x : applyOp(op, {x}); }

const OpDef kAbs = unary<Kinds::numeric>(
    "abs", []<class T>(T x) { return x > 0 ? x : static_cast<T>(0 - x); },
    [](const GradContext& c) { return c.grad() * sign(c.arg()); });

const OpDef kSign = unary<Kinds::numeric>(
    "sign", []<class T>(T x) { return x > 0                ? T{1}
                                      : x == 0 || isNan(x) ? x
                                                           : static_cast<T>(-1); }, nullptr);

const OpDef kCube = unary<Kinds::numeric>(
    "cube", [](auto x) { return x * x * x; }, [](const GradContext& c) { return c.grad() * 3 * square(c.arg()); });

}  // namespace

const OpDef kSquare = unary<Kinds::numeric>(
    "square", [](auto x) { return x * x; }, [](const GradContext& c) { return c.grad() * 2 * c.arg(); });

const OpDef kClip = composite(elementwiseOp("clip", 3, sameType(Kinds::numeric), clipGradients),
                              [](const BuildContext& c) { return minimum(maximum(c.arg(), c.arg(1)), c.arg(2)); });

const OpDef kMaximum = onGuardedSizes(
    binary<Kinds::numeric>("maximum", kLarger, [](const GradContext& c) { return pickedGradients(c, lt); }), larger);
const OpDef kMinimum = onGuardedSizes(
    binary<Kinds::numeric>("minimum", kSmaller, [](const GradContext& c) { return pickedGradients(c, gt); }), smaller);

const OpDef kAdd = onSizes(commutative(binary<Kinds::numeric>(
                               "add", std::plus{}, [](const GradContext& c) { return Variables{c.grad(), c.grad()}; })),
                           std::plus{});

const OpDef kSub = onSizes(
    binary<Kinds::numeric>("sub", std::minus{}, [](const GradContext& c) { return Variables{c.grad(), -c.grad()}; }),
    std::minus{});

const OpDef kMul =
    onSizes(commutative(binary<Kinds::numeric>(
                "mul", std::multiplies{},
                [](const GradContext& c) { return Variables{c.grad() * c.arg(1), c.grad() * c.arg(0)}; })),
            std::multiplies{});

const OpDef kMulNoNan = composite(
    elementwiseOp(
        "mul_no_nan", 2, sameType(Kinds::floating),
        [](const GradContext& c) { return Variables{mulNoNan(c.grad(), c.arg(1)), mulNoNan(c.arg(0), c.grad())}; }),
    [](const BuildContext& c) {
      const SDVariable product = c.arg(0) * c.arg(1);
      const Tensor* isPlain = knownValue(all(isFinite(c.arg(1))));
      return isPlain != nullptr && isPlain->item<bool>() ? product : where(c.arg(0) == 0, 0, product);
    });

const OpDef kDiv = onSizes(binary<Kinds::numeric>(
                               "div", [](auto a, auto b) { return divide(a, b); },
                               [](const GradContext& c) {
                                 const SDVariable byDividend = c.grad() / c.arg(1);
                                 return Variables{byDividend, -byDividend * c.out()};
                               }),
                           divideSizes);

const OpDef kPow = binary<Kinds::numeric>("pow", [](auto a, auto b) { return power(a, b); }, powGradients);

const OpDef kNeg = [] {
  OpDef op = unary<Kinds::numeric>("neg", std::negate{}, [](const GradContext& c) { return -c.grad(); });
  op.inferElements = [](const InferContext& c) {
    return mapped(c.value(0).elements, [](const Dim& element) { return element * -1; });
  };
  return op;
}();

SDVariable add(const Operand& a, const Operand& b) { return applyBinary(kAdd, a, b); }
SDVariable sub(const Operand& a, const Operand& b) { return applyBinary(kSub, a, b); }
SDVariable mul(const Operand& a, const Operand& b) { return applyBinary(kMul, a, b); }
SDVariable mulNoNan(const SDVariable& tangent, const SDVariable& slope) { return applyOp(kMulNoNan, {tangent, slope}); }
SDVariable div(const Operand& a, const Operand& b) { return applyBinary(kDiv, a, b); }
SDVariable rsub(const Operand& a, const Operand& b) { return sub(b, a); }
SDVariable rdiv(const Operand& a, const Operand& b) { return div(b, a); }
SDVariable pow(const Operand& base, const Operand& exponent) { return applyBinary(kPow, base, exponent); }
SDVariable maximum(const Operand& a, const Operand& b) { return applyBinary(kMaximum, a, b); }
SDVariable minimum(const Operand& a, const Operand& b) { return applyBinary(kMinimum, a, b); }
SDVariable neg(const SDVariable& x) { return applyOp(kNeg, {x}); }
SDVariable abs(const SDVariable& x) { return applyOp(kAbs, {x}); }
SDVariable sign(const SDVariable& x) { return applyOp(kSign, {x}); }
SDVariable square(const SDVariable& x) { return applyOp(kSquare, {x}); }
SDVariable cube(const SDVariable& x) { return applyOp(kCube, {x}); }
SDVariable reciprocal(const SDVariable& x) { return 1 / x; }
SDVariable floor(const SDVariable& x) { return rounded(kFloor, x); }
SDVariable ceil(const SDVariable& x) { return rounded(kCeil, x); }
SDVariable round(const SDVariable& x) { return rounded(kRound, x); }
SDVariable fmod(const Operand& a, const Operand& b) { return applyBinary(kFmod, a, b); }

SDVariable floorMod(const Operand& a, const Operand& b) {
  const SDVariable rest = fmod(a, b);
  const SDVariable divisor = scalarLike(rest, b);
  return where((rest != 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest);
}

SDVariable clipByValue(const SDVariable& x, const Operand& low, const Operand& high) {
  return applyOp(kClip, withContext([] { return kClip.name; }, [&] { return toVariables({x, low, high}); }));
}

void registerArithmetic(OpRegistry& registry) {
  registry.add({&kAdd, &kSub, &kMul, &kDiv, &kPow, &kMaximum, &kMinimum, &kNeg, &kAbs, &kSign, &kSquare, &kCube});
  registry.add({&kClip, &kFmod, &kFloor, &kCeil, &kRound, &kMulNoNan});
}

}  // namespace dodiff
