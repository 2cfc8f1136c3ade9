#pragma once

// Makes the whole definition of an elementwise op from its formula and its gradient.

#include <algorithm>
#include <string>
#include <utility>

#include "ops/support/family.h"

namespace dodiff {

using UnaryGradient = SDVariable (*)(const GradContext&);
using Gradients = Variables (*)(const GradContext&);

/// An elementwise op that still lacks `eval`. Without gradients, it is piecewise constant.
OpDef elementwiseOp(std::string name, size_t arity, TypeRule types,
                    std::function<Variables(const GradContext&)> gradients);
OpDef elementwiseOp(std::string name, TypeRule types, UnaryGradient gradient);

/// The type rule of a test: the operands are of `kinds`, and the result is bool.
TypeRule booleanResult(Kinds kinds);

/// Walks all operands, broadcast, together with the result, which is the row's last layout.
void forEachBroadcastRow(const EvalContext& c, absl::FunctionRef<void(const Row&)> action);

/// Sets each result element to `formula(x)`. `Result` is void for the operand's type.
template <Kinds kinds, class Result = void, class Formula>
void mapUnary(const EvalContext& c, const Formula& formula) {
  dispatch<kinds>(c.input().dataType(), [&]<class T>() {
    using R = std::conditional_t<std::is_void_v<Result>, T, Result>;
    R* out = c.output().mutableValues<R>().data();
    for (const T x : c.input().values<T>()) *out++ = static_cast<R>(formula(x));
  });
}

template <Kinds kinds, class Result = void, class Formula>
void mapBinary(const EvalContext& c, const Formula& formula) {
  dispatch<kinds>(c.input().dataType(), [&]<class T>() {
    using R = std::conditional_t<std::is_void_v<Result>, T, Result>;
    const T* a = c.input(0).values<T>().data();
    const T* b = c.input(1).values<T>().data();
    R* out = c.output().mutableValues<R>().data();
    forEachBroadcastRow(c, [&](const Row& row) {
      for (int64_t i = 0; i < row.length; ++i) {
        out[row.at(2, i)] = static_cast<R>(formula(a[row.at(0, i)], b[row.at(1, i)]));
      }
    });
  });
}

template <Kinds kinds, class Formula>
OpDef unary(std::string name, Formula formula, UnaryGradient gradient) {
  OpDef op = elementwiseOp(std::move(name), sameType(kinds), gradient);
  op.eval = [formula](const EvalContext& c) { mapUnary<kinds>(c, formula); };
  return op;
}

template <class Formula>
OpDef floatUnary(std::string name, Formula formula, UnaryGradient gradient) {
  return unary<Kinds::floating>(std::move(name), formula, gradient);
}

template <Kinds kinds, class Formula>
OpDef binary(std::string name, Formula formula, Gradients gradients) {
  OpDef op = elementwiseOp(std::move(name), 2, sameType(kinds), gradients);
  op.eval = [formula](const EvalContext& c) { mapBinary<kinds>(c, formula); };
  return op;
}

inline OpDef commutative(OpDef op) {
  op.traits.commutative = true;
  return op;
}

/// Gives the op a decomposition, which plans use in its place, so that it needs no kernel of its own.
OpDef composite(OpDef op, SDVariable (*formula)(const BuildContext&));

/// Lets an op of two operands compute with symbolic sizes.
OpDef onSizes(OpDef op, std::function<Dim(const Dim&, const Dim&)> formula);
/// The same only while a graph is compiled, for a formula that needs guards.
OpDef onGuardedSizes(OpDef op, std::function<Dim(const Dim&, const Dim&)> formula);

/// The type that sums and long formulas need: f32 for halves, 64 bits for integers.
DType countingType(DType dtype);

/// Adds an elementwise op whose operands may be numbers.
SDVariable applyBinary(const OpDef& op, const Operand& a, const Operand& b);

template <class T>
bool isNan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression): unlike std::isnan, it costs nothing for integers
}

/// The larger and the smaller of two numbers; NaN if either is.
inline constexpr auto kLarger = [](auto a, auto b) { return a > b || isNan(a) ? a : b; };
inline constexpr auto kSmaller = [](auto a, auto b) { return a < b || isNan(a) ? a : b; };

}  // namespace dodiff
