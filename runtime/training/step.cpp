#include "runtime/training/step.h"

#include <algorithm>

#include <absl/cleanup/cleanup.h>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>

#include "graph/build.h"
#include "graph/limits.h"

namespace dodiff {

WholeStep::WholeStep(const Model& model, const TrainingConfig& config, const Objective& objective,
                     const CompileOptions& options) {
  Assignments assignments(objective.graph);
  const Variables results = assignments.results();
  loss_ = cellOf(Tensor::zeros(results[0].dataType(), {}));
  assignments.assign(loss_, results[0]);
  update_.emplace(model, config, objective, std::span(results).subspan(1), assignments);
  procedure_.emplace(assignments, options);
}

double WholeStep::run(std::span<const Tensor> inputs, double learningRate) {
  update_->prepare(learningRate);
  procedure_->run(inputs, nullptr);
  const double loss = numberIn(*loss_);
  update_->finish(loss);
  return loss;
}

Profile WholeStep::profile(std::span<const Tensor> inputs, double learningRate, int repeats) {
  std::vector<Tensor> saved;
  for (const Cell& cell : update_->cells()) saved.push_back(cell->value());
  const absl::Cleanup restore = [&] {
    for (size_t i = 0; i < saved.size(); ++i) update_->cells()[i]->set(saved[i]);
  };
  update_->prepare(learningRate);
  return medianProfile(repeats, [&](Profile* records) { procedure_->run(inputs, records); });
}

void SplitStep::Number::set(double value) const {
  setNumber(*f32, value);
  setNumber(*f64, value);
}

SDVariable SplitStep::Number::like(const SDVariable& other, Assignments& assignments) const {
  return assignments.read(other.dataType() == DType::f64 ? f64 : f32);
}

SplitStep::SplitStep(const Model& model, const TrainingConfig& config, const Objective& objective,
                     const CompileOptions& options) {
  buildSum(model, objective, options);
  Assignments assignments;
  Variables means;
  for (const Cell& cell : std::span(sums_).subspan(1)) {
    const SDVariable total = assignments.read(cell);
    means.push_back(total * weight_.like(total, assignments));
  }
  update_.emplace(model, config, objective, means, assignments);
  apply_.emplace(assignments, options);
}

void SplitStep::buildSum(const Model& model, const Objective& objective, const CompileOptions& options) {
  Assignments assignments(objective.graph);
  std::vector<Sizes> sizes = {{}};
  for (const ValueIds* variables : {&objective.trained, &objective.statistics}) {
    for (const ValueId variable : *variables) {
      sizes.push_back(assignments.read(model.graph->value(variable).variable).getArr().shape());
    }
  }
  for (const SDVariable& result : assignments.results()) {
    const Cell& cell = sums_.emplace_back(cellOf(Tensor::zeros(result.dataType(), sizes[sums_.size()])));
    const SDVariable earlier = where(adds_.like(result, assignments) > 0, assignments.read(cell), 0);
    assignments.assign(cell, earlier + result * weight_.like(result, assignments));
  }
  sum_.emplace(assignments, options);
}

void SplitStep::add(std::span<const Tensor> inputs, double weight) {
  adds_.set(std::exchange(isEmpty_, false) ? 0 : 1);
  weight_.set(weight);
  sum_->run(inputs, nullptr);
}

const std::vector<Cell>& SplitStep::sums() {
  if (std::exchange(isEmpty_, false)) {
    for (const Cell& cell : sums_) std::ranges::fill(cell->beginWrite(), std::byte{0});
  }
  return sums_;
}

double SplitStep::finish(double totalWeight, double learningRate) {
  // Other ranks have the same sums, and go on whatever this one is asked.
  const ScopedValue<const CancelScope*> uncancelled(cancelScope(), nullptr);
  weight_.set(1 / totalWeight);
  update_->prepare(learningRate);
  apply_->run({}, nullptr);
  const double loss = numberIn(*sums_[0]) / totalWeight;
  update_->finish(loss);
  return loss;
}

}  // namespace dodiff
