#include <algorithm>

#include <dodiff/sdvariable.h>

#include "graph/graph.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/support/special_members.h"

namespace dodiff {

DODIFF_DEFINE_SPECIAL_MEMBERS(SDVariable, noexcept);

Graph& SDVariable::graph() const { return Graph::of(*this); }

uint32_t SDVariable::id() const { return graph().idOf(*this); }

std::string SDVariable::name() const { return graph().name(id()); }

SDVariable SDVariable::rename(const std::string& name) const {
  graph().names().choose(id(), name.empty() ? name : graph().scope + name);
  return *this;
}

VariableType SDVariable::getVariableType() const {
  const Node& node = graph().producer(id());
  if (node.is(kPlaceholder)) return VariableType::placeholder;
  if (node.is(kVariable)) return VariableType::variable;
  return node.is(kConstant) ? VariableType::constant : VariableType::array;
}

DType SDVariable::dataType() const { return graph().type(id()).dtype; }

bool SDVariable::hasRank() const { return graph().type(id()).shape.has_value(); }

int64_t SDVariable::rank() const { return std::ssize(getShape()); }

Shape SDVariable::getShape() const {
  const std::optional<Shape>& shape = graph().type(id()).shape;
  if (!shape) fail("the rank of {:?} is not known until the graph is run", name());
  return *shape;
}

Tensor SDVariable::getArr() const {
  const Value& value = graph().value(id());
  if (value.variable) return value.variable->value();
  if (value.constant && graph().producer(id()).isLeaf()) return *value.constant;
  fail("{:?} is neither a variable nor a constant; SameDiff::output computes other values", name());
}

void SDVariable::setArray(const Tensor& value) const {
  const Value& target = graph().value(id());
  if (!target.variable) fail("cannot set {:?}: it is not a variable", name());
  if (Type::of(value) != target.type) fail("cannot set {:?}, which is {}, to {}", name(), target.type, Type::of(value));
  target.variable->set(value);
}

std::string SDVariable::op() const { return graph().producer(id()).op->name; }

std::map<std::string, AttributeValue> SDVariable::attributes() const {
  const Attributes& attributes = graph().producer(id()).attributes;
  return {attributes.begin(), attributes.end()};
}

std::vector<SDVariable> SDVariable::operands() const { return graph().handles(graph().producer(id()).inputs); }

std::vector<SDVariable> SDVariable::users() const {
  Graph& owner = graph();
  const ValueId value = id();
  ValueIds users;
  for (NodeId reader = owner.value(value).producer; reader < owner.nodes().size(); ++reader) {
    const Node& node = owner.node(reader);
    if (std::ranges::count(node.inputs, value) > 0) users.insert(users.end(), node.outputs.begin(), node.outputs.end());
  }
  return owner.handles(users);
}

std::vector<std::string> SDVariable::aliases() const {
  return mapped(graph().names().aliasesOf(id()), [](const Alias& alias) { return alias.name; });
}

Operand::Operand(SDVariable variable) : content_(std::move(variable)) {}
DODIFF_DEFINE_SPECIAL_MEMBERS(Operand, noexcept);

}  // namespace dodiff
