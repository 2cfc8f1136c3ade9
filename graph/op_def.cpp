#include "graph/op_def.h"

#include <algorithm>

#include "graph/graph.h"
#include "graph/support/fail.h"
#include "graph/tensor/convert.h"

namespace dodiff {
namespace {

// Longer lists of sizes or axes can only be mistakes.
constexpr int64_t kMaxListLength = 1 << 16;

}  // namespace

size_t NodeContext::inputCount() const { return node_->inputs.size(); }
Role NodeContext::role(size_t input) const { return node_->op->role(input); }
const Attributes& NodeContext::attributes() const { return node_->attributes; }
const Region& NodeContext::region(size_t index) const { return node_->regions.at(index); }

const Value& InferContext::value(size_t input) const {
  const ValueId id = node().inputs.at(input);
  return graph_ != nullptr ? graph_->value(id) : operands_[input];
}
const Type& InferContext::type(size_t input) const { return value(input).type; }

const Shape& InferContext::shape(size_t input) const {
  const std::optional<Shape>& shape = type(input).shape;
  if (!shape) throw RankUnknown{};
  return *shape;
}

const Tensor* InferContext::constant(size_t input) const {
  const std::optional<Tensor>& constant = value(input).constant;
  return constant ? &*constant : nullptr;
}

std::optional<Sizes> InferContext::ints(size_t input) const {
  if (!isInteger(dtype(input))) fail("operand {} must hold integers, but is {}", input, type(input));
  const Tensor* known = constant(input);
  return known != nullptr ? std::optional(toVector<int64_t>(*known)) : std::nullopt;
}

std::vector<Dim> InferContext::dims(size_t input) const {
  if (rank(input) > 1) fail("operand {} must be a scalar or a vector, but is {}", input, type(input));
  if (const std::optional<Sizes> known = ints(input)) return toShape(*known);
  if (!value(input).elements.empty()) return value(input).elements;
  const Dim length = elementCount(shape(input));
  if (!length.isNumber() || length.number() > kMaxListLength) throw RankUnknown{};
  return unknownShape(static_cast<size_t>(length.number()));
}

std::string operandTypes(const InferContext& c) {
  std::string text = toString(c.type());
  for (size_t i = 1; i < c.inputCount(); ++i) text += (i + 1 == c.inputCount() ? " and " : ", ") + toString(c.type(i));
  return text;
}

Sizes EvalContext::ints(size_t index) const { return toVector<int64_t>(input(index)); }

void EvalContext::setOutput(size_t index, const Tensor& value) const {
  Tensor& target = output(index);
  if (!target.isBorrowed()) {
    target = retained(value);
    return;
  }
  if (Type::of(value) != Type::of(target)) fail("result {} is {}, not {}", index, Type::of(value), Type::of(target));
  std::ranges::copy(value.bytes(), target.mutableBytes().begin());
}

}  // namespace dodiff
