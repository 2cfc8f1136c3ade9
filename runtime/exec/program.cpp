#include "runtime/exec/program.h"

#include <dodiff/error.h>

#include "graph/bound.h"
#include "graph/infer.h"
#include "graph/tensor/convert.h"
#include "runtime/lower/lower.h"

namespace dodiff {
namespace {

/// Numbers the symbols and slots in the order of the inputs, as `Program::bind` expects.
std::vector<Value> symbolicFacts(const Graph& graph, std::span<const Value> call, Binding& hint) {
  std::vector<Value> inputs;
  for (size_t i = 0; const Value& given : call) {
    const std::optional<Shape>& declared = graph.type(graph.inputs()[i++]).shape;
    Value& input = inputs.emplace_back(Value{.type = given.type});
    Shape& shape = *input.type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      // The contents of a list of sizes are symbols, which takes a fixed number of them.
      const bool isList = given.constant && given.constant->size() <= kMaxInferredElements;
      if (isList || (declared && axis < declared->size() && (*declared)[axis].isNumber())) continue;
      hint.symbols.push_back(shape[axis].number());
      shape[axis] = Guards::symbol(hint.symbols.size() - 1);
    }
    if (!given.constant) continue;
    input.slot = hint.tensors.size();
    hint.tensors.push_back(*given.constant);
  }
  return inputs;
}

/// Guards that axes of one name have one size, and gives small integer contents their symbols.
void addGuards(const Graph& graph, std::vector<Value>& inputs, Guards& guards) {
  std::map<std::string, Dim> named;
  for (size_t i = 0; Value& input : inputs) {
    const Shape declared = graph.type(graph.inputs()[i++]).shape.value_or(Shape{});
    const Shape& shape = *input.type.shape;
    for (size_t axis = 0; axis < std::min(shape.size(), declared.size()); ++axis) {
      const std::optional<std::string> name = declared[axis].name();
      if (name && !shape[axis].isNumber()) areEqual(named.emplace(*name, shape[axis]).first->second, shape[axis]);
    }
    const bool isList = input.type.isConcrete() && elementCount(input.type.sizes()) <= kMaxInferredElements;
    if (input.slot && isList && isInteger(input.type.dtype)) input.elements = guards.elementsOf(*input.slot);
  }
}

}  // namespace

void withSymbolicInputs(const Graph& graph, std::span<const Value> call,
                        absl::FunctionRef<void(std::span<const Value>)> compile) {
  Binding hint;
  std::vector<Value> inputs = symbolicFacts(graph, call, hint);
  if (hint.symbols.empty() && hint.tensors.empty()) return compile(call);
  try {
    Guards guards(std::move(hint));
    addGuards(graph, inputs, guards);
    compile(inputs);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    compile(call);
  }
}

Graph boundToCall(Graph graph) {
  const Guards* guards = Guards::current();
  return guards != nullptr ? bound(std::move(graph), guards->hint()) : graph;
}

Program::Program(const Graph& graph, std::span<const Value> call, const CompileOptions& options) {
  withSymbolicInputs(graph, call, [&](std::span<const Value> inputs) {
    inputs_.assign(inputs.begin(), inputs.end());
    lowering_ = std::make_shared<const Lowering>(optimize(graph, inputs, kernelTarget(options)), options);
    if (const Guards* guards = Guards::current()) sizes_ = guards->program();
  });
}

std::optional<Binding> Program::bind(std::span<const Tensor> inputs) const {
  Binding binding;
  for (size_t i = 0; const Tensor& input : inputs) {
    const Value& expected = inputs_[i++];
    const Shape& shape = *expected.type.shape;
    if (input.shape().size() != shape.size() || (expected.constant && !identical(*expected.constant, input)))
      return std::nullopt;
    for (size_t axis = 0; const int64_t size : input.shape()) {
      const Dim& dim = shape[axis++];
      if (!dim.isNumber()) {
        binding.symbols.push_back(size);
      } else if (dim.number() != size) {
        return std::nullopt;
      }
    }
    if (expected.slot) binding.tensors.push_back(input.clone());
  }
  return sizes_.run(std::move(binding));
}

}  // namespace dodiff
