#include "ops/control_flow/loop.h"

#include "graph/tensor/limits.h"
#include "graph/tensor/polynomial.h"
#include "graph/transaction.h"
#include "ops/control_flow/transform_rules.h"
#include "ops/support/family.h"

namespace dodiff {
namespace {

/// The index of the first output whose values are padded with zeros to one length.
size_t firstPadded(const NodeContext& c) {
  const size_t end = c.region(0)->outputs().size() - 1;
  const auto count = static_cast<size_t>(c.attr<int64_t>("padded"));
  if (count > end - BodyParts(c.node()).states) fail("it cannot pad {} outputs", c.attr<int64_t>("padded"));
  return end - count;
}

DTypes loopTypes(const InferContext& c) {
  checkCondition(c.type());
  DTypes types = checkRegion(c);
  const Graph& body = *c.region(0);
  const size_t states = BodyParts(c.node()).states;
  if (types.size() == states) fail("its body does not say whether to go on");
  checkCondition(body.type(body.outputs().back()));
  checkStateTypes(typesOf(body, partOf(body.inputs(), 0, states)), typesOf(body, body.outputs()));
  firstPadded(c);
  types.back() = DType::i64;
  return types;
}

/// An unknown size of the body may be another in each step.
std::optional<Shape> seenFromOutside(const Type& type) {
  if (!type.shape) return std::nullopt;
  return mapped(*type.shape, [](const Dim& dim) { return hasUnknown(dim) ? Dim::unknown() : dim; });
}

Shapes loopShapes(const InferContext& c) {
  const size_t states = BodyParts(c.node()).states;
  const auto [arguments, results] = inferSteps(*c.region(0), states, argumentsOf(c));
  Shapes shapes;
  for (size_t i = 0; i < states; ++i) {
    const Type& state = arguments[i].type;
    shapes.push_back(state == c.type(i + 1) ? state.shape : seenFromOutside(state));
  }
  const Dim steps = Dim::unknown();
  for (const Type& output : partOf(results, states, results.size() - 1)) {
    const std::optional<Shape> row = seenFromOutside(output);
    shapes.push_back(row ? joined(Shape{steps}, *row) : row);
  }
  shapes.emplace_back(Shape{});
  return shapes;
}

/// A matrix whose rows hold the elements of these, followed by zeros.
Tensor stackedWithPadding(std::span<const Tensor> rows) {
  const int64_t length = std::ranges::max(rows | std::views::transform(&Tensor::size));
  Tensor whole = Tensor::zeros(rows[0].dataType(), {std::ssize(rows), length});
  const std::span<std::byte> bytes = whole.mutableBytes();
  const size_t rowBytes = bytes.size() / rows.size();
  for (size_t i = 0; i < rows.size(); ++i) std::ranges::copy(rows[i].bytes(), bytes.subspan(i * rowBytes).begin());
  return whole;
}

void evalLoop(const EvalContext& c) {
  const size_t states = BodyParts(c.node()).states;
  const size_t last = c.outputs().size() - 1;
  std::vector<Tensor> arguments = partOf(c.inputs(), 1);
  StepOutputs rows(last);
  int64_t steps = 0;
  for (bool goesOn = holds(c.input()); goesOn; ++steps) {
    checkCancelled();
    std::vector<Tensor> results = c.runRegion(0, arguments);
    for (size_t i = 0; i < states; ++i) arguments[i] = std::move(results[i]);
    for (size_t i = states; i < last; ++i) rows.add(i, std::move(results[i]));
    goesOn = holds(results[last]);
  }

  const bool lacksRows = steps == 0 && states < last;
  const Types empty = lacksRows ? typesOfNoSteps(*c.region(0), argumentsOf(c)) : Types{};
  for (size_t i = 0; i < states; ++i) c.setOutput(i, arguments[i]);
  for (size_t i = states; i < last; ++i) {
    const auto combined = i < firstPadded(c) ? stacked : stackedWithPadding;
    c.setOutput(i, lacksRows ? Tensor::zeros(empty[i].dtype, empty[i].sizes()) : combined(rows.of(i)));
  }
  c.setOutput(last, Tensor::scalar(steps));
}

/// Forgets those sizes of a state that a step may change, if they are still those of `initial`. Returns whether it did.
bool forgetChanges(Type& state, const Type& next, const Type& initial) {
  if (!state.shape || !initial.shape) return false;
  if (!next.shape || next.shape->size() != state.shape->size()) {
    state.shape.reset();
    return true;
  }
  bool forgot = false;
  for (size_t axis = 0; axis < state.shape->size(); ++axis) {
    Dim& size = (*state.shape)[axis];
    if (size == (*next.shape)[axis] || size != (*initial.shape)[axis]) continue;
    size = Dim::unknown();
    forgot = true;
  }
  return forgot;
}

}  // namespace

const OpDef kLoop{
    .name = "loop",
    .traits = {.dynamicShape = true, .controlFlow = true, .variadic = true},
    .operands = {Role::selector, Role::data},
    .optionalOperands = 1,
    .regionCount = 1,
    .attributes = {{"states", int64_t{0}}, {"sizesVary", true}, {"padded", int64_t{0}}},
    .inferTypes = loopTypes,
    .inferShapes = loopShapes,
    .doDiff = loopGradients,
    .forward = forwardThroughRegions,
    .batch = batchLoop,
    .eval = evalLoop,
};

StepFacts inferSteps(const Graph& body, size_t states, std::vector<Value> operands) {
  const Types first = mapped(partOf(operands, 0, states), [](const Value& state) { return state.type; });
  for (size_t i = 0; i < states; ++i) operands[i] = {.type = first[i]};
  while (true) {
    const std::optional<Types> results = tryReplay(body, operands);
    // A body that does not fit is an error only once it runs.
    if (!results) return {std::move(operands), typesOf(body, body.outputs())};
    bool forgot = false;
    for (size_t i = 0; i < states; ++i) forgot = forgetChanges(operands[i].type, (*results)[i], first[i]) || forgot;
    if (!forgot) return {std::move(operands), *results};
  }
}

TracedLoop traceLoop(Graph& graph, const Variables& initial, const LoopBody& body) {
  const Traced step = [&](const Variables& states) {
    const LoopStep next = body(states);
    if (next.states.size() != states.size()) {
      fail("there are {} states, but the body returns {}", states.size(), next.states.size());
    }
    return joined(next.states, next.outputs, Variables{next.goesOn});
  };
  const Types first = typesOf(initial);
  for (Types states = first;;) {
    Closure closure = trace(graph, states, step);
    const auto parameters = mapped(states, [](const Type& type) { return Value{.type = type}; });
    const Types next = replay(*closure.region, joined(parameters, mapped(closure.captures, factsOf)));
    checkStateTypes(states, next);
    bool forgot = false;
    for (size_t i = 0; i < states.size(); ++i) forgot = forgetChanges(states[i], next[i], first[i]) || forgot;
    const bool isRanked = std::ranges::all_of(states, [](const Type& type) { return type.shape.has_value(); });
    if (!forgot) return {std::move(closure), states != first || !isRanked};
  }
}

ScanResult loop(const SDVariable& begins, const Variables& initial, const LoopBody& body) {
  int64_t padded = 0;
  TracedLoop traced = traceLoop(Graph::of(begins), initial, [&](const Variables& states) {
    LoopStep next = body(states);
    padded = static_cast<int64_t>(next.padded);
    return next;
  });
  const Variables states = joined(initial, carryKeys(traced.body, initial.size()));
  const Variables results = applyAll(
      kLoop, joined(Variables{begins}, states, traced.body.captures),
      {{"states", std::ssize(states)}, {"sizesVary", traced.sizesVary}, {"padded", padded}}, {traced.body.region});
  return {mapped(partOf(results, 0, initial.size()), identity),
          mapped(partOf(results, states.size(), results.size() - 1), identity)};
}

Variables whileLoop(const Variables& initial, const std::function<SDVariable(const Variables&)>& condition,
                    const std::function<Variables(const Variables&)>& body) {
  if (initial.empty()) fail("whileLoop needs at least one state");
  Graph& graph = Graph::of(initial[0]);
  Transaction transaction(graph);
  const LoopBody step = [&](const Variables& states) {
    const Variables next = body(states);
    return LoopStep{.states = next, .goesOn = next.size() == states.size() ? condition(next) : SDVariable()};
  };
  return transaction.commit(withContext([] { return "whileLoop"; },
                                        [&] {
                                          const Closure test = trace(
                                              graph, typesOf(initial),
                                              [&](const Variables& states) { return Variables{condition(states)}; });
                                          return loop(test(graph, initial)[0], initial, step).states;
                                        }));
}

}  // namespace dodiff
