#pragma once

// Pattern matching on graphs, in the manner of LLVM's PatternMatch:
//
//   ValueId x = 0;
//   if (matches(graph, value, m::op(kNeg, m::op(kNeg, &x)))) ...
//
// A pattern is a test of one value: any function `bool(const Graph&, ValueId)`, or a capture. A capture is a pointer.
// It matches every value, and stores the value (`ValueId*`, `SDVariable*`) or its producer (`const Node**`).
// Patterns are tried from left to right, and allocate nothing. Captures mean something only if the whole pattern
// matches.

#include <concepts>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "graph/graph.h"

namespace dodiff {

/// Whether the value fits the pattern. Only a graph that is not const can fill an `SDVariable`.
template <std::derived_from<Graph> G, class Pattern>
bool matches(G& graph, ValueId value, const Pattern& pattern) {
  if constexpr (std::is_same_v<Pattern, ValueId*>) {
    *pattern = value;
  } else if constexpr (std::is_same_v<Pattern, SDVariable*>) {
    *pattern = graph.handle(value);
  } else if constexpr (std::is_same_v<Pattern, const Node**>) {
    *pattern = &graph.producer(value);
  } else {
    return pattern(graph, value);
  }
  return true;
}

template <class Pattern>
bool matches(const SDVariable& variable, const Pattern& pattern) {
  Graph& graph = Graph::of(variable);
  return matches(graph, graph.idOf(variable), pattern);
}

/// The element of a splat, as a scalar. A splat is a small constant whose elements all have the same bits.
std::optional<Tensor> splatValue(const Value& value);

/// The patterns.
namespace m {

inline auto any() {
  return [](const Graph&, ValueId) { return true; };
}

/// What `*captured` holds when this is tried, so that it can refer to a capture on its left.
inline auto same(const ValueId* captured) {
  return [=](const Graph&, ValueId value) { return value == *captured; };
}

/// `allOf(pattern, &x)` captures a value that fits the pattern.
template <class... Patterns>
auto allOf(Patterns... patterns) {
  return [=](auto& graph, ValueId value) { return (matches(graph, value, patterns) && ...); };
}

/// The first that fits is taken, and stays even if a pattern further right then fails: there is no backtracking.
template <class... Patterns>
auto anyOf(Patterns... patterns) {
  return [=](auto& graph, ValueId value) { return (matches(graph, value, patterns) || ...); };
}

/// The first result of a node of that op, whose leading operands fit the patterns. It may have further operands.
template <class... Patterns>
auto op(const OpDef& def, Patterns... operands) {
  return [=, def = &def](auto& graph, ValueId value) {
    const Node& node = graph.producer(value);
    if (!node.is(*def) || node.outputs[0] != value || std::cmp_less(node.inputs.size(), sizeof...(operands)))
      return false;
    [[maybe_unused]] const auto* input = node.inputs.begin();
    return (matches(graph, *input++, operands) && ...);
  };
}

/// `op` with its two operands in either order, as for `anyOf`. `a` is always tried before `b`.
template <class A, class B>
auto commutative(const OpDef& def, A a, B b) {
  return [=, def = &def](auto& graph, ValueId value) {
    ValueId left = 0;
    ValueId right = 0;
    return matches(graph, value, op(*def, &left, &right)) && ((matches(graph, left, a) && matches(graph, right, b)) ||
                                                              (matches(graph, right, a) && matches(graph, left, b)));
  };
}

/// The result of a node with that attribute. Put it after an `op` in `allOf`, since the node must have the attribute.
template <class T>
auto attribute(std::string_view name, const T& wanted) {
  return [=](const Graph& graph, ValueId value) { return graph.producer(value).attributes.get<T>(name) == wanted; };
}

/// A value that fits the pattern and has exactly `count` uses. `uses` is from `useCounts`, and outlives the pattern.
template <class Pattern>
auto withUses(std::span<const size_t> uses, size_t count, Pattern pattern) {
  return [=](auto& graph, ValueId value) { return uses[value] == count && matches(graph, value, pattern); };
}

/// A value that is dead once its one user is replaced.
template <class Pattern>
auto oneUse(std::span<const size_t> uses, Pattern pattern) {
  return withUses(uses, 1, pattern);
}

// Constants. They include the small values that inference has computed from constants.

inline auto anyConstant(const Tensor** captured) {
  return [=](const Graph& graph, ValueId value) {
    const std::optional<Tensor>& constant = graph.value(value).constant;
    if (constant) *captured = &*constant;
    return constant.has_value();
  };
}

/// A constant of rank 0, converted to T.
template <class T>
auto anyScalar(T* captured) {
  return [=](const Graph& graph, ValueId value) {
    const std::optional<Tensor>& constant = graph.value(value).constant;
    if (!constant || constant->rank() > 0) return false;
    *captured = constant->item<T>();
    return true;
  };
}

inline auto scalar(double number) {
  return [=](const Graph& graph, ValueId value) {
    double found = 0;
    return matches(graph, value, anyScalar(&found)) && found == number;
  };
}

/// A splat of any rank. Unlike a scalar, it may broadcast the other operands of its user.
inline auto anySplat(Tensor* captured) {
  return [=](const Graph& graph, ValueId value) {
    const std::optional<Tensor> element = splatValue(graph.value(value));
    if (element) *captured = *element;
    return element.has_value();
  };
}

inline auto splat(double number) {
  return [=](const Graph& graph, ValueId value) {
    const std::optional<Tensor> element = splatValue(graph.value(value));
    return element && element->item<double>() == number;
  };
}

}  // namespace m
}  // namespace dodiff
