#include "ops/control_flow/scan.h"

#include <dodiff/control_flow.h>

#include "graph/tensor/guards.h"
#include "graph/tensor/limits.h"
#include "graph/transaction.h"
#include "ops/control_flow/transform_rules.h"
#include "ops/support/family.h"

namespace dodiff {
namespace {

Type itemType(const Type& sequence) {
  if (!sequence.shape) return sequence;
  if (sequence.shape->empty()) fail("a sequence needs an axis, but one is {}", sequence);
  return {sequence.dtype, partOf(*sequence.shape, 1)};
}

/// Throws unless all the sequences have that many items.
Dim checkSteps(const std::vector<Dim>& counts, const BodyParts& parts, std::span<const Value> operands) {
  if (counts.size() != 1 || isLess(counts[0], 0) == true) {
    fail("the number of steps must be one count, but is {}", toString(counts));
  }
  Dim steps = counts[0];
  for (const Value& sequence : operands.subspan(parts.states, parts.sequences)) {
    const std::optional<Shape>& shape = sequence.type.shape;
    const std::optional<Dim> both = !shape ? steps : shape->empty() ? std::nullopt : unify(steps, shape->front());
    if (!both) fail("it has {} steps, but a sequence is {}", steps, sequence.type);
    steps = *both;
  }
  return steps;
}

void checkState(size_t index, const Type& before, const Type& after) {
  if (!canMatch(before, after)) {
    fail("state {} is {}, but a step makes it {}; only whileLoop lets a shape change", index, before, after);
  }
}

DTypes scanTypes(const InferContext& c) {
  DTypes types = checkRegion(c);
  const Graph& body = *c.region(0);
  checkStateTypes(typesOf(body, partOf(body.inputs(), 0, BodyParts(c.node()).states)), typesOf(body, body.outputs()));
  return types;
}

Shapes scanShapes(const InferContext& c) {
  const BodyParts parts(c.node());
  const Dim steps = checkSteps(c.dims(0), parts, argumentsOf(c));
  const std::vector<Value> arguments = stepArguments(parts, argumentsOf(c));
  const bool neverRuns = steps == 0;
  const bool isSized = std::ranges::all_of(arguments, [](const Value& value) { return value.type.isConcrete(); });
  const Types results =
      neverRuns && isSized ? typesOfNoSteps(*c.region(0), arguments) : replay(*c.region(0), arguments);
  Shapes shapes;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::optional<Shape>& shape = results[i].shape;
    if (i < parts.states) {
      if (!neverRuns) checkState(i, arguments[i].type, results[i]);
      shapes.push_back(arguments[i].type.shape);
    } else {
      shapes.push_back(!shape || (neverRuns && isSized) ? shape : joined(Shape{steps}, *shape));
    }
  }
  return shapes;
}

Tensor itemOf(const Tensor& sequence, int64_t index) {
  const size_t bytes = sequence.bytes().size() / static_cast<size_t>(sequence.shape()[0]);
  return Tensor::borrowBytes(sequence.dataType(), partOf(sequence.shape(), 1),
                             sequence.bytes().subspan(static_cast<size_t>(index) * bytes, bytes));
}

void evalScan(const EvalContext& c) {
  const BodyParts parts(c.node());
  const int64_t steps = checkSteps(toShape(c.ints(0)), parts, argumentsOf(c)).number();
  std::vector<Tensor> arguments = partOf(c.inputs(), 1);
  StepOutputs rows(c.outputs().size());
  for (int64_t step = 0; step < steps; ++step) {
    checkCancelled();
    const int64_t index = c.attr<bool>("reverse") ? steps - 1 - step : step;
    for (size_t i = parts.states; i < parts.firstCapture(); ++i) arguments[i] = itemOf(c.input(i + 1), index);
    std::vector<Tensor> results = c.runRegion(0, arguments);
    for (size_t i = 0; i < parts.states; ++i) {
      if (results[i].shape() != arguments[i].shape()) checkState(i, Type::of(arguments[i]), Type::of(results[i]));
      arguments[i] = std::move(results[i]);
    }
    for (size_t i = parts.states; i < results.size(); ++i) rows.add(i, std::move(results[i]));
  }

  const Types empty = steps == 0 ? typesOfNoSteps(*c.region(0), stepArguments(parts, argumentsOf(c))) : Types{};
  for (size_t i = 0; i < parts.states; ++i) c.setOutput(i, arguments[i]);
  for (size_t i = parts.states; i < c.outputs().size(); ++i) {
    if (c.attr<bool>("reverse")) std::ranges::reverse(rows.of(i));
    c.setOutput(i, steps == 0 ? Tensor::zeros(empty[i].dtype, empty[i].sizes()) : stacked(rows.of(i)));
  }
}

/// Rearranging and converting weights cannot fail, so it may be done outside even if there is no step. The gradient
/// then finds the weights right at the products that use them.
bool isHarmless(const Graph& graph, const Node& node) {
  return node.op->view || (node.op->traits.elementwise && isFloat(graph.type(node.outputs[0]).dtype));
}

Variables applyScan(const Variables& initial, const Variables& sequences, const ScanBody& body,
                    const ScanOptions& options) {
  const Types parameters = joined(typesOf(initial), mapped(typesOf(sequences), itemType));
  const SDVariable steps = options.steps ? options.steps : sizeAt(sequences[0], 0);
  Graph& graph = Graph::of(steps);
  const Traced step = [&](const Variables& arguments) {
    const ScanResult result = body(partOf(arguments, 0, initial.size()), partOf(arguments, initial.size()));
    if (result.states.size() != initial.size()) {
      fail("there are {} states, but the body returns {}", initial.size(), result.states.size());
    }
    return joined(result.states, result.outputs);
  };
  Closure closure = trace(graph, parameters, step, [&](const Node& node) { return isHarmless(graph, node); });
  const Variables states = joined(initial, carryKeys(closure, initial.size()));
  const Attributes attributes = {
      {"states", std::ssize(states)}, {"sequences", std::ssize(sequences)}, {"reverse", options.reverse}};
  const Variables results =
      applyAll(kScan, joined(Variables{steps}, states, sequences, closure.captures), attributes, {closure.region});
  return joined(partOf(results, 0, initial.size()), partOf(results, states.size()));
}

}  // namespace

const OpDef kScan{
    .name = "scan",
    .traits = {.controlFlow = true, .variadic = true},
    .operands = {Role::shape, Role::data},
    .optionalOperands = 1,
    .regionCount = 1,
    .attributes = {{"states", int64_t{0}}, {"sequences", int64_t{0}}, {"reverse", false}},
    .inferTypes = scanTypes,
    .inferShapes = scanShapes,
    .doDiff = scanGradients,
    .forward = forwardThroughRegions,
    .batch = batchScan,
    .eval = evalScan,
};

std::vector<Value> stepArguments(const BodyParts& parts, std::vector<Value> operands) {
  for (size_t i = 0; i < parts.firstCapture(); ++i) {
    operands[i] = {.type = i < parts.states ? operands[i].type : itemType(operands[i].type)};
  }
  return operands;
}

ScanResult scan(const Variables& initial, const Variables& sequences, const ScanBody& body,
                const ScanOptions& options) {
  if (sequences.empty() && !options.steps) fail("scan needs a sequence or a number of steps");
  Transaction transaction(Graph::of(options.steps ? options.steps : sequences[0]));
  const Variables results = transaction.commit(mapped(
      withContext([] { return "scan"; }, [&] { return applyScan(initial, sequences, body, options); }), identity));
  return {partOf(results, 0, initial.size()), partOf(results, initial.size())};
}

}  // namespace dodiff
