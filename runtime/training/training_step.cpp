#include "runtime/training/training_step.h"

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "graph/copy.h"
#include "graph/fail.h"
#include "graph/walk.h"
#include "passes/differentiate.h"

// The program's inputs are the batch, the parameters, the updater's state, and the rate as f32 and as f64.
// Its outputs are the new parameters, the new state, and the loss.

namespace dodiff {
namespace {

/// Updates are too small for halves to hold.
DType updateType(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }

ValueIds lossesOf(const Model& model) {
  const ValueIds losses = model.losses.empty() ? defaultOutputs(*model.graph) : model.losses;
  if (model.losses.empty() && losses.size() != 1) {
    fail("cannot tell the loss among the graph's {} outputs; name it with setLossVariables", losses.size());
  }
  return losses;
}

SDVariable totalOf(const Variables& losses) {
  SDVariable total;
  for (const SDVariable& loss : losses) {
    if (!isFloat(loss.dataType()))
      fail("the loss {:?} is {}, but it must be floating-point", loss.name(), loss.dataType());
    const SDVariable part = sum(castTo(loss, total ? total.dataType() : updateType(loss.dataType())));
    total = total ? total + part : part;
  }
  return total;
}

}  // namespace

TrainingStep::TrainingStep(const Model& model, const Updater& updater, const CompileOptions& options)
    : rule_(ruleOf(updater)) {
  const Graph& graph = *model.graph;
  const ValueIds losses = lossesOf(model);
  ValueIds data;
  for (const ValueId leaf :
       reachedInputs(graph, losses, [&](ValueId value) { return graph.producer(value).isLeaf(); })) {
    const Value& value = graph.value(leaf);
    if (graph.producer(leaf).is(kPlaceholder)) data.push_back(leaf);
    if (value.variable && isFloat(value.type.dtype)) parameters_.push_back({leaf, value.variable});
  }
  if (parameters_.empty())
    fail("there is nothing to train: the loss {:?} depends on no variable", graph.name(losses[0]));
  feeds_ = std::make_unique<Feeds>(extract(graph, data, {}), placeholderNames(graph));
  Graph step = build(graph, data, losses);
  std::vector<Donation> donations;
  for (size_t i = 0; i + 1 < step.outputs().size(); ++i) donations.push_back({i, data.size() + i});
  program_ = std::make_unique<Program>(std::move(step), options, donations);
}

Graph TrainingStep::build(const Graph& graph, const ValueIds& data, const ValueIds& losses) {
  ValueIds inputs = data;
  for (const Parameter& parameter : parameters_) inputs.push_back(parameter.id);
  Graph step = extract(graph, inputs, losses);
  const ValueIds weights(step.inputs().begin() + std::ssize(data), step.inputs().end());
  const SDVariable loss = totalOf(step.handles(step.outputs()));
  const Variables gradients = step.handles(differentiate(step, step.idOf(loss), weights));

  const auto placeholder = [&](Type type) { return step.handle(step.addPlaceholder(std::move(type))); };
  std::vector<Variables> states(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    const Type& type = step.type(weights[i]);
    while (states[i].size() < rule_.stateCount) states[i].push_back(placeholder({updateType(type.dtype), type.shape}));
  }
  const SDVariable rate32 = placeholder({DType::f32, Shape{}});
  const SDVariable rate64 = placeholder({DType::f64, Shape{}});

  Variables outputs;
  for (size_t i = 0; i < weights.size(); ++i) {
    const ScopedValue origin(step.origin, Origin{step.name(weights[i])});
    const SDVariable weight = step.handle(weights[i]);
    const DType wide = updateType(weight.dataType());
    const SDVariable change = rule_.change(castTo(gradients[i], wide), wide == DType::f64 ? rate64 : rate32, states[i]);
    outputs.push_back(castTo(castTo(weight, wide) - change, weight.dataType()));
  }
  for (const Variables& state : states) outputs.insert(outputs.end(), state.begin(), state.end());
  outputs.push_back(loss);
  step.setOutputs(step.idsOf(outputs));
  return step;
}

/// Writable views of the parameters and then of their state.
std::vector<Tensor> TrainingStep::updatedTensors(TrainingState& state) const {
  std::vector<Tensor> views;
  const auto addView = [&](std::span<std::byte> bytes, const Tensor& like) {
    views.push_back(Tensor::borrowMutableBytes(like.dataType(), like.shape(), bytes));
  };
  for (const Parameter& parameter : parameters_) addView(parameter.variable->beginWrite(), parameter.variable->value());
  for (const Parameter& parameter : parameters_) {
    const Tensor& value = parameter.variable->value();
    std::vector<Tensor>& tensors = state.updaterState[parameter.id];
    while (tensors.size() < rule_.stateCount)
      tensors.push_back(Tensor::zeros(updateType(value.dataType()), value.shape()));
    for (Tensor& tensor : tensors) addView(tensor.mutableBytes(), tensor);
  }
  return views;
}

double TrainingStep::run(std::span<const Tensor> batch, TrainingState& state) {
  feeds_->check(batch);
  std::vector<Tensor> outputs = updatedTensors(state);
  std::vector<Tensor> inputs(batch.begin(), batch.end());
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  const double rate = rule_.rate(state.steps + 1);
  inputs.insert(inputs.end(), {Tensor::scalar(static_cast<float>(rate)), Tensor::scalar(rate)});
  outputs.emplace_back();
  program_->run(inputs, outputs);
  ++state.steps;
  return outputs.back().item<double>();
}

}  // namespace dodiff
