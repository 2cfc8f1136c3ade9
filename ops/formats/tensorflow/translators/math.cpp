// Elementwise ops and reductions.

#include <cmath>
#include <limits>

#include <dodiff/activations.h>
#include <dodiff/loss.h>
#include <dodiff/ordering.h>
#include <dodiff/shorthands.h>
#include <dodiff/special.h>
#include <dodiff/statistics.h>

#include "ops/formats/common/idioms.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/special/zeta.h"
#include "ops/support/family.h"

namespace dodiff::tensorflow {
namespace {

using namespace idioms;

SDVariable converted(N n) {
  if (n.flag("Truncate")) fail("casts that cut off bits in place of rounding are not supported");
  const DType dtype = typeIn(n, "DstT", n[0].dataType());
  // Floats reach narrow integers by way of i32, so they wrap around and do not saturate.
  const bool wraps = isFloat(n[0].dataType()) && isInteger(dtype) && byteSize(dtype) < byteSize(DType::i32);
  return castTo(wraps ? castTo(n[0], DType::i32) : asSizes(n[0]), dtype);
}

/// The Hurwitz zeta function for s > 1 and q > 0, in f64: the first terms, and the Euler-Maclaurin formula for the
/// rest.
SDVariable zetaSeries(V s, V q) {
  constexpr int kTerms = 16;
  const SDVariable z = q + kTerms;
  SDVariable rest = (z / (s - 1)) + 0.5;
  SDVariable factor = s / z / 2;
  for (double order = 2; const double bernoulli : special::kBernoulli) {
    rest += bernoulli * factor;
    factor *= (s + (order - 1)) / z * (s + order) / z / ((order + 1) * (order + 2));
    order += 2;
  }
  const SDVariable power = pow(z, -s);
  SDVariable total = where(power == 0, 0, rest * power);
  for (int k = kTerms - 1; k >= 0; --k) total += pow(q + k, -s);
  return total;
}

/// For a negative q it is defined at whole s alone, where it is a multiple of a polygamma function.
SDVariable zeta(N n) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const SDVariable s = castTo(withoutGradient(n[0]), DType::f64);
  const SDVariable q = castTo(n[1], DType::f64);
  const SDVariable ofNegative = where(q == floor(q), where(floorMod(s, 2) == 0, HUGE_VAL, scalarLike(q, kNan)),
                                      pow(-1, s) * polygamma(s - 1, q) / exp(lgamma(s)));
  const SDVariable value = where(q > 0, zetaSeries(s, q), ofNegative);
  return castTo(where(s > 1, value, where(s == 1, HUGE_VAL, scalarLike(q, kNan))), n[1].dataType());
}

void addFunctions(Translators& table) {
  table.add("Abs", "abs", abs);
  table.add("Neg", "neg", neg);
  table.add("Sign", "sign", sign);
  table.add("Square", "square", square);
  table.add("Reciprocal", "div", reciprocal);
  table.add("Inv", "div", reciprocal);
  table.add("Sqrt", "sqrt", sqrt);
  table.add("Rsqrt", "", rsqrt);
  table.add("Exp", "exp", exp);
  table.add("Expm1", "expm1", expm1);
  table.add("Log", "log", log);
  table.add("Log1p", "log1p", log1p);
  table.add("Sin", "sin", sin);
  table.add("Cos", "cos", cos);
  table.add("Tan", "tan", tan);
  table.add("Asin", "asin", asin);
  table.add("Acos", "acos", acos);
  table.add("Atan", "atan", atan);
  table.add("Sinh", "sinh", sinh);
  table.add("Cosh", "cosh", cosh);
  table.add("Tanh", "tanh", tanh);
  table.add("Asinh", "asinh", asinh);
  table.add("Acosh", "acosh", acosh);
  table.add("Atanh", "atanh", atanh);
  table.add("Erf", "erf", erf);
  table.add("Erfc", "erfc", erfc);
  table.add("Erfinv", "erfinv", erfinv);
  table.add("Lgamma", "lgamma", lgamma);
  table.add("Digamma", "digamma", digamma);
  table.add("Polygamma", "polygamma", [](N n) { return polygamma(n[0], n[1]); });
  table.add("Igamma", "igamma", igamma);
  table.add("Igammac", "igammac", igammac);
  table.add("Betainc", "betainc", [](N n) { return betainc(n[0], n[1], n[2]); });
  table.add("Zeta", "", zeta);
  table.add("Floor", "floor", floor);
  table.add("Ceil", "ceil", ceil);
  table.add("Round", "round", round);
  table.add("Rint", "round", round);
  table.add("IsNan", "", isNaN);
  table.add("IsInf", "", isInf);
  table.add("IsFinite", "", isFinite);
  table.add("LogicalNot", "not", logicalNot);
  table.add("Cast", "cast", converted);
}

void addActivations(Translators& table) {
  table.add("Relu", "relu", nn::relu);
  table.add("Relu6", "", [](N n) { return minimum(nn::relu(n[0]), 6); });
  table.add("LeakyRelu", "", [](N n) { return nn::leakyRelu(n[0], n.real("alpha", 0.2)); });
  table.add("Elu", "elu", [](N n) { return nn::elu(n[0]); });
  table.add("Selu", "", [](N n) { return nn::selu(n[0]); });
  table.add("Sigmoid", "sigmoid", nn::sigmoid);
  table.add("Softplus", "softplus", nn::softplus);
  table.add("Softsign", "", nn::softsign);
  table.add("Softmax", "softmax", [](N n) { return nn::softmax(n[0]); });
  table.add("LogSoftmax", "log_softmax", [](N n) { return nn::logSoftmax(n[0]); });
}

/// The quotient of floats is rounded to their type first, also if they are halves. So 1 // 0.1 is 10.
SDVariable flooredQuotient(N n) {
  if (!isFloat(n[0].dataType())) return floorDiv(n[0], n[1]);
  return floor(castTo(n[0] / n[1], typeIn(n, "T", n[0].dataType())));
}

SDVariable truncatedQuotient(N n) {
  if (!isFloat(n[0].dataType())) return n[0] / n[1];
  const SDVariable quotient = castTo(n[0] / n[1], typeIn(n, "T", n[0].dataType()));
  return where(quotient < 0, ceil(quotient), floor(quotient));
}

void addArithmetic(Translators& table) {
  table.add("Add", "add", add);
  table.add("AddV2", "add", add);
  for (const char* name : {"AddN", "AccumulateNV2"}) table.add(name, "add", [](N n) { return mergeAdd(n.inputs()); });
  table.add("Sub", "sub", sub);
  table.add("Mul", "mul", mul);
  table.add("MulNoNan", "", [](N n) { return where(n[1] == 0, 0, n[0] * n[1]); });
  table.add("Div", "div", div);
  table.add("RealDiv", "div", div);
  table.add("DivNoNan", "", [](N n) { return divideOrZero(n[0], n[1]); });
  table.add("FloorDiv", "", flooredQuotient);
  table.add("TruncateDiv", "div", truncatedQuotient);
  table.add("FloorMod", "", floorMod);
  table.add("Mod", "fmod", fmod);
  table.add("TruncateMod", "fmod", fmod);
  table.add("Pow", "pow", pow);
  table.add("Maximum", "maximum", maximum);
  table.add("Minimum", "minimum", minimum);
  table.add("SquaredDifference", "", squaredDifference);
  table.add("Atan2", "atan2", atan2);
  table.add("Xlogy", "", [](N n) { return where(n[0] == 0, 0, n[0] * log(n[1])); });
  table.add("Xlog1py", "", [](N n) { return where(n[0] == 0, 0, n[0] * log1p(n[1])); });
  table.add("Xdivy", "", [](N n) { return where(n[0] == 0, 0, n[0] / n[1]); });
  // Of two bounds that cross, the lower one holds.
  table.add("ClipByValue", "clip", [](N n) { return clipByValue(n[0], n[1], where(n[2] < n[1], n[1], n[2])); });
  table.add("Equal", "eq", eq);
  table.add("NotEqual", "neq", neq);
  table.add("ApproximateEqual", "", [](N n) { return abs(n[0] - n[1]) < n.real("tolerance", 1e-5); });
  table.add("Less", "lt", lt);
  table.add("LessEqual", "lte", lte);
  table.add("Greater", "gt", gt);
  table.add("GreaterEqual", "gte", gte);
  table.add("LogicalAnd", "and", logicalAnd);
  table.add("LogicalOr", "or", logicalOr);
  table.add("Select", "where", [](N n) { return selectRows(n[0], n[1], n[2]); });
  table.add("SelectV2", "where", [](N n) { return where(n[0], n[1], n[2]); });
}

Translator reducing(SDVariable (*reduction)(V, const Axes&, KeepDims)) {
  return [reduction](N n) {
    return reduction(n[0], reshape(n[1], {-1}), n.flag("keep_dims") ? KeepDims::yes : KeepDims::no);
  };
}

Translator accumulating(SDVariable (*accumulate)(V, const Operand&, const CumulativeOptions&)) {
  return [accumulate](N n) { return accumulate(n[0], n[1], {n.flag("exclusive"), n.flag("reverse")}); };
}

void addReductions(Translators& table) {
  table.add("Sum", "sum", reducing(sum));
  table.add("Mean", "mean", reducing(mean));
  table.add("Prod", "prod", reducing(prod));
  table.add("Max", "max", reducing(max));
  table.add("Min", "min", reducing(min));
  table.add("All", "", reducing(all));
  table.add("Any", "", reducing(any));
  table.add("EuclideanNorm", "norm2", reducing(norm2));
  table.add("Cumsum", "cumsum", accumulating(cumsum));
  table.add("Cumprod", "cumprod", accumulating(cumprod));
  table.add("L2Loss", "", loss::l2Loss);
}

}  // namespace

void addMath(Translators& table) {
  addFunctions(table);
  addActivations(table);
  addArithmetic(table);
  addReductions(table);
}

}  // namespace dodiff::tensorflow
