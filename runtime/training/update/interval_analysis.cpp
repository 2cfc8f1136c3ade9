#include "runtime/training/update/interval_analysis.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>
#include <string_view>

#include "graph/walk.h"

namespace dodiff {
namespace {

using Rule = Bounds (*)(Bounds, Bounds);

constexpr Bounds kUnbounded = {-HUGE_VAL, HUGE_VAL};

Bounds product(Bounds a, Bounds b) {
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high};
}

Bounds magnitude(Bounds a) { return {0, std::max(-a.low, a.high)}; }

Rule ruleFor(const OpDef& op) {
  static const std::map<std::string_view, Rule> rules = {
      {"add", [](Bounds a, Bounds b) { return Bounds{a.low + b.low, a.high + b.high}; }},
      {"sub", [](Bounds a, Bounds b) { return Bounds{a.low - b.high, a.high - b.low}; }},
      {"mul", product},
      {"div", [](Bounds a, Bounds b) { return b.low >= FLT_MIN ? product(a, {1 / b.high, 1 / b.low}) : kUnbounded; }},
      {"maximum", [](Bounds a, Bounds b) { return Bounds{std::max(a.low, b.low), std::max(a.high, b.high)}; }},
      {"abs", [](Bounds a, Bounds) { return magnitude(a); }},
      {"square", [](Bounds a, Bounds) { return product(magnitude(a), magnitude(a)); }},
      {"sqrt", [](Bounds a, Bounds) { return a.low >= 0 ? Bounds{0, std::sqrt(a.high)} : kUnbounded; }},
      {"sign", [](Bounds, Bounds) { return Bounds{-1, 1}; }},
      {"cast", [](Bounds a, Bounds) { return a; }},
      {"where", [](Bounds a, Bounds b) { return Bounds{std::min(a.low, b.low), std::max(a.high, b.high)}; }},
  };
  const auto found = rules.find(op.name);
  return found != rules.end() ? found->second : +[](Bounds, Bounds) { return kUnbounded; };
}

double largestOf(DType dtype) {
  if (dtype == DType::f64) return DBL_MAX;
  return dtype == DType::f16 ? 65504 : FLT_MAX / 2;
}

/// Widens the bounds by more than the rounding error of the coarsest type, bf16. A bound that may be flushed as a
/// denormal becomes 0.
Bounds afterRounding(Bounds exact) {
  constexpr double kError = 0x1p-7;
  const auto below = [](double x) { return x > 0 && x < FLT_MIN ? 0 : x - (std::abs(x) * kError); };
  return {below(exact.low), -below(-exact.high)};
}

bool isWithin(Bounds bounds, double largest) { return bounds.low >= -largest && bounds.high <= largest; }

}  // namespace

IntervalAnalysis::IntervalAnalysis(const Graph& graph, std::span<const ValueId> given, std::span<const ValueId> results)
    : givenCount_(given.size()), bounds_(given.size()) {
  std::map<ValueId, size_t> indices;
  for (size_t i = 0; i < given.size(); ++i) indices[given[i]] = i;
  for (const NodeId id : nodesUpTo(graph, results, [&](ValueId value) { return indices.contains(value); })) {
    const Node& node = graph.node(id);
    const Value& value = graph.value(node.outputs[0]);
    if (!isFloat(value.type.dtype)) continue;  // A condition, which may go either way.
    indices[node.outputs[0]] = bounds_.size();
    if (value.constant) {
      bounds_.push_back({value.constant->item<double>(), value.constant->item<double>()});
      continue;
    }
    const ValueId first = node.inputs[node.op->role(0) == Role::selector ? 1 : 0];
    operations_.push_back({ruleFor(*node.op), indices.at(first), indices.at(node.inputs.back()), bounds_.size(),
                           largestOf(value.type.dtype)});
    bounds_.emplace_back();
  }
  for (const ValueId result : results) results_.push_back(indices.at(result));
}

bool IntervalAnalysis::provesFinite() {
  if (!std::ranges::all_of(given(), [](Bounds bounds) { return isWithin(bounds, DBL_MAX); })) return false;
  return std::ranges::all_of(operations_, [&](const Operation& operation) {
    Bounds& result = bounds_[operation.result];
    result = afterRounding(operation.rule(bounds_[operation.first], bounds_[operation.second]));
    return isWithin(result, operation.largest);
  });
}

}  // namespace dodiff
