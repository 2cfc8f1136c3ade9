#include "ops/formats/common/dataflow/scope.h"

#include <set>

#include <dodiff/shape.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/dataflow/branches.h"
#include "ops/formats/common/dataflow/loops.h"

namespace dodiff::dataflow {

Scope::Scope(Routine graph) : routine_(std::move(graph)), results_(routine_.steps.size()) {}

Scope::Scope(Routine function, const Variables& arguments)
    : routine_(std::move(function)),
      level_(std::in_place, routine_.expansion, routine_.steps.size()),
      results_(routine_.steps.size()) {
  if (arguments.size() != routine_.steps.parameterCount()) {
    fail("its function takes {} inputs, but gets {}", routine_.steps.parameterCount(), arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) bind(i, {arguments[i]});
}

Variables Scope::compute(const Edges& edges) {
  computeSteps(producersOf(edges));
  return mapped(edges, [&](const Edge& edge) { return valueOf(edge); });
}

SDVariable Scope::check() {
  computeSteps(routine_.steps.checks());
  const SDVariable token = joinTokens(tokens_);
  return token ? token : addStored(routine_.graph, Tensor::scalar(true), VariableType::constant);
}

void Scope::computeGraph(const StepIds& needed, const std::function<Variables(const Step&, Variables)>& name) {
  const Dataflow& steps = routine_.steps;
  const std::set<size_t> isNeeded(needed.begin(), needed.end());
  GuardedValues guards(steps);
  for (const size_t step : steps.upstreamOf(producersOf(steps.results()))) {
    if (!isNeeded.contains(step) || isBound(step)) {
      guards.apply(step, {});
      continue;
    }
    Variables results = [&] {
      const ScopedValue origin(routine_.graph.origin, Origin{std::string(steps[step].name)});
      return guards.apply(step, translate(step));
    }();
    const bool hasName = steps[step].kind != Kind::forward && steps[step].parts.empty();
    bind(step, hasName ? name(steps[step], std::move(results)) : std::move(results));
  }
}

void Scope::computeSteps(const StepIds& roots) {
  for (const size_t step : routine_.steps.neededFor(roots, [&](size_t needed) { return isBound(needed); })) {
    if (isBound(step)) continue;
    Outcome outcome = translate(step);
    bind(step, std::move(outcome.results));
    if (outcome.token) tokens_.push_back(outcome.token);
  }
}

SDVariable Scope::valueOf(const Edge& edge) const {
  const Variables& results = resultsOf(edge.step);
  if (edge.output >= results.size()) fail("{} has no result {}", describe(routine_.steps[edge.step]), edge.output);
  if (!results[edge.output]) fail("strings are not supported");
  return results[edge.output];
}

Outcome Scope::translate(size_t step) const {
  checkCancelled();
  const Step& translated = routine_.steps[step];
  const Variables results = withContext([&] { return describe(translated); }, [&] { return resultsFor(translated); });
  if (!translated.isCheck) return {results};
  return {partOf(results, 0, results.size() - 1), results.back()};
}

Variables Scope::resultsFor(const Step& step) const {
  Variables inputs = mapped(step.inputs, [&](const Edge& input) { return valueOf(input); });
  switch (step.kind) {
    case Kind::forward:
    case Kind::result:
      if (inputs.size() != 1) fail("it cannot have {} inputs", inputs.size());
      return inputs;
    case Kind::branch:
      return importSwitch(inputs[0], step.parts.size(),
                          [&](size_t side) { return call(step, routine_.part(step, side), partOf(inputs, 1)); });
    case Kind::loop:
      return importLoop(routine_.part(step, 0), routine_.part(step, 1), std::move(inputs), identity);
    case Kind::nextIteration:
    case Kind::enclosed:
      fail("the frames are not well nested: it is read from outside its branch or loop");
    default:
      return routine_.translate(step, std::move(inputs));
  }
}

Variables call(const Step& caller, Routine function, const Variables& arguments) {
  const Dataflow& steps = function.steps;
  Scope scope(std::move(function), arguments);
  Variables results = scope.compute(steps.results());
  if (caller.isCheck) results.push_back(scope.check());
  return results;
}

}  // namespace dodiff::dataflow
