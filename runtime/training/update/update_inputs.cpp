#include "runtime/training/update/update_inputs.h"

#include <cmath>

#include <fmt/format.h>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/reduce.h>

#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "graph/threads/denormals.h"

namespace dodiff {

UpdateInputs::UpdateInputs(const Model& model, TrainingConfig config, const Objective& objective,
                           const CompileOptions& options)
    : config_(std::move(config)), options_(options), scales_(objective.trained.size()) {
  for (const ValueId variable : joined(objective.trained, objective.statistics)) {
    const DType dtype = updateType(model.graph->type(variable).dtype);
    const Sizes sizes = model.graph->type(variable).sizes();
    const bool isGradient = inputs_.size() < objective.trained.size();
    StepResult result;
    if (isGradient && !objective.gradients[inputs_.size()].dense) {
      result.sparse = std::make_shared<SparseGradient>(dtype, sizes);
    } else {
      result.dense = makeStoredVariable(Tensor::uninitialized(dtype, sizes));
    }
    const auto name = fmt::format("the {} of {:?}", isGradient ? "gradient" : "new value", model.graph->name(variable));
    inputs_.push_back(
        {result, name, scalarSlot(dtype), scalarSlot(dtype), scalarSlot(dtype), scalarSlot(dtype), scalarSlot(dtype)});
    magnitudes_.push_back({dtype});
  }
}

void UpdateInputs::assignFrom(const Objective& objective, Assignments& assignments) const {
  const Variables forward = assignments.results();
  Graph& graph = Graph::of(forward[0]);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto& [dense, sparse] = inputs_[i].result;
    if (sparse) {
      assignments.passOn(graph.handles(objective.gradients[i].sparse), [sparse](std::span<const Tensor> pairs) {
        sparse->clear();
        sparse->add(pairs);
      });
      continue;
    }
    const SDVariable value =
        i < scales_.size() ? graph.handle(objective.gradients[i].dense.value()) : forward[1 + i - scales_.size()];
    const ScopedValue origin(graph.origin, graph.originOf(graph.producer(graph.idOf(value))));
    assignments.assign(dense, value);
    addMeasures(i, value, assignments);
  }
}

void UpdateInputs::addMeasures(size_t index, const SDVariable& value, Assignments& assignments) const {
  const Input& input = inputs_[index];
  if (input.result.dense->resident().size() == 0) return;
  const SDVariable largest = max(abs(value));
  assignments.assign(input.largest, largest);
  if (isScaled(index)) assignments.assign(input.squares, relativeSquares(value, largest, config_.clipValue));
}

std::vector<StepResult> UpdateInputs::results() const { return mapped(inputs_, std::mem_fn(&Input::result)); }

void UpdateInputs::measure() {
  // The other ranks would go on.
  const ScopedValue<const CancelScope*> uncancelled(cancelScope(), nullptr);
  const FlushDenormals flushed;
  if (!measure_) {
    Assignments assignments;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (const StateSlot& dense = inputs_[i].result.dense) addMeasures(i, assignments.read(dense), assignments);
    }
    measure_.emplace(assignments, options_);
  }
  measure_->run({}, nullptr);
}

SDVariable UpdateInputs::addOperand(size_t index, const SDVariable& value, Formulas& formulas) const {
  const Input& input = inputs_[index];
  SDVariable operand = index < scales_.size() ? clippedByValue(value, config_.clipValue) : value;
  if (isScaled(index))
    operand = operand / formulas.assignments.read(input.divisor) * formulas.assignments.read(input.factor);
  formulas.operands.push_back({operand, isScaled(index) ? input.bound : input.largest});
  return operand;
}

std::optional<std::string> UpdateInputs::prepare() {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Input& input = inputs_[i];
    if (input.result.sparse) {
      magnitudes_[i] = magnitudeOf(input.result.sparse->values(), config_);
      setScalar(*input.largest, magnitudes_[i].largest);
    } else {
      magnitudes_[i].largest = scalarIn(*input.largest);
      if (isScaled(i)) magnitudes_[i].squares = scalarIn(*input.squares);
    }
    if (!std::isfinite(magnitudes_[i].largest)) return input.name;
  }
  if (!clipsByNorm(config_)) return std::nullopt;
  findClipScales(std::span(magnitudes_).first(scales_.size()), config_, scales_);
  for (size_t i = 0; i < scales_.size(); ++i) {
    setScalar(*inputs_[i].divisor, scales_[i].divisor);
    setScalar(*inputs_[i].factor, scales_[i].factor);
    setScalar(*inputs_[i].bound, scales_[i].bound);
  }
  return std::nullopt;
}

}  // namespace dodiff
