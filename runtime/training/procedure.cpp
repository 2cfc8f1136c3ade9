#include "runtime/training/procedure.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/support/lists.h"
#include "graph/threads/parallel.h"
#include "graph/walk.h"

namespace dodiff {

StateSlot scalarSlot(DType dtype) { return makeStoredVariable(Tensor::zeros(dtype, {})); }

void setScalar(StoredVariable& slot, double number) {
  std::byte* memory = slot.beginWrite().data();
  if (slot.type().dtype == DType::f64) {
    *reinterpret_cast<double*>(memory) = number;
  } else {
    *reinterpret_cast<float*>(memory) = static_cast<float>(number);
  }
}

double scalarIn(StoredVariable& slot) {
  const Tensor& value = slot.resident();
  return value.dataType() == DType::f64 ? value.values<double>()[0] : value.values<float>()[0];
}

Assignments::Assignments(Graph graph) : graph_(std::make_shared<Graph>(std::move(graph))) {
  for (const ValueId leaf : leaves(*graph_, kVariable)) leaves_[graph_->value(leaf).variable] = leaf;
}

SDVariable Assignments::read(const StateSlot& slot) {
  if (!leaves_.contains(slot)) leaves_[slot] = graph_->addVariable(slot);
  if (positions_.emplace(slot, changing_.size()).second) changing_.push_back(slot);
  return graph_->handle(leaves_[slot]);
}

void Assignments::assign(const StateSlot& slot, const SDVariable& value) {
  read(slot);
  newValues_[positions_[slot]] = graph_->idOf(value);
}

void Assignments::passOn(const Variables& values, Receiver receiver) {
  deliveries_.push_back({graph_->idsOf(values), std::move(receiver)});
}

Procedure::Procedure(const Assignments& assignments, const CompileOptions& options)
    : deliveries_(assignments.deliveries_) {
  const Graph& graph = assignments.graph();
  ValueIds outputs;
  for (const Assignments::Delivery& delivery : deliveries_) outputs = joined(std::move(outputs), delivery.values);
  outputs_.resize(outputs.size());
  for (const auto& [position, value] : assignments.newValues_) outputs.push_back(value);
  const std::vector<bool> isNeeded = reachedNodes(graph, outputs);
  ValueIds inputs = graph.inputs();
  std::vector<Donation> donations;
  for (size_t i = 0; i < assignments.changing_.size(); ++i) {
    Binding binding{assignments.changing_[i]};
    const ValueId leaf = assignments.leaves_.at(binding.slot);
    if (isNeeded[graph.value(leaf).producer]) {
      binding.input = inputs.size();
      inputs.push_back(leaf);
    }
    if (assignments.newValues_.contains(i)) {
      binding.output = outputs_.size();
      outputs_.emplace_back();
    }
    if (binding.input && binding.output) donations.push_back({*binding.output, *binding.input});
    if (binding.input || binding.output) bindings_.push_back(std::move(binding));
  }
  inputs_.resize(inputs.size());
  executor_ = std::make_unique<GraphExecutor>(extract(graph, inputs, outputs), options, std::move(donations));
}

/// A slot's memory moves when it is set, or written while a caller's tensor shares it.
void Procedure::refreshViews() {
  for (auto& [slot, input, output, memory] : bindings_) {
    const std::span<std::byte> writable = output ? slot->beginWrite() : std::span<std::byte>();
    const Tensor& value = slot->resident();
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
  const ScopedValue limit(threadLimit(), executor_->options().threads);
  for (size_t first = 0; const auto& [values, receiver] : deliveries_)
    receiver(std::span(outputs_).subspan(std::exchange(first, first + values.size()), values.size()));
}

}  // namespace dodiff
