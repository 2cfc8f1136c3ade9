#include "runtime/fused/formulas.h"

#include <algorithm>
#include <functional>
#include <map>
#include <string_view>
#include <type_traits>

#include "ops/known_ops.h"
#include "runtime/fused/casts.h"
#include "runtime/fused/functions.h"
#include "runtime/fused/loop.h"

namespace dodiff::fused {
namespace {

/// Made from a function of one or two lanes, or of a lane and the node, for its attributes.
struct Formula {
  using Args = const std::vector<Lane>&;

  template <class Function>
  Formula(Function function)  // NOLINT(google-explicit-constructor): keeps the tables' rows short
      : apply([function](Args args, [[maybe_unused]] const NodeContext& node) {
          if constexpr (std::is_invocable_v<Function, Lane>) {
            return function(args[0]);
          } else if constexpr (std::is_invocable_v<Function, Lane, Lane>) {
            return function(args[0], args[1]);
          } else {
            return function(args[0], node);
          }
        }) {}

  std::function<Lane(Args, const NodeContext&)> apply;
};

using Table = std::map<std::string_view, Formula>;

/// By op name, for f32 operands.
const Table& floatFormulas() {
  using C = const NodeContext&;
  static const Table table = {
      {"identity", std::identity{}},
      {"add", std::plus<Lane>{}},
      {"sub", std::minus<Lane>{}},
      {"mul", std::multiplies<Lane>{}},
      {"div", std::divides<Lane>{}},
      {"pow", pow},
      {"maximum", [](Lane a, Lane b) { return nanWhere(isNan(a), atLeast(b, a)); }},
      {"minimum", [](Lane a, Lane b) { return nanWhere(isNan(a), atMost(b, a)); }},
      {"neg", std::negate<Lane>{}},
      {"abs", abs},
      {"sign", [](Lane x) { return select(abs(x) > 0, signBit(x) | 1, x); }},
      {"square", [](Lane x) { return x * x; }},
      {"cube", [](Lane x) { return x * x * x; }},

      {"sqrt", sqrt},
      {"exp", exp},
      {"expm1", expm1},
      {"log", log},
      {"log1p", log1p},
      {"sin", sin},
      {"cos", cos},
      {"tan", tan},
      {"atan", atan},
      {"tanh", tanh},
      {"atanh", atanh},
      {"erf", erf},

      {"relu", [](Lane x) { return select(x <= 0, 0, x); }},
      {"elu", [](Lane x, C c) { return select(x >= 0, x, c.attr<double>("alpha") * expm1(x)); }},
      {"sigmoid", sigmoid},

      {"eq", [](Lane a, Lane b) { return a == b; }},
      {"neq", [](Lane a, Lane b) { return a != b; }},
      {"lt", [](Lane a, Lane b) { return a < b; }},
      {"lte", [](Lane a, Lane b) { return a <= b; }},
      {"gt", [](Lane a, Lane b) { return a > b; }},
      {"gte", [](Lane a, Lane b) { return a >= b; }},
  };
  return table;
}

/// By op name, for bool operands.
const Table& maskFormulas() {
  static const Table table = {
      {"and", std::bit_and<Lane>{}}, {"or", std::bit_or<Lane>{}},   {"xor", std::bit_xor<Lane>{}},
      {"not", std::bit_not<Lane>{}}, {"neq", std::bit_xor<Lane>{}}, {"eq", [](Lane a, Lane b) { return ~(a ^ b); }},
      {"identity", std::identity{}},
  };
  return table;
}

/// Null if there is none for the op and its operands' type.
const Formula* findFormula(const Graph& graph, const Node& node) {
  const DType dtype = graph.type(node.inputs[0]).dtype;
  if (dtype != DType::f32 && dtype != DType::boolean) return nullptr;
  if (std::ranges::any_of(node.inputs, [&](ValueId input) { return graph.type(input).dtype != dtype; })) return nullptr;
  const Table& table = dtype == DType::f32 ? floatFormulas() : maskFormulas();
  const auto entry = table.find(node.op->name);
  return entry == table.end() ? nullptr : &entry->second;
}

}  // namespace

bool canFuse(const Graph& graph, const Node& node) {
  if (!node.op->traits.elementwise && !foldOf(node)) return false;
  const DType result = graph.type(node.outputs[0]).dtype;
  if (foldOf(node)) return result == DType::f32;
  if (node.is(kWhere)) return fitsLane(result);
  if (node.is(kCast)) return canCast(graph.type(node.inputs[0]).dtype, result);
  return findFormula(graph, node) != nullptr;
}

Lane applyFormula(const Graph& graph, const Node& node, const std::vector<Lane>& args) {
  if (node.is(kWhere)) return select(args[0], args[1], args[2]);
  if (node.is(kCast)) return cast(args[0], graph.type(node.inputs[0]).dtype, graph.type(node.outputs[0]).dtype);
  return findFormula(graph, node)->apply(args, NodeContext(node));
}

std::optional<Fold> foldOf(const Node& node) {
  if (!node.op->traits.reduction) return std::nullopt;
  if (node.op->name == "sum") return Fold::sum;
  if (node.op->name == "max") return Fold::max;
  if (node.op->name == "min") return Fold::min;
  return std::nullopt;
}

}  // namespace dodiff::fused
