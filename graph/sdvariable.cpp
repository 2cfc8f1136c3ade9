#include <dodiff/sdvariable.h>

#include "graph/graph.h"
#include "graph/support/fail.h"
#include "graph/support/special_members.h"

namespace dodiff {

DODIFF_DEFINE_SPECIAL_MEMBERS(SDVariable, noexcept);

Graph& SDVariable::graph() const { return Graph::of(*this); }

std::string SDVariable::name() const { return graph().name(id_); }

SDVariable SDVariable::rename(const std::string& name) const {
  graph().names().choose(id_, name.empty() ? name : graph().scope + name);
  return *this;
}

VariableType SDVariable::getVariableType() const {
  const Node& node = graph().producer(id_);
  if (node.is(kPlaceholder)) return VariableType::placeholder;
  if (node.is(kVariable)) return VariableType::variable;
  return node.is(kConstant) ? VariableType::constant : VariableType::array;
}

DType SDVariable::dataType() const { return graph().type(id_).dtype; }

bool SDVariable::hasRank() const { return graph().type(id_).shape.has_value(); }

int64_t SDVariable::rank() const { return std::ssize(getShape()); }

Shape SDVariable::getShape() const {
  const std::optional<Shape>& shape = graph().type(id_).shape;
  if (!shape) fail("the rank of {:?} is not known until the graph is run", name());
  return *shape;
}

Tensor SDVariable::getArr() const {
  const Value& value = graph().value(id_);
  if (value.variable) return value.variable->value();
  if (value.constant && graph().producer(id_).isLeaf()) return *value.constant;
  fail("{:?} is neither a variable nor a constant; SameDiff::output computes other values", name());
}

void SDVariable::setArray(const Tensor& value) const {
  const Value& target = graph().value(id_);
  if (!target.variable) fail("cannot set {:?}: it is not a variable", name());
  if (Type::of(value) != target.type) fail("cannot set {:?}, which is {}, to {}", name(), target.type, Type::of(value));
  target.variable->set(value);
}

Operand::Operand(SDVariable variable) : content_(std::move(variable)) {}
DODIFF_DEFINE_SPECIAL_MEMBERS(Operand, noexcept);

}  // namespace dodiff
