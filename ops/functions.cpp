#include <cmath>
#include <numbers>

#include "ops/elementwise.h"
#include "ops/registry.h"

namespace dodiff {
namespace {

const OpDef kSqrt = floatUnary(
    "sqrt", [](auto x) { return std::sqrt(x); }, [](const GradContext& c) { return c.grad() * 0.5 / c.out(); });

const OpDef kExp =
    floatUnary("exp", [](auto x) { return std::exp(x); }, [](const GradContext& c) { return c.grad() * c.out(); });

const OpDef kExpm1 = floatUnary(
    "expm1", [](auto x) { return std::expm1(x); }, [](const GradContext& c) { return c.grad() * exp(c.arg()); });

const OpDef kLog =
    floatUnary("log", [](auto x) { return std::log(x); }, [](const GradContext& c) { return c.grad() / c.arg(); });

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

const OpDef kTanh = floatUnary(
    "tanh", [](auto x) { return std::tanh(x); }, [](const GradContext& c) { return c.grad() * (1 - square(c.out())); });

const OpDef kAtanh = floatUnary(
    "atanh", [](auto x) { return std::atanh(x); },
    [](const GradContext& c) { return c.grad() / ((1 - c.arg()) * (1 + c.arg())); });

const OpDef kErf = floatUnary(
    "erf", [](auto x) { return std::erf(x); },
    [](const GradContext& c) { return c.grad() * (2 * std::numbers::inv_sqrtpi) * exp(-square(c.arg())); });

}  // namespace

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

void registerFunctions(OpRegistry& registry) {
  registry.add({&kSqrt, &kExp, &kExpm1, &kLog, &kLog1p, &kSin, &kCos, &kTan, &kAtan, &kTanh, &kAtanh, &kErf});
}

}  // namespace dodiff
