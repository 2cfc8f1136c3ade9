#include "ops/control_flow/body.h"

#include "graph/copy.h"
#include "graph/gradient_flow.h"
#include "graph/tensor/limits.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"

namespace dodiff {
namespace {

Value factsIn(const Value& value) {
  return {.type = value.type, .constant = value.constant, .elements = value.elements, .slot = value.slot};
}

}  // namespace

BodyParts::BodyParts(const Node& node)
    : states(static_cast<size_t>(node.attributes.get<int64_t>("states"))),
      sequences(node.is(kScan) ? static_cast<size_t>(node.attributes.get<int64_t>("sequences")) : 0) {
  const Graph& body = *node.regions[0];
  if (states > std::min(body.inputs().size(), body.outputs().size()) || sequences > body.inputs().size() - states) {
    fail("a body of {} parameters and {} results does not fit {}", body.inputs().size(), body.outputs().size(),
         toString(node.attributes));
  }
}

DTypes checkRegion(const InferContext& c, size_t region) {
  const Graph& graph = *c.region(region);
  if (graph.inputs().size() + 1 != c.inputCount()) {
    fail("its region takes {} operands after the first, but there are {}", graph.inputs().size(), c.inputCount() - 1);
  }
  for (size_t i = 1; i < c.inputCount(); ++i) {
    const Type& parameter = graph.type(graph.inputs()[i - 1]);
    if (parameter.dtype != c.dtype(i)) fail("operand {} is {}, but its region takes {}", i, c.type(i), parameter);
  }
  return mapped(graph.outputs(), [&](ValueId id) { return graph.type(id).dtype; });
}

void checkCondition(const Type& type) {
  if (type.dtype != DType::boolean || (type.shape && !unify(elementCount(*type.shape), 1))) {
    fail("the condition must be one bool, but is {}; `where` chooses element by element", type);
  }
}

bool holds(const Tensor& condition) {
  checkCondition(Type::of(condition));
  return condition.values<bool>()[0];
}

bool canMatch(const Type& a, const Type& b) {
  return a.dtype == b.dtype && (!a.shape || !b.shape || canMatch(*a.shape, *b.shape));
}

void checkStateTypes(const Types& states, const Types& results) {
  for (size_t i = 0; i < states.size(); ++i) {
    if (states[i].dtype != results[i].dtype) fail("state {} is {}, but a step makes it {}", i, states[i], results[i]);
  }
}

Types typesOf(const Graph& graph, const ValueIds& values) {
  return mapped(values, [&](ValueId id) { return graph.type(id); });
}

Types typesOf(const Variables& values) { return mapped(values, typeOf); }

Value factsOf(const SDVariable& x) { return factsIn(Graph::of(x).value(Graph::of(x).idOf(x))); }

Value exampleFacts(const MappedValue& x) {
  if (!x.isBatched) return factsOf(x.value);
  const Type& batch = typeOf(x.value);
  return {.type = {batch.dtype, batch.shape ? std::optional(partOf(*batch.shape, 1)) : std::nullopt}};
}

std::vector<Value> argumentsOf(const InferContext& c) {
  std::vector<Value> arguments;
  for (size_t i = 1; i < c.inputCount(); ++i) arguments.push_back(factsIn(c.value(i)));
  return arguments;
}

std::vector<Value> argumentsOf(const BuildContext& c) { return mapped(partOf(c.args(), 1), factsOf); }

std::vector<Value> argumentsOf(const EvalContext& c) {
  return mapped(c.inputs().subspan(1), [](const Tensor& t) { return Value{.type = Type::of(t), .constant = t}; });
}

Types replay(const Graph& region, std::span<const Value> arguments) {
  Graph scratch;
  GraphCopier copier(region, scratch);
  copier.bind(region.inputs(), mapped(arguments, [&](const Value& facts) { return scratch.addParameter(facts); }));
  return typesOf(scratch, copier.copyUpTo(region.outputs()));
}

std::optional<Types> tryReplay(const Graph& region, std::span<const Value> arguments) {
  try {
    return replay(region, arguments);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Types typesOfNoSteps(const Graph& body, std::span<const Value> arguments) {
  Types types = tryReplay(body, arguments).value_or(typesOf(body, body.outputs()));
  for (Type& type : types) {
    const auto orZero = [](const Dim& dim) { return dim.isNumber() ? dim : Dim(0); };
    type.shape = joined(Shape{0}, mapped(type.shape.value_or(Shape{}), orZero));
  }
  return types;
}

void StepOutputs::add(size_t result, Tensor row) {
  // Even an empty row takes memory.
  bytes_ += sizeof(Tensor) + row.bytes().size();
  checkLimit(&Limits::memoryBytes, bytes_, "the outputs of its steps would take");
  rows_[result].push_back(std::move(row));
}

Tensor stacked(std::span<const Tensor> rows) {
  Tensor whole = Tensor::uninitialized(rows[0].dataType(), joined(Sizes{std::ssize(rows)}, rows[0].shape()));
  std::byte* place = whole.mutableBytes().data();
  for (const Tensor& row : rows) {
    if (row.shape() != rows[0].shape()) {
      fail("an output is {} in one step and {} in another, so it cannot be stacked", Type::of(rows[0]), Type::of(row));
    }
    place = std::ranges::copy(row.bytes(), place).out;
  }
  return whole;
}

std::shared_ptr<Graph> informedBy(const Graph& region, std::span<const Value> arguments) {
  if (!tryReplay(region, arguments)) return std::make_shared<Graph>(region);
  const auto informed = std::make_shared<Graph>();
  GraphCopier copier(region, *informed);
  for (const Node& node : region.nodes()) {
    if (node.is(kPlaceholder)) {
      copier.bind(node.outputs[0], informed->addParameter(arguments[informed->inputs().size()]));
    } else {
      copier.copy(node);
    }
  }
  informed->setOutputs(region.outputs());
  return informed;
}

ValueSet activeInBody(const Graph& body, size_t stateCount, const IndexTest& isSource) {
  ValueIds sources;
  for (size_t i = 0; i < body.inputs().size(); ++i) {
    if (isSource(i)) sources.push_back(body.inputs()[i]);
  }
  while (true) {
    ValueSet active = activeValues(body, sources, body.outputs());
    const size_t known = sources.size();
    for (size_t i = 0; i < stateCount; ++i) {
      if (active.contains(body.outputs()[i]) && !active.contains(body.inputs()[i])) sources.push_back(body.inputs()[i]);
    }
    if (sources.size() == known) return active;
  }
}

std::vector<bool> reachedResults(const Graph& body, size_t stateCount, const ValueSet& active,
                                 const IndexTest& isRoot) {
  std::vector<bool> isReached(body.outputs().size());
  ValueIds roots;
  const auto reach = [&](size_t result) {
    isReached[result] = true;
    roots.push_back(body.outputs()[result]);
  };
  for (size_t i = 0; i < isReached.size(); ++i) {
    if (isRoot(i) && (i >= stateCount || active.contains(body.inputs()[i]))) reach(i);
  }
  for (size_t known = 0; known < roots.size();) {
    known = roots.size();
    const ValueSet reached = reachedValues(body, roots, active);
    for (size_t i = 0; i < stateCount; ++i) {
      if (!isReached[i] && reached.contains(body.inputs()[i])) reach(i);
    }
  }
  return isReached;
}

Backward::Backward(const GradContext& c, const Graph& region, std::span<const Value> arguments, size_t stateCount)
    : graph(informedBy(region, arguments)), gradients(region.inputs().size()) {
  const ValueSet active = activeInBody(region, stateCount, [&](size_t i) { return c.needs(i + 1); });
  const std::vector<bool> isReached =
      reachedResults(region, stateCount, active, [&](size_t i) { return static_cast<bool>(c.grad(i)); });
  ValueIds results;
  for (size_t i = 0; i < isReached.size(); ++i) {
    if (!isReached[i]) continue;
    results.push_back(region.outputs()[i]);
    (i < stateCount ? states : outputs).push_back(i);
    (i < stateCount ? stateGrads : outputGrads).push_back(graph->addParameter({.type = graph->type(results.back())}));
  }

  std::vector<size_t> wanted = states;
  for (size_t i = stateCount; i < gradients.size(); ++i) {
    if (c.needs(i + 1)) wanted.push_back(i);
  }
  const Variables parameters = graph->handles(region.inputs());
  const Variables found = c.pullBack(graph->handles(results), graph->handles(joined(stateGrads, outputGrads)),
                                     mapped(wanted, [&](size_t i) { return parameters[i]; }));
  for (size_t i = 0; i < wanted.size(); ++i) gradients[wanted[i]] = found[i];
  for (const size_t i : states) gradients[i] = gradients[i] ? gradients[i] : zerosLike(parameters[i]);
}

}  // namespace dodiff
