#include <cmath>
#include <numbers>

#include "ops/math/ops.h"
#include "ops/support/elementwise.h"
#include "ops/support/half_precision.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

const OpDef kSqrt = floatUnary(
    "sqrt", [](auto x) { return std::sqrt(x); }, [](const GradContext& c) { return c.grad() * 0.5 / c.out(); });

const OpDef kExpm1 = floatUnary(
    "expm1", [](auto x) { return std::expm1(x); }, [](const GradContext& c) { return c.grad() * exp(c.arg()); });

const OpDef kLog1p = floatUnary(
    "log1p", [](auto x) { return std::log1p(x); }, [](const GradContext& c) { return c.grad() / (c.arg() + 1); });

const OpDef kSin =
    floatUnary("sin", [](auto x) { return std::sin(x); }, [](const GradContext& c) { return c.grad() * cos(c.arg()); });

const OpDef kCos = floatUnary(
    "cos", [](auto x) { return std::cos(x); }, [](const GradContext& c) { return -c.grad() * sin(c.arg()); });

const OpDef kTan = floatUnary(
    "tan", [](auto x) { return std::tan(x); }, [](const GradContext& c) { return c.grad() * (square(c.out()) + 1); });

const OpDef kAtan = floatUnary(
    "atan", [](auto x) { return std::atan(x); }, [](const GradContext& c) { return c.grad() / (square(c.arg()) + 1); });

const OpDef kAtanh = floatUnary(
    "atanh", [](auto x) { return std::atanh(x); },
    [](const GradContext& c) { return c.grad() / ((1 - c.arg()) * (1 + c.arg())); });

const OpDef kErf = floatUnary(
    "erf", [](auto x) { return std::erf(x); },
    [](const GradContext& c) { return c.grad() * (2 * std::numbers::inv_sqrtpi) * exp(-square(c.arg())); });

const OpDef kErfc = floatUnary(
    "erfc", [](auto x) { return std::erfc(x); },
    [](const GradContext& c) { return c.grad() * (-2 * std::numbers::inv_sqrtpi) * exp(-square(c.arg())); });

Variables atan2Gradients(const GradContext& c) {
  // Dividing by the larger coordinate first keeps the squares in range.
  const SDVariable larger = maximum(abs(c.arg(0)), abs(c.arg(1)));
  const SDVariable y = c.arg(0) / larger;
  const SDVariable x = c.arg(1) / larger;
  const SDVariable factor = c.grad() / ((square(x) + square(y)) * larger);
  return {where(larger == 0, 0, factor * x), where(larger == 0, 0, -factor * y)};
}

const OpDef kAtan2 = binary<Kinds::floating>("atan2", [](auto y, auto x) { return std::atan2(y, x); }, atan2Gradients);

/// sqrt(1 - x²), which keeps its digits near 1.
SDVariable otherLeg(const SDVariable& x) { return sqrt((1 - x) * (1 + x)); }

const OpDef kAsin = composite(
    floatUnary(
        "asin", [](auto x) { return std::asin(x); }, [](const GradContext& c) { return c.grad() / otherLeg(c.arg()); }),
    [](const BuildContext& c) { return atan(c.arg() / otherLeg(c.arg())); });

const OpDef kAcos = composite(floatUnary(
                                  "acos", [](auto x) { return std::acos(x); },
                                  [](const GradContext& c) { return -c.grad() / otherLeg(c.arg()); }),
                              [](const BuildContext& c) { return 2 * atan(sqrt((1 - c.arg()) / (1 + c.arg()))); });

const OpDef kSinh = composite(
    floatUnary(
        "sinh", [](auto x) { return std::sinh(x); }, [](const GradContext& c) { return c.grad() * cosh(c.arg()); }),
    [](const BuildContext& c) { return tanh(c.arg()) * cosh(c.arg()); });

const OpDef kCosh = composite(
    floatUnary(
        "cosh", [](auto x) { return std::cosh(x); }, [](const GradContext& c) { return c.grad() * sinh(c.arg()); }),
    [](const BuildContext& c) {
      // exp(|x|) itself overflows a little before the result does.
      const SDVariable root = exp(abs(c.arg()) * 0.5);
      return root * 0.5 * root + 0.5 / square(root);
    });

/// From 1e9 on, asinh and acosh are log(2x) to the last bit, while their usual formulas soon overflow.
SDVariable logOfTwiceIfLarge(const SDVariable& x, const SDVariable& otherwise) {
  return where(x > 1e9, log(x) + std::numbers::ln2, otherwise);
}

const OpDef kAsinh =
    composite(floatUnary(
                  "asinh", [](auto x) { return std::asinh(x); },
                  [](const GradContext& c) { return c.grad() / sqrt(square(c.arg()) + 1); }),
              [](const BuildContext& c) {
                const SDVariable x = abs(c.arg());
                return sign(c.arg()) * logOfTwiceIfLarge(x, log1p(x + square(x) / (1 + sqrt(square(x) + 1))));
              });

/// sqrt(x² - 1), and NaN below 1.
SDVariable hyperbolaHeight(const SDVariable& x) { return sqrt(x - 1) * sqrt(x + 1); }

const OpDef kAcosh = composite(
    floatUnary(
        "acosh", [](auto x) { return std::acosh(x); },
        [](const GradContext& c) { return c.grad() / hyperbolaHeight(c.arg()); }),
    [](const BuildContext& c) { return logOfTwiceIfLarge(c.arg(), log1p(c.arg() - 1 + hyperbolaHeight(c.arg()))); });

}  // namespace

const OpDef kTanh = floatUnary(
    "tanh", [](auto x) { return std::tanh(x); }, [](const GradContext& c) { return c.grad() * (1 - square(c.out())); });

const OpDef kExp =
    floatUnary("exp", [](auto x) { return std::exp(x); }, [](const GradContext& c) { return c.grad() * c.out(); });

const OpDef kLog =
    floatUnary("log", [](auto x) { return std::log(x); }, [](const GradContext& c) { return c.grad() / c.arg(); });

SDVariable sqrt(const SDVariable& x) { return applyOp(kSqrt, {x}); }
SDVariable exp(const SDVariable& x) { return applyOp(kExp, {x}); }
SDVariable expm1(const SDVariable& x) { return applyOp(kExpm1, {x}); }
SDVariable log(const SDVariable& x) { return applyOp(kLog, {x}); }
SDVariable log1p(const SDVariable& x) { return applyOp(kLog1p, {x}); }
SDVariable sin(const SDVariable& x) { return applyOp(kSin, {x}); }
SDVariable cos(const SDVariable& x) { return applyOp(kCos, {x}); }
SDVariable tan(const SDVariable& x) { return applyOp(kTan, {x}); }
SDVariable atan(const SDVariable& x) { return applyOp(kAtan, {x}); }
SDVariable tanh(const SDVariable& x) { return applyOp(kTanh, {x}); }
SDVariable atanh(const SDVariable& x) { return applyOp(kAtanh, {x}); }
SDVariable erf(const SDVariable& x) { return applyOp(kErf, {x}); }
SDVariable erfc(const SDVariable& x) { return applyOp(kErfc, {x}); }
SDVariable asin(const SDVariable& x) { return applyOp(kAsin, {x}); }
SDVariable acos(const SDVariable& x) { return applyOp(kAcos, {x}); }
SDVariable sinh(const SDVariable& x) { return applyOp(kSinh, {x}); }
SDVariable cosh(const SDVariable& x) { return applyOp(kCosh, {x}); }
SDVariable asinh(const SDVariable& x) { return applyOp(kAsinh, {x}); }
SDVariable acosh(const SDVariable& x) { return applyOp(kAcosh, {x}); }
SDVariable atan2(const Operand& y, const Operand& x) { return applyBinary(kAtan2, y, x); }
SDVariable rsqrt(const SDVariable& x) {
  return roundedOnce({x}, [](auto& x) { return 1 / sqrt(x); });
}

void registerFunctions(OpRegistry& registry) {
  registry.add({&kSqrt, &kExp, &kExpm1, &kLog, &kLog1p, &kSin, &kCos, &kTan, &kAtan, &kTanh, &kAtanh, &kErf});
  registry.add({&kErfc, &kAtan2, &kAsin, &kAcos, &kSinh, &kCosh, &kAsinh, &kAcosh});
}

}  // namespace dodiff
