#include "ops/formats/common/dataflow/dataflow.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "ops/formats/common/steps.h"

namespace dodiff::dataflow {

std::string describe(const Step& step) { return fmt::format("{} {:?}", step.op, step.name); }

StepIds producersOf(const Edges& edges) {
  return mapped(edges, [](const Edge& edge) { return edge.step; });
}

Sources::Sources(const Steps& steps, std::initializer_list<Kind> passing) : passedOn_(steps.size()) {
  const auto passesOn = [&](size_t step) {
    return !steps[step].inputs.empty() && std::ranges::count(passing, steps[step].kind) > 0;
  };
  const auto dependenciesOf = [&](size_t step) {
    if (!passesOn(step)) return std::vector<Dependency>();
    return std::vector<Dependency>{{steps[step].inputs[0].step, steps[step].name}};
  };
  for (const size_t step : dependencyOrder(steps.size(), dependenciesOf)) {
    if (passesOn(step)) passedOn_[step] = of(steps[step].inputs[0]);
  }
}

Dataflow::Dataflow(Steps steps, size_t parameterCount, Edges results)
    : steps_(std::move(steps)),
      parameterCount_(parameterCount),
      results_(std::move(results)),
      sources_(steps_, {Kind::identity, Kind::forward, Kind::result}),
      isRead_(size()) {
  StepIds all;
  for (size_t step = 0; step < size(); ++step) {
    all.push_back(step);
    if (steps_[step].isCheck) checks_.push_back(step);
    for (const Edge& input : steps_[step].inputs) isRead_[input.step] = true;
  }
  neededFor(all);
}

StepIds Dataflow::inOrder(const StepIds& roots, const std::function<StepIds(size_t)>& stepsBefore) const {
  return dependencyOrder(size(), roots, [&](size_t step) {
    return mapped(stepsBefore(step), [&](size_t before) { return Dependency{before, steps_[before].name}; });
  });
}

StepIds Dataflow::neededFor(const StepIds& roots, const std::function<bool(size_t)>& isGiven) const {
  return inOrder(roots,
                 [&](size_t step) { return isGiven && isGiven(step) ? StepIds() : producersOf(steps_[step].inputs); });
}

StepIds Dataflow::upstreamOf(const StepIds& roots) const {
  return inOrder(roots, [&](size_t step) { return joined(producersOf(steps_[step].inputs), steps_[step].awaited); });
}

StepIds Dataflow::neededAsFunction() const { return neededFor(joined(producersOf(results_), checks_)); }

StepIds Dataflow::neededAsGraph() const {
  StepIds checks = upstreamOf(producersOf(results_));
  std::erase_if(checks, [&](size_t step) { return !steps_[step].isCheck; });
  return neededFor(joined(producersOf(results_), checks));
}

std::vector<size_t> Dataflow::nodesIn(const StepIds& steps) const {
  std::vector<size_t> nodes;
  for (const size_t step : steps) {
    if (steps_[step].kind < Kind::switchOn) nodes.push_back(steps_[step].node);
    for (const std::shared_ptr<const Dataflow>& part : steps_[step].parts) {
      nodes = joined(std::move(nodes), part->nodesIn(part->neededAsFunction()));
    }
  }
  return nodes;
}

}  // namespace dodiff::dataflow
