#include "runtime/training/procedure.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/walk.h"

namespace dodiff {

Assignments::Assignments(Graph graph) : graph_(std::make_shared<Graph>(std::move(graph))) {
  for (const ValueId leaf : leaves(*graph_, kVariable)) leaves_[graph_->value(leaf).variable] = leaf;
}

SDVariable Assignments::read(const Cell& cell) {
  if (!leaves_.contains(cell)) leaves_[cell] = graph_->addVariable(cell);
  if (positions_.emplace(cell, changing_.size()).second) changing_.push_back(cell);
  return graph_->handle(leaves_[cell]);
}

void Assignments::assign(const Cell& cell, const SDVariable& value) {
  read(cell);
  newValues_[positions_[cell]] = graph_->idOf(value);
}

Procedure::Procedure(const Assignments& assignments, const CompileOptions& options) {
  ValueIds inputs = assignments.graph().inputs();
  ValueIds outputs;
  std::vector<Donation> donations;
  for (const Cell& cell : assignments.changing_) {
    const auto assigned = assignments.newValues_.find(operands_.size());
    operands_.push_back({cell});
    if (assigned != assignments.newValues_.end()) {
      operands_.back().output = outputs.size();
      donations.push_back({outputs.size(), inputs.size()});
      outputs.push_back(assigned->second);
    }
    inputs.push_back(assignments.leaves_.at(cell));
  }
  inputs_.resize(inputs.size());
  outputs_.resize(outputs.size());
  program_ = std::make_unique<Program>(extract(assignments.graph(), inputs, outputs), options, std::move(donations));
}

/// A cell's memory moves when it is set, or written while a caller's tensor shares it.
void Procedure::refreshViews() {
  auto view = inputs_.end() - std::ssize(operands_);
  for (const auto& [cell, output] : operands_) {
    const std::span<std::byte> writable = output ? cell->beginWrite() : std::span<std::byte>();
    const Tensor& value = cell->value();
    if (view->bytes().data() != value.bytes().data() || value.size() == 0) {
      *view = Tensor::borrowBytes(value.dataType(), value.shape(), value.bytes());
      if (output) outputs_[*output] = Tensor::borrowMutableBytes(value.dataType(), value.shape(), writable);
    }
    ++view;
  }
}

void Procedure::run(std::span<const Tensor> feeds, Profile* profile) {
  static const Tensor kNothing;
  refreshViews();
  std::ranges::copy(feeds, inputs_.begin());
  program_->run(inputs_, outputs_, profile);
  std::fill_n(inputs_.begin(), feeds.size(), kNothing);
}

}  // namespace dodiff
