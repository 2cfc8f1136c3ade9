#include <limits>
#include <numeric>

#include <dodiff/bitwise.h>
#include <dodiff/matmul.h>

#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/elementwise.h"

namespace dodiff::onnx_ops {
namespace {

using Binary = SDVariable (*)(const Operand&, const Operand&);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Below opset 7, the attribute `axis` says where in the first operand's shape the second's begins.
SDVariable secondOperand(const ForeignNode& n) {
  const bool broadcasts = n.flag("broadcast");
  if (!broadcasts) n.ignore("axis");
  if (n.version() >= 7 || !broadcasts || !n.has("axis")) return n[1];
  const size_t rank = n[0].getShape().size();
  const size_t end = normalizeAxis(n.attr<int64_t>("axis"), rank) + n[1].getShape().size();
  if (end > rank) fail("{} does not fit into {} from axis {} on", typeOf(n[1]), typeOf(n[0]), n.attr<int64_t>("axis"));
  Sizes trailing(rank - end);
  std::iota(trailing.begin(), trailing.end(), n[1].rank());
  return expandDims(n[1], trailing);
}

Translator broadcasting(Binary op) {
  return [op](const ForeignNode& n) { return op(n[0], secondOperand(n)); };
}

SDVariable folded(const ForeignNode& n, Binary op) {
  SDVariable result = n[0];
  for (size_t i = 1; i < n.inputCount(); ++i) result = op(result, n[i]);
  return result;
}

/// The result has the base's type, whatever the exponent's is.
SDVariable power(const ForeignNode& n) {
  const SDVariable exponent = secondOperand(n);
  const DType dtype = n[0].dataType();
  if (exponent.dataType() == dtype) return pow(n[0], exponent);
  const DType common = isFloat(exponent.dataType()) && !isFloat(dtype) ? DType::f64 : countingType(dtype);
  return castTo(pow(castTo(n[0], common), castTo(exponent, common)), dtype);
}

SDVariable clip(const ForeignNode& n) {
  const auto bound = [&](size_t input, std::string_view name, double none) {
    return n.hasInput(input) ? n[input] : n.constant(Tensor::full(n[0].dataType(), {}, n.real(name, none)));
  };
  return clipByValue(n[0], bound(1, "min", -kInfinity), bound(2, "max", kInfinity));
}

SDVariable infinityTest(const ForeignNode& n) {
  const bool positive = n.flag("detect_positive", true);
  const bool negative = n.flag("detect_negative", true);
  if (positive != negative) return n[0] == (positive ? kInfinity : -kInfinity);
  return positive ? isInf(n[0]) : n[0] > kInfinity;
}

SDVariable shift(const ForeignNode& n) {
  if (!n.has("direction")) fail("its attribute \"direction\" is missing");
  return n.choice<Binary>("direction", {{"LEFT", bitwise::leftShift}, {"RIGHT", bitwise::rightShift}})(n[0], n[1]);
}

SDVariable sameBits(const ForeignNode& n) {
  const DType to = elementType(n.attr<int64_t>("to"));
  return to == DType::boolean ? bitwise::bitCast(n[0], DType::u8) != 0 : bitwise::bitCast(n[0], to);
}

SDVariable gemm(const ForeignNode& n) {
  const auto factor = [&](size_t input, std::string_view flag) {
    if (n[input].hasRank() && n[input].rank() != 2) fail("it multiplies matrices, but got {}", typeOf(n[input]));
    return n.flag(flag) ? permute(n[input], {1, 0}) : n[input];
  };
  const auto scaled = [&](const SDVariable& x, std::string_view name) {
    return n.real(name, 1) == 1 ? x : x * n.real(name, 1);
  };
  const SDVariable product = scaled(mmul(factor(0, "transA"), factor(1, "transB")), "alpha");
  const SDVariable term = n.optional(2);
  return n.real("beta", 1) != 0 && term ? product + scaled(term, "beta") : product;
}

void addOperators(Translators& table) {
  table.add("Add", "add", broadcasting(add));
  table.add("Sub", "sub", broadcasting(sub));
  table.add("Mul", "mul", broadcasting(mul));
  table.add("Div", "div", broadcasting(div));
  table.add("Pow", "pow", power);
  table.add("Mod", "fmod",
            [](const ForeignNode& n) { return n.flag("fmod") ? fmod(n[0], n[1]) : floorMod(n[0], n[1]); });
  table.add("Max", "maximum", [](const ForeignNode& n) { return folded(n, maximum); });
  table.add("Min", "minimum", [](const ForeignNode& n) { return folded(n, minimum); });
  table.add("Sum", "add", [](const ForeignNode& n) { return folded(n, add); });
  table.add("Mean", "add", [](const ForeignNode& n) { return folded(n, add) / n.inputCount(); });
  table.add("Clip", "clip", clip);
  table.add("Reciprocal", "div", reciprocal);
  table.add("MatMul", "mmul", [](const ForeignNode& n) { return mmul(n[0], n[1]); });
  table.add("Gemm", "mmul", gemm);
  table.add("Einsum", "mmul", [](const ForeignNode& n) { return einsum(n.attr<std::string>("equation"), n.inputs()); });
}

void addFunctions(Translators& table) {
  table.add("Abs", "abs", abs);
  table.add("Neg", "neg", neg);
  table.add("Sign", "sign", sign);
  table.add("Floor", "floor", floor);
  table.add("Ceil", "ceil", ceil);
  table.add("Round", "round", round);
  table.add("Sqrt", "sqrt", sqrt);
  table.add("Exp", "exp", exp);
  table.add("Log", "log", log);
  table.add("Erf", "erf", erf);
  table.add("Sin", "sin", sin);
  table.add("Cos", "cos", cos);
  table.add("Tan", "tan", tan);
  table.add("Asin", "asin", asin);
  table.add("Acos", "acos", acos);
  table.add("Atan", "atan", atan);
  table.add("Sinh", "sinh", sinh);
  table.add("Cosh", "cosh", cosh);
  table.add("Asinh", "asinh", asinh);
  table.add("Acosh", "acosh", acosh);
  table.add("Atanh", "atanh", atanh);
}

void addLogic(Translators& table) {
  table.add("Equal", "eq", broadcasting(eq));
  table.add("Less", "lt", broadcasting(lt));
  table.add("Greater", "gt", broadcasting(gt));
  table.add("LessOrEqual", "lte", lte);
  table.add("GreaterOrEqual", "gte", gte);
  table.add("And", "and", broadcasting(logicalAnd));
  table.add("Or", "or", broadcasting(logicalOr));
  table.add("Xor", "xor", broadcasting(logicalXor));
  table.add("Not", "not", logicalNot);
  table.add("Where", "where", [](const ForeignNode& n) { return where(n[0], n[1], n[2]); });
  table.add("IsNaN", "neq", isNaN);
  table.add("IsInf", "eq", infinityTest);
}

void addBitwise(Translators& table) {
  table.add("BitwiseAnd", "bit_and", bitwise::bitAnd);
  table.add("BitwiseOr", "bit_or", bitwise::bitOr);
  table.add("BitwiseXor", "bit_xor", bitwise::bitXor);
  table.add("BitwiseNot", "bit_xor", bitwise::bitNot);
  table.add("BitShift", "", shift);
  table.add("BitCast", "bit_cast", sameBits);
}

}  // namespace

void addArithmetic(Translators& table) {
  addOperators(table);
  addFunctions(table);
  addLogic(table);
  addBitwise(table);
}

}  // namespace dodiff::onnx_ops
