#include <limits>
#include <numbers>

#include <dodiff/bitwise.h>

#include "ops/formats/onnx/export/rows.h"

namespace dodiff::onnx_export {
namespace {

using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr TypeSet kOrdered = kCommon + DType::i8 + DType::u8 + DType::u32 + DType::u64;

bool isOne(const SDVariable& x) {
  const Tensor* value = knownValue(x);
  return value != nullptr && value->size() == 1 && value->item<double>() == 1;
}

/// Whether the operand has the result's shape, whatever the sizes are.
bool fillsResult(N n, size_t input) { return n[input].hasRank() && typeOf(n[input]).shape == typeOf(n.result()).shape; }

SDVariable product(N n) {
  for (const size_t i : {0, 1}) {
    if (isOne(n[1 - i]) && fillsResult(n, i)) return n[i];
  }
  return n.emit("Mul", n.args());
}

SDVariable quotient(N n) { return isOne(n[1]) && fillsResult(n, 0) ? n[0] : n.emit("Div", n.args()); }

SDVariable choice(N n) {
  const Tensor* condition = knownValue(n[0]);
  if (condition == nullptr || condition->size() != 1) return n.emit("Where", n.args());
  const size_t taken = condition->item<bool>() ? 1 : 2;
  if (fillsResult(n, taken)) return n[taken];
  return broadcastTo(broadcastTo(n[taken], shape(n[0])), shape(n[3 - taken]));
}

/// Runtimes take the remainder of integers in f64.
SDVariable remainder(N n) {
  return isFloat(n.dtype()) ? n.emit("Mod", n.args(), {{"fmod", true}}) : n[0] - (n[0] / n[1] * n[1]);
}

Variables clip(N n) {
  const auto isScalar = [](const SDVariable& bound) { return bound.hasRank() && bound.rank() == 0; };
  return isScalar(n[1]) && isScalar(n[2]) ? Variables{n.emit("Clip", n.args())} : n.decomposed();
}

void addArithmetic(Rows& rows) {
  rows.add("add", kNumbers, "Add");
  rows.add("sub", kNumbers, "Sub");
  rows.add("mul", kNumbers, product);
  rows.add("div", kNumbers, quotient);
  rows.add("pow", kCommon, "Pow");
  rows.add("fmod", kNumbers, remainder);
  rows.add("maximum", kOrdered, "Max");
  rows.add("minimum", kOrdered, "Min");
  rows.add("clip", kOrdered, clip);
  rows.add("neg", kCommon + DType::i8 + DType::i16, "Neg");
  rows.add("abs", kNumbers, "Abs");
  rows.add("sign", kNumbers, "Sign");
  rows.add("square", kNumbers, [](N n) { return n[0] * n[0]; });
  rows.add("cube", kWideFloats + kIntegers, [](N n) { return n[0] * n[0] * n[0]; });
  rows.add("floor", kFloats, "Floor");
  rows.add("ceil", kFloats, "Ceil");
  rows.add("round", kFloats, "Round");
}

// Kahan's two formulas: the rounding of u cancels in the quotient.

SDVariable expm1Of(N n) {
  const SDVariable u = exp(n[0]);
  return where(u == 1, n[0], where(abs(n[0]) < 1, (u - 1) * n[0] / log(u), u - 1));
}

SDVariable log1pOf(N n) {
  const SDVariable u = n[0] + 1;
  return where((u == 1) | (u == kInfinity), n[0], log(u) * (n[0] / (u - 1)));
}

/// The midpoint rule for erfc(x) = 2x/π ∫ exp(-x² - t²) / (x² + t²) dt, with steps of 1/2. But for the share of the
/// poles, 1 - tanh(2πx) up to x = 2π, its error is exp(-4π²), which is below that of f64.
SDVariable erfcIntegral(const SDVariable& unbounded) {
  constexpr int kSteps = 13;
  const SDVariable x = clipByValue(unbounded, -30, 30);
  SDVariable total;
  for (int step = 0; step < kSteps; ++step) {
    const double t = (step + 0.5) / 2;
    const SDVariable term = std::exp(-t * t) / (square(x) + (t * t));
    total = total ? total + term : term;
  }
  return total * x * exp(-square(x)) / pi;
}

SDVariable erfOf(N n) { return tanh(2 * pi * n[0]) - erfcIntegral(n[0]); }
SDVariable erfcOf(N n) { return erfcIntegral(n[0]) + where(n[0] > 2 * pi, 0, 2 / (exp(4 * pi * n[0]) + 1)); }

/// One step of Newton's method triples the digits of the f32 result.
SDVariable atanOf(N n) {
  const SDVariable x = clipByValue(n[0], -1e30, 1e30);
  const SDVariable y = castTo(atan(castTo(x, DType::f32)), DType::f64);
  return y + (((x * cos(y)) - sin(y)) / (cos(y) + (x * sin(y))));
}

SDVariable atan2Of(N n) {
  const auto isNegative = [](const SDVariable& v) { return (v < 0) | (1 / v < 0); };
  const SDVariable y = abs(n[0]);
  const SDVariable x = abs(n[1]);
  const SDVariable acute = atan(where(y == x, sign(y), y / x));
  const SDVariable upper = where(isNegative(n[1]), pi - acute, acute);
  return where(isNegative(n[0]), -upper, upper);
}

SDVariable eluOf(N n) { return where(n[0] >= 0, n[0], n.attr<double>("alpha") * expm1(n[0])); }

/// ONNX Runtime has few of these in f64, so there they are formulas that keep its precision.
void addFunctions(Rows& rows) {
  rows.add("sqrt", kFloats, "Sqrt");
  rows.add("exp", kFloats, "Exp");
  rows.add("log", kFloats, "Log");
  rows.add("expm1", kWideFloats, expm1Of);
  rows.add("log1p", kWideFloats, log1pOf);
  rows.add("sin", kFloats, "Sin");
  rows.add("cos", kFloats, orInF64("Cos", [](N n) { return 1 - (2 * square(sin(n[0] * 0.5))); }));
  rows.add("tan", kFloats, orInF64("Tan", [](N n) { return sin(n[0]) / cos(n[0]); }));
  rows.add("asin", kFloats, orInF64("Asin", decomposed));
  rows.add("acos", kFloats, orInF64("Acos", decomposed));
  rows.add("atan", kFloats, orInF64("Atan", atanOf));
  rows.add("atan2", kWideFloats, atan2Of);
  rows.add("sinh", kFloats, orInF64("Sinh", decomposed));
  rows.add("cosh", kFloats, orInF64("Cosh", decomposed));
  rows.add("tanh", kFloats, "Tanh");
  rows.add("asinh", kFloats, orInF64("Asinh", decomposed));
  rows.add("acosh", kFloats, orInF64("Acosh", decomposed));
  rows.add("atanh", kFloats, orInF64("Atanh", [](N n) { return (log1p(n[0]) - log1p(-n[0])) * 0.5; }));
  rows.add("erf", kFloats, orInF64("Erf", erfOf));
  rows.add("erfc", kWideFloats, erfcOf);
  for (const char* op : {"lgamma", "digamma", "trigamma", "erfinv"}) rows.add(op, kWideFloats, decomposed);
}

void addActivations(Rows& rows) {
  rows.add("relu", kNumbers, [](N n) { return isFloat(n.dtype()) ? n.emit("Relu", n.args()) : maximum(n[0], 0); });
  rows.add("elu", kFloats, orInF64([](N n) { return n.emit("Elu", n.args(), n.attributes()); }, eluOf));
  rows.add("sigmoid", kFloats, "Sigmoid");
  rows.add("mul_no_nan", kFloats, decomposed);
  rows.add("softplus", kFloats, orInF64("Softplus", decomposed));
  rows.add("gelu", kFloats, orInF64("Gelu", decomposed));
  rows.add("softmax", kFloats, [](N n) { return n.emit("Softmax", n.args(), n.attributes()); });
  rows.add("log_softmax", kFloats, [](N n) { return n.emit("LogSoftmax", n.args(), n.attributes()); });
}

SDVariable inequality(N n) {
  const bool testsForNan = isFloat(n.dtype()) && n.node().inputs[0] == n.node().inputs[1];
  return testsForNan ? n.emit("IsNaN", {n[0]}) : ~(n[0] == n[1]);
}

/// ONNX leaves open what becomes of a float that no integer can hold.
SDVariable saturated(const SDVariable& x, const SDVariable& truncated) {
  const auto bound = [&](double side) { return Tensor::scalar(side * kInfinity).castTo(truncated.dataType()); };
  const SDVariable below = where(isNaN(x), 0, constantBeside(x, bound(-1)));
  const SDVariable inside = where(x > bound(-1).item<double>(), truncated, below);
  return where(x >= bound(1).item<double>(), constantBeside(x, bound(1)), inside);
}

SDVariable cast(N n) {
  const DType to = n.attr<DType>("to");
  if (n.dtype() == to) return n[0];
  const SDVariable result = n.emit("Cast", n.args(), n.attributes());
  if (!isFloat(n.dtype()) || !isInteger(to)) return result;
  return saturated(isHalf(n.dtype()) ? castTo(n[0], DType::f32) : n[0], result);
}

void addLogic(Rows& rows) {
  rows.add("eq", kNumbers + DType::boolean, "Equal");
  rows.add("neq", kNumbers + DType::boolean, inequality);
  rows.add("lt", kNumbers, "Less");
  rows.add("lte", kNumbers, "LessOrEqual");
  rows.add("gt", kNumbers, "Greater");
  rows.add("gte", kNumbers, "GreaterOrEqual");
  rows.add("and", DType::boolean, "And");
  rows.add("or", DType::boolean, "Or");
  rows.add("xor", DType::boolean, "Xor");
  rows.add("not", DType::boolean, "Not");
  rows.add("where", kCommon + DType::u8, choice);
  rows.add("cast", kAllTypes, cast);
}

/// Shifts zeros in. ONNX shifts only unsigned integers, and leaves open what a count beyond their width does.
SDVariable shifted(N n, const SDVariable& x, const std::string& direction) {
  constexpr uint64_t kWidth = 64;
  const SDVariable count = castTo(n[1], DType::u64);
  const Type type{DType::u64, typeOf(n.result()).shape};
  const SDVariable bits = n.emit({type}, "BitShift", {castTo(x, DType::u64), count}, {{"direction", direction}})[0];
  return castTo(bits * castTo(count < kWidth, DType::u64), n.dtype());
}

SDVariable rightShift(N n) {
  if (n.dtype() >= DType::u8) return shifted(n, n[0], "RIGHT");
  const SDVariable signs = -castTo(n[0] < 0, n.dtype());
  return bitwise::bitXor(shifted(n, bitwise::bitXor(n[0], signs), "RIGHT"), signs);
}

SDVariable bitCast(N n) {
  const DType to = n.attr<DType>("to");
  const bool hasFloat = isFloat(to) || isFloat(n.dtype());
  return to != n.dtype() && hasFloat ? n.emit("BitCast", n.args(), {{"to", to}}) : castTo(n[0], to);
}

void addBitwise(Rows& rows) {
  rows.add("bit_and", kIntegers, "BitwiseAnd");
  rows.add("bit_or", kIntegers, "BitwiseOr");
  rows.add("bit_xor", kIntegers, "BitwiseXor");
  rows.add("left_shift", kIntegers, [](N n) { return shifted(n, n[0], "LEFT"); });
  rows.add("right_shift", kIntegers, rightShift);
  rows.add("bit_cast", kAllTypes, bitCast);
}

}  // namespace

void addElementwise(Rows& rows) {
  addArithmetic(rows);
  addFunctions(rows);
  addActivations(rows);
  addLogic(rows);
  addBitwise(rows);
}

}  // namespace dodiff::onnx_export
