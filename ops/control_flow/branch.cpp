#include <array>

#include <fmt/ranges.h>

#include <dodiff/control_flow.h>

#include "graph/copy.h"
#include "graph/settable.h"
#include "graph/transaction.h"
#include "ops/control_flow/body.h"
#include "ops/control_flow/transform_rules.h"
#include "ops/support/family.h"

namespace dodiff {
namespace {

size_t branchFor(const Tensor& condition) { return holds(condition) ? 0 : 1; }

DTypes branchTypes(const InferContext& c) {
  checkCondition(c.type());
  DTypes types = checkRegion(c, 0);
  if (types != checkRegion(c, 1)) {
    const auto results = [&](size_t i) { return typesOf(*c.region(i), c.region(i)->outputs()); };
    fail("its branches give {} and {}, which differ in number or element type", results(0), results(1));
  }
  return types;
}

/// What holds for both.
std::optional<Shape> eitherShape(const Type& a, const Type& b) {
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return std::nullopt;
  Shape shape = *a.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != (*b.shape)[axis]) shape[axis] = Dim::unknown();
  }
  return shape;
}

/// Inference follows a known condition by itself.
Shapes branchShapes(const InferContext& c) {
  const std::vector<Value> arguments = argumentsOf(c);
  const std::optional<Types> other = tryReplay(*c.region(1), arguments);
  if (!other) return mapped(replay(*c.region(0), arguments), [](const Type& type) { return type.shape; });
  const Types first = tryReplay(*c.region(0), arguments).value_or(*other);
  Shapes shapes;
  for (size_t i = 0; i < first.size(); ++i) shapes.push_back(eitherShape(first[i], (*other)[i]));
  return shapes;
}

/// The branch is computed again and then differentiated. A plan that holds both merges the two copies.
Variables branchGradients(const GradContext& c) {
  const std::vector<Value> arguments = argumentsOf(c);
  const std::array backward = {Backward(c, *c.region(0), arguments, 0), Backward(c, *c.region(1), arguments, 0)};
  std::vector<size_t> reached;
  for (size_t i = 0; i + 1 < c.inputCount(); ++i) {
    if (backward[0].gradients[i] || backward[1].gradients[i]) reached.push_back(i);
  }
  if (reached.empty()) return {};

  const std::vector<Region> regions = mapped(backward, [&](const Backward& branch) {
    Graph& graph = *branch.graph;
    const Variables results = mapped(reached, [&](size_t i) {
      return branch.gradients[i] ? branch.gradients[i] : zerosLike(graph.handle(graph.inputs()[i]));
    });
    return regionOf(graph, graph.inputs(), graph.idsOf(results));
  });
  const Variables arriving = mapped(backward[0].outputs, [&](size_t i) { return c.grad(i); });
  const Variables found = applyAll(kIf, joined(c.args(), arriving), {}, regions);
  Variables gradients(c.inputCount());
  for (size_t i = 0; i < reached.size(); ++i) gradients[reached[i] + 1] = found[i];
  return gradients;
}

void evalBranch(const EvalContext& c) {
  const std::vector<Tensor> results = c.runRegion(branchFor(c.input()), c.inputs().subspan(1));
  for (size_t i = 0; i < results.size(); ++i) c.setOutput(i, results[i]);
}

Variables inlineBranch(const BuildContext& c) {
  return inlineRegion(Graph::of(c.arg()), *c.region(branchFor(*knownValue(c.arg()))), partOf(c.args(), 1));
}

/// Both regions get a parameter for each value that either captures.
Variables applyBranches(const SDVariable& condition, const std::array<Closure, 2>& branches) {
  Graph& graph = Graph::of(condition);
  ValueIds captures = graph.idsOf(joined(branches[0].captures, branches[1].captures));
  std::ranges::sort(captures);
  captures.erase(std::ranges::unique(captures).begin(), captures.end());
  const std::vector<Region> regions = mapped(branches, [&](const Closure& branch) {
    const Transaction transaction(graph);
    return regionOf(graph, captures, graph.idsOf(branch(graph, {})));
  });
  return mapped(applyAll(kIf, joined(Variables{condition}, graph.handles(captures)), {}, regions), identity);
}

using Branch = std::function<Variables()>;

Closure traced(Graph& graph, const Branch& branch) {
  return trace(graph, {}, [&](const Variables&) { return branch(); });
}

/// The branch that is not taken need not fit. If it is left out, the condition is fixed.
Variables applyKnownBranch(const SDVariable& condition, const Branch& ifTrue, const Branch& ifFalse) {
  Graph& graph = Graph::of(condition);
  const bool isTrue = holds(*knownValue(condition));
  const Closure taken = traced(graph, isTrue ? ifTrue : ifFalse);
  std::string reason = "it chose a branch, and ifCond builds the other one only for a constant that has a name";
  try {
    if (valueMayChange(condition)) {
      const Closure other = traced(graph, isTrue ? ifFalse : ifTrue);
      return applyBranches(condition, {isTrue ? taken : other, isTrue ? other : taken});
    }
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    reason = fmt::format("it chose a branch, and the other one does not fit: {}", error.what());
  }
  fixValue(condition, reason);
  return mapped(taken(graph, {}), identity);
}

}  // namespace

const OpDef kIf{
    .name = "if",
    .traits = {.controlFlow = true, .variadic = true},
    .operands = {Role::shape, Role::data},
    .optionalOperands = 1,
    .regionCount = 2,
    .inferTypes = branchTypes,
    .inferShapes = branchShapes,
    .doDiff = branchGradients,
    .forward = forwardThroughRegions,
    .batch = batchBranch,
    .eval = evalBranch,
    .decompose = inlineBranch,
};

Variables ifCond(const SDVariable& condition, const std::function<Variables()>& ifTrue,
                 const std::function<Variables()>& ifFalse) {
  Graph& graph = Graph::of(condition);
  Transaction transaction(graph);
  const auto build = [&] {
    if (knownValue(condition) != nullptr) return applyKnownBranch(condition, ifTrue, ifFalse);
    return applyBranches(condition, {traced(graph, ifTrue), traced(graph, ifFalse)});
  };
  return transaction.commit(withContext([] { return "ifCond"; }, build));
}

SDVariable ifCond(const SDVariable& condition, const std::function<SDVariable()>& ifTrue,
                  const std::function<SDVariable()>& ifFalse) {
  return ifCond(condition, [&] { return Variables{ifTrue()}; }, [&] { return Variables{ifFalse()}; })[0];
}

}  // namespace dodiff
