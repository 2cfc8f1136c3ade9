#include "runtime/training/ranges.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>
#include <string_view>

#include "graph/walk.h"

namespace dodiff {
namespace {

using Rule = Range (*)(Range, Range);

constexpr Range kUnbounded = {-HUGE_VAL, HUGE_VAL};

Range product(Range a, Range b) {
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high};
}

Range magnitude(Range a) { return {0, std::max(-a.low, a.high)}; }

Rule ruleFor(const OpDef& op) {
  static const std::map<std::string_view, Rule> rules = {
      {"add", [](Range a, Range b) { return Range{a.low + b.low, a.high + b.high}; }},
      {"sub", [](Range a, Range b) { return Range{a.low - b.high, a.high - b.low}; }},
      {"mul", product},
      {"div", [](Range a, Range b) { return b.low >= FLT_MIN ? product(a, {1 / b.high, 1 / b.low}) : kUnbounded; }},
      {"maximum", [](Range a, Range b) { return Range{std::max(a.low, b.low), std::max(a.high, b.high)}; }},
      {"abs", [](Range a, Range) { return magnitude(a); }},
      {"square", [](Range a, Range) { return product(magnitude(a), magnitude(a)); }},
      {"sqrt", [](Range a, Range) { return a.low >= 0 ? Range{0, std::sqrt(a.high)} : kUnbounded; }},
      {"sign", [](Range, Range) { return Range{-1, 1}; }},
      {"cast", [](Range a, Range) { return a; }},
      {"where", [](Range a, Range b) { return Range{std::min(a.low, b.low), std::max(a.high, b.high)}; }},
  };
  const auto found = rules.find(op.name);
  return found != rules.end() ? found->second : +[](Range, Range) { return kUnbounded; };
}

double largestOf(DType dtype) {
  if (dtype == DType::f64) return DBL_MAX;
  return dtype == DType::f16 ? 65504 : FLT_MAX / 2;
}

/// Widens the range by more than the coarsest type, bf16, rounds. A bound that may be flushed becomes 0.
Range afterRounding(Range exact) {
  constexpr double kError = 0x1p-7;
  const auto below = [](double x) { return x > 0 && x < FLT_MIN ? 0 : x - (std::abs(x) * kError); };
  return {below(exact.low), -below(-exact.high)};
}

bool isWithin(Range range, double largest) { return range.low >= -largest && range.high <= largest; }

}  // namespace

RangeAnalysis::RangeAnalysis(const Graph& graph, std::span<const ValueId> given, std::span<const ValueId> results)
    : givenCount_(given.size()), ranges_(given.size()) {
  std::map<ValueId, size_t> indices;
  for (size_t i = 0; i < given.size(); ++i) indices[given[i]] = i;
  for (const NodeId id : nodesUpTo(graph, results, [&](ValueId value) { return indices.contains(value); })) {
    const Node& node = graph.node(id);
    const Value& value = graph.value(node.outputs[0]);
    if (!isFloat(value.type.dtype)) continue;  // A condition, which may go either way.
    indices[node.outputs[0]] = ranges_.size();
    if (value.constant) {
      ranges_.push_back({value.constant->item<double>(), value.constant->item<double>()});
      continue;
    }
    const ValueId first = node.inputs[node.op->role(0) == Role::selector ? 1 : 0];
    operations_.push_back({ruleFor(*node.op), indices.at(first), indices.at(node.inputs.back()), ranges_.size(),
                           largestOf(value.type.dtype)});
    ranges_.emplace_back();
  }
  for (const ValueId result : results) results_.push_back(indices.at(result));
}

bool RangeAnalysis::provesFinite() {
  if (!std::ranges::all_of(given(), [](Range range) { return isWithin(range, DBL_MAX); })) return false;
  return std::ranges::all_of(operations_, [&](const Operation& operation) {
    Range& result = ranges_[operation.result];
    result = afterRounding(operation.rule(ranges_[operation.first], ranges_[operation.second]));
    return isWithin(result, operation.largest);
  });
}

}  // namespace dodiff
