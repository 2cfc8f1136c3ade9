#include "runtime/training/procedure.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/support/lists.h"
#include "graph/walk.h"

namespace dodiff {

Cell numberCell(DType dtype) { return cellOf(Tensor::zeros(dtype, {})); }

void setNumber(StoredVariable& cell, double number) {
  std::byte* memory = cell.beginWrite().data();
  if (cell.value().dataType() == DType::f64) {
    *reinterpret_cast<double*>(memory) = number;
  } else {
    *reinterpret_cast<float*>(memory) = static_cast<float>(number);
  }
}

double numberIn(const StoredVariable& cell) {
  const Tensor& value = cell.value();
  return value.dataType() == DType::f64 ? value.values<double>()[0] : value.values<float>()[0];
}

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
  const Graph& graph = assignments.graph();
  const ValueIds outputs = mapped(assignments.newValues_, [](const auto& entry) { return entry.second; });
  const std::vector<bool> isNeeded = reachedNodes(graph, outputs);
  ValueIds inputs = graph.inputs();
  std::vector<Donation> donations;
  for (size_t i = 0; i < assignments.changing_.size(); ++i) {
    Operand operand{assignments.changing_[i]};
    const ValueId leaf = assignments.leaves_.at(operand.cell);
    if (isNeeded[graph.value(leaf).producer]) {
      operand.input = inputs.size();
      inputs.push_back(leaf);
    }
    if (assignments.newValues_.contains(i)) {
      operand.output = outputs_.size();
      outputs_.emplace_back();
    }
    if (operand.input && operand.output) donations.push_back({*operand.output, *operand.input});
    if (operand.input || operand.output) operands_.push_back(std::move(operand));
  }
  inputs_.resize(inputs.size());
  executor_ = std::make_unique<GraphExecutor>(extract(graph, inputs, outputs), options, std::move(donations));
}

/// A cell's memory moves when it is set, or written while a caller's tensor shares it.
void Procedure::refreshViews() {
  for (auto& [cell, input, output, memory] : operands_) {
    const std::span<std::byte> writable = output ? cell->beginWrite() : std::span<std::byte>();
    const Tensor& value = cell->value();
    if (std::exchange(memory, value.bytes().data()) == value.bytes().data() && value.size() > 0) continue;
    if (input) inputs_[*input] = Tensor::borrowBytes(value.dataType(), value.shape(), value.bytes());
    if (output) outputs_[*output] = Tensor::borrowMutableBytes(value.dataType(), value.shape(), writable);
  }
}

void Procedure::run(std::span<const Tensor> feeds, Profile* profile) {
  static const Tensor kNothing;
  refreshViews();
  std::ranges::copy(feeds, inputs_.begin());
  executor_->run(inputs_, outputs_, profile);
  std::fill_n(inputs_.begin(), feeds.size(), kNothing);
}

}  // namespace dodiff
