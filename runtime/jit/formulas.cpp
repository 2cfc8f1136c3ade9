#include "runtime/jit/formulas.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string_view>
#include <type_traits>

#include "graph/tensor/dispatch.h"
#include "ops/support/known_ops.h"
#include "runtime/jit/casts.h"
#include "runtime/jit/functions.h"
#include "runtime/jit/loop.h"

namespace dodiff::jit {
namespace {

/// An op's instructions. It wraps a function of one lane, of two, or of a lane and the node, whose attributes it reads.
struct Formula {
  using Args = const std::vector<Expr>&;

  template <class Function>
  Formula(Function function)  // Implicit, to keep the tables' rows short.
      : apply([function](Args args, [[maybe_unused]] const NodeContext& node) {
          if constexpr (std::is_invocable_v<Function, Expr>) {
            return function(args[0]);
          } else if constexpr (std::is_invocable_v<Function, Expr, Expr>) {
            return function(args[0], args[1]);
          } else {
            return function(args[0], node);
          }
        }) {}

  std::function<Expr(Args, const NodeContext&)> apply;
};

using Table = std::map<std::string_view, Formula>;

/// Whether the bound is a constant other than NaN and ±0. A single min or max instruction is then right for any other
/// operand.
bool isPlainBound(Expr bound) { return std::abs(bound.number().value_or(0)) > 0; }

/// By op name, for f32 and f64 operands.
const Table& floatFormulas() {
  using C = const NodeContext&;
  static const Table table = {
      {"add", std::plus<Expr>{}},
      {"sub", std::minus<Expr>{}},
      {"mul", std::multiplies<Expr>{}},
      {"div", std::divides<Expr>{}},
      {"pow", pow},
      {"fmod", fmod},
      {"maximum", [](Expr a, Expr b) { return isPlainBound(b) ? atLeast(a, b) : nanWhere(isNan(a), atLeast(b, a)); }},
      {"minimum", [](Expr a, Expr b) { return isPlainBound(b) ? atMost(a, b) : nanWhere(isNan(a), atMost(b, a)); }},
      {"neg", std::negate<Expr>{}},
      {"abs", abs},
      {"sign", [](Expr x) { return select(abs(x) > 0, signBit(x) | 1, x); }},
      {"square", [](Expr x) { return x * x; }},
      {"cube", [](Expr x) { return x * x * x; }},
      {"floor", [](Expr x) { return round(x, Rounding::down); }},
      {"ceil", [](Expr x) { return round(x, Rounding::up); }},
      {"round", [](Expr x) { return round(x, Rounding::nearest); }},

      {"sqrt", sqrt},
      {"exp", exp},
      {"expm1", expm1},
      {"log", log},
      {"log1p", log1p},
      {"sin", sin},
      {"cos", cos},
      {"tan", tan},
      {"atan", atan},
      {"atan2", atan2},
      {"tanh", tanh},
      {"atanh", atanh},
      {"erf", erf},
      {"erfc", erfc},

      {"relu", [](Expr x) { return select(x <= 0, 0, x); }},
      {"elu", [](Expr x, C c) { return select(x >= 0, x, c.attr<double>("alpha") * expm1(x)); }},
      {"sigmoid", sigmoid},

      {"eq", [](Expr a, Expr b) { return a == b; }},
      {"neq", [](Expr a, Expr b) { return a != b; }},
      {"lt", [](Expr a, Expr b) { return a < b; }},
      {"lte", [](Expr a, Expr b) { return a <= b; }},
      {"gt", [](Expr a, Expr b) { return a > b; }},
      {"gte", [](Expr a, Expr b) { return a >= b; }},
  };
  return table;
}

/// By op name, for bool operands.
const Table& maskFormulas() {
  static const Table table = {
      {"and", std::bit_and<Expr>{}}, {"or", std::bit_or<Expr>{}},   {"xor", std::bit_xor<Expr>{}},
      {"not", std::bit_not<Expr>{}}, {"neq", std::bit_xor<Expr>{}}, {"eq", [](Expr a, Expr b) { return ~(a ^ b); }},
  };
  return table;
}

/// By op name, for integers that fill their lanes. Division is missing because it can throw.
Table integerFormulas(Expr (*greater)(Expr, Expr), Opcode rightShift) {
  const Expr zero = Expr::ofBits(0);
  const auto isPositive = [=](Expr x) { return greater(x, x.constantBeside(0)); };
  return {
      {"add", intAdd},
      {"sub", intSub},
      {"mul", intMul},
      {"maximum", [=](Expr a, Expr b) { return select(greater(a, b), a, b); }},
      {"minimum", [=](Expr a, Expr b) { return select(greater(a, b), b, a); }},
      {"neg", [=](Expr x) { return intSub(zero, x); }},
      {"abs", [=](Expr x) { return select(isPositive(x), x, intSub(zero, x)); }},
      {"sign", [=](Expr x) { return select(isPositive(x), Expr::ofBits(1), ~intEqual(x, zero)); }},
      {"square", [](Expr x) { return intMul(x, x); }},
      {"cube", [](Expr x) { return intMul(intMul(x, x), x); }},
      {"relu", [=](Expr x) { return x & isPositive(x); }},

      {"bit_and", std::bit_and<Expr>{}},
      {"bit_or", std::bit_or<Expr>{}},
      {"bit_xor", std::bit_xor<Expr>{}},
      {"left_shift", [](Expr x, Expr count) { return emit(Opcode::shiftLeft, {x, count}); }},
      {"right_shift", [=](Expr x, Expr count) { return emit(rightShift, {x, count}); }},

      {"eq", intEqual},
      {"neq", [](Expr a, Expr b) { return ~intEqual(a, b); }},
      {"lt", [=](Expr a, Expr b) { return greater(b, a); }},
      {"lte", [=](Expr a, Expr b) { return ~greater(a, b); }},
      {"gt", greater},
      {"gte", [=](Expr a, Expr b) { return ~greater(b, a); }},
  };
}

const Table& formulasFor(DType dtype) {
  static const Table forSigned = integerFormulas(intGreater, Opcode::shiftRightSigned);
  static const Table forUnsigned =
      integerFormulas([](Expr a, Expr b) { return intGreater(a ^ kSignBit, b ^ kSignBit); }, Opcode::shiftRight);
  static const Table forHalves;
  if (isInteger(dtype)) return isSignedInteger(dtype) ? forSigned : forUnsigned;
  if (dtype == DType::boolean) return maskFormulas();
  return isHalf(dtype) ? forHalves : floatFormulas();
}

/// Null if there is none for the op and its operands' type.
const Formula* findFormula(const Graph& graph, const Node& node) {
  const DType dtype = graph.type(node.inputs[0]).dtype;
  if (std::ranges::any_of(node.inputs, [&](ValueId input) { return graph.type(input).dtype != dtype; })) return nullptr;
  const Table& table = formulasFor(dtype);
  const auto entry = table.find(node.op->name);
  return entry == table.end() ? nullptr : &entry->second;
}

bool keepsBits(const Node& node) { return node.is(kIdentity) || node.is(kBitCast); }

}  // namespace

bool canFuse(const Graph& graph, const Node& node) {
  if (!node.op->traits.elementwise && !reduceOpOf(node)) return false;
  const DType result = graph.type(node.outputs[0]).dtype;
  if (reduceOpOf(node)) return result == DType::f32 || result == DType::f64;
  if (node.is(kCast)) return canCast(graph.type(node.inputs[0]).dtype, result);
  return node.is(kWhere) || keepsBits(node) || findFormula(graph, node) != nullptr;
}

Expr applyFormula(const Graph& graph, const Node& node, std::vector<Expr> args) {
  const DType from = graph.type(node.inputs[0]).dtype;
  const DType to = graph.type(node.outputs[0]).dtype;
  if (node.is(kWhere)) return select(args[0], args[1], args[2]);
  if (node.is(kCast)) return cast(args[0], from, to);
  if (keepsBits(node)) return from == to ? args[0] : toMemory(args[0], from);
  for (Expr& arg : args) arg = extended(arg, from);
  const Expr result = findFormula(graph, node)->apply(args, NodeContext(node));
  return isInteger(to) ? wrapped(result, to) : result;
}

std::optional<ReduceOp> reduceOpOf(const Node& node) {
  if (!node.op->traits.reduction) return std::nullopt;
  if (node.is(kSum)) return ReduceOp::sum;
  if (node.is(kMax)) return ReduceOp::max;
  if (node.is(kMin)) return ReduceOp::min;
  return std::nullopt;
}

}  // namespace dodiff::jit
