#include "ops/support/family.h"

namespace dodiff {
namespace {

std::string_view describe(Kinds kinds) {
  switch (kinds) {
    case Kinds::boolean:
      return "bool";
    case Kinds::integer:
      return "integer";
    case Kinds::floating:
      return "floating-point";
    case Kinds::integerOrBoolean:
      return "integer or bool";
    default:
      return "numeric";
  }
}

}  // namespace

DType checkOperands(const InferContext& c, Kinds kinds) {
  std::optional<size_t> first;
  for (size_t i = 0; i < c.inputCount(); ++i) {
    if (c.role(i) == Role::shape && !isInteger(c.dtype(i)))
      fail("operand {} must hold integers, but is {}", i, c.type(i));
    if (c.role(i) != Role::data) continue;
    if (!first) first = i;
    if (c.dtype(i) != c.dtype(*first)) {
      fail("cannot mix {} and {}; castTo makes the element types equal", c.type(*first), c.type(i));
    }
  }
  const Type& type = c.type(first.value_or(0));
  if (!contains(kinds, type.dtype)) fail("needs {} elements, but got {}", describe(kinds), type);
  return type.dtype;
}

TypeRule sameType(Kinds kinds) { return sameTypes(kinds, 1); }

TypeRule sameTypes(Kinds kinds, size_t count) {
  return [=](const InferContext& c) { return DTypes(count, checkOperands(c, kinds)); };
}

Shapes sameShape(const InferContext& c) { return {c.shape()}; }

Shapes broadcastShape(const InferContext& c) {
  std::optional<Shape> result = c.shape();
  for (size_t i = 1; result && i < c.inputCount(); ++i) result = broadcastShapes(*result, c.shape(i));
  if (!result) fail("cannot broadcast {}: from the last axis on, sizes must be equal or 1", operandTypes(c));
  return {result};
}

SDVariable gradientOrZeros(const GradContext& c, size_t result) {
  return c.grad(result) ? c.grad(result) : zerosLike(c.out(result));
}

}  // namespace dodiff
