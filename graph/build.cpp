#include "graph/build.h"

#include <algorithm>
#include <cmath>

#include "graph/graph.h"
#include "graph/support/fail.h"
#include "graph/tensor/convert.h"

namespace dodiff {
namespace {

template <class T>
Tensor literal(T number, DType dtype) {
  Tensor converted = Tensor::scalar(number).castTo(dtype);
  const bool keepsValue = converted.item<T>() == number && (converted.item<double>() < 0) == std::signbit(number + 0.0);
  if (!isFloat(dtype) && !keepsValue)
    fail("the number {} does not fit the element type {}; use castTo first", number, dtype);
  return converted;
}

}  // namespace

Variables applyAll(const OpDef& op, const Variables& operands, const Attributes& attributes,
                   std::vector<Region> regions) {
  if (operands.empty()) fail("{} needs at least one operand", op.name);
  const auto place = [&] { return op.name; };
  Graph& graph = withContext(place, [&]() -> Graph& { return Graph::of(operands[0]); });
  ValueIds inputs = withContext(place, [&] { return graph.idsOf(operands); });
  return graph.handles(graph.add(op, std::move(inputs), attributes, std::move(regions)).outputs);
}

SDVariable applyOp(const OpDef& op, const Variables& operands, const Attributes& attributes) {
  return applyAll(op, operands, attributes).front();
}

SDVariable constantBeside(const SDVariable& neighbour, const Tensor& tensor) {
  Graph& graph = Graph::of(neighbour);
  return graph.handle(graph.addConstant(tensor));
}

SDVariable toVariable(const Operand& operand, const SDVariable& neighbour, DType dtype) {
  return std::visit(
      [&]<class T>(const T& content) {
        if constexpr (std::is_same_v<T, SDVariable>) {
          return content;
        } else {
          return constantBeside(neighbour, literal(content, dtype));
        }
      },
      operand.content());
}

SDVariable scalarLike(const SDVariable& like, const Operand& number) {
  return toVariable(number, like, like.dataType());
}

Variables toVariables(const std::vector<Operand>& operands) {
  const auto first = std::ranges::find_if(
      operands, [](const Operand& operand) { return std::holds_alternative<SDVariable>(operand.content()); });
  if (first == operands.end()) fail("at least one operand must be an SDVariable, not a number");
  Variables variables;
  for (const Operand& operand : operands)
    variables.push_back(scalarLike(std::get<SDVariable>(first->content()), operand));
  return variables;
}

const Type& typeOf(const SDVariable& variable) {
  const Graph& graph = Graph::of(variable);
  return graph.type(graph.idOf(variable));
}

const Tensor* knownValue(const SDVariable& variable) {
  const Graph& graph = Graph::of(variable);
  const std::optional<Tensor>& constant = graph.value(graph.idOf(variable)).constant;
  return constant ? &*constant : nullptr;
}

}  // namespace dodiff
