#include "runtime/minimize/problem.h"

#include <dodiff/slicing.h>

#include "graph/copy.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "graph/walk.h"
#include "ops/support/family.h"
#include "passes/solvers/stopping.h"
#include "passes/specialize/bind_context.h"
#include "passes/specialize/extract_and_fold.h"

namespace dodiff::minimizers {
namespace {

int64_t elementsIn(const Type& type) { return checkedElementCount(type.sizes()); }

void checkVariables(const Graph& model, ValueId objective, const ValueIds& variables, const ValueIds& fed) {
  if (variables.empty()) fail("no variables were chosen");
  for (const ValueId id : variables) {
    const std::string& name = model.name(id);
    const DType dtype = model.type(id).dtype;
    if (!model.value(id).variable) fail("{:?} is not a variable; declare it with `var`, or convert it", name);
    if (!isFloat(dtype) || isHalf(dtype)) fail("{:?} must be f32 or f64, but is {}", name, model.type(id));
    if (std::ranges::count(variables, id) > 1) fail("{:?} was chosen twice", name);
    if (std::ranges::count(fed, id) > 0) fail("{:?} is fed too; it starts from its own value, so set that", name);
  }
  const ValueIds given = joined(variables, fed);
  const ValueIds reached =
      reachedInputs(model, {&objective, 1}, [&](ValueId id) { return std::ranges::count(given, id) > 0; });
  if (std::ranges::find_first_of(reached, variables) == reached.end()) {
    fail("{:?} depends on none of the chosen variables", model.name(objective));
  }
}

/// The parts of the point, in these types.
Variables unpack(const SDVariable& point, const std::vector<Type>& types) {
  Variables parts = types.size() == 1 ? Variables{point} : splitV(point, mapped(types, elementsIn));
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = castTo(reshape(parts[i], types[i].sizes()), types[i].dtype);
  return parts;
}

}  // namespace

CompiledProblem::CompiledProblem(const Graph& model, ValueId objective, const ValueIds& variables, const ValueIds& fed,
                                 Formulas formulas, const CompileOptions& options) {
  checkVariables(model, objective, variables, fed);
  const Graph part = extractAndFold(model, joined(ValueIds{objective}, variables), joined(fed, variables));
  const ValueIds chosen = partOf(part.outputs(), 1);

  Graph graph;
  GraphCopier copier(part, graph);
  for (const ValueId input : part.inputs()) {
    if (std::ranges::count(chosen, input) == 0) copier.bindPlaceholder(input, part.type(input));
  }
  std::set<std::string> ignored = placeholderNames(model);
  for (const ValueId id : fed) ignored.insert(model.name(id));
  feeds_.emplace(graph, std::move(ignored));

  const std::vector<Type> types = mapped(variables, [&](ValueId id) { return model.type(id); });
  int64_t length = 0;
  for (const Type& type : types) length += elementsIn(type);
  const SDVariable point = graph.handle(graph.addPlaceholder({DType::f64, Shape{length}}));
  copier.bind(chosen, graph.idsOf(unpack(point, types)));
  const SDVariable value = graph.handle(copier.copyUpTo(partOf(part.outputs(), 0, 1))[0]);
  checkSolvable(fmt::format("{:?}", model.name(objective)), value);

  variables_ = mapped(variables, [&](ValueId id) { return model.value(id).variable; });
  epsilon_ = epsilonOf(value.dataType());
  for (const Type& type : types) epsilon_ = std::max(epsilon_, epsilonOf(type.dtype));

  for (const Variables& outputs : formulas(value, point)) {
    Graph extracted = extract(graph, graph.inputs(), graph.idsOf(outputs));
    bindMode(extracted, Mode::inference);
    isRandom_ = bindRandomKey(extracted) || isRandom_;
    graphs_.push_back(std::make_unique<GraphExecutor>(std::move(extracted), options));
  }
}

Problem::Problem(const CompiledProblem& compiled, const TensorMap& feeds, uint64_t randomKey)
    : compiled_(compiled), feeds_(compiled.feeds_->inOrder(feeds)), randomKey_(randomKey) {
  compiled.feeds_->check(feeds_);
}

Vector Problem::start() const {
  Vector point;
  for (const auto& variable : compiled_.variables_)
    point = joined(std::move(point), toVector<double>(variable->value()));
  return point;
}

std::vector<Vector> Problem::run(size_t graph, const std::vector<const Vector*>& arguments) const {
  checkCancelled();
  const GraphExecutor& executor = *compiled_.graphs_[graph];
  std::vector<Tensor> inputs = feeds_;
  for (const Vector* argument : arguments)
    inputs.push_back(Tensor::borrow({std::ssize(*argument)}, std::span(*argument)));
  if (executor.graph().inputs().size() > inputs.size()) inputs.push_back(Tensor::scalar(randomKey_));
  std::vector<Tensor> outputs(executor.graph().outputs().size());
  executor.run(inputs, outputs);
  return mapped(outputs, toVector<double>);
}

void Problem::record(const Vector& point, double value) {
  const bool isFirst = evaluations_++ == 0;
  if (isFirst || (std::isfinite(value) && value < bestValue_)) prefer(point, value);
}

void Problem::prefer(const Vector& point, double value) {
  best_ = point;
  bestValue_ = value;
}

Minimum Problem::result(const Verdict& verdict, int64_t iterations) const {
  return {verdict.status, verdict.reason, bestValue_, iterations, evaluations_};
}

void Problem::store() const {
  if (!best_) return;
  std::span<const double> rest = *best_;
  for (const auto& variable : compiled_.variables_) {
    const Type& type = variable->type();
    const auto count = static_cast<size_t>(elementsIn(type));
    variable->set(Tensor::from<double>(type.sizes(), rest.first(count)).castTo(type.dtype));
    rest = rest.subspan(count);
  }
}

void checkOptions(int64_t maxIterations, std::string_view name, std::optional<double> tolerance) {
  if (maxIterations < 0) fail("maxIterations must not be negative, but is {}", maxIterations);
  if (tolerance && (!std::isfinite(*tolerance) || *tolerance < 0)) {
    fail("{} must be finite and not negative, but is {}", name, *tolerance);
  }
}

}  // namespace dodiff::minimizers
