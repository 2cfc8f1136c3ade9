#include <algorithm>
#include <variant>

#include "graph/io/ddg_header.h"
#include "graph/io/model_proto.h"
#include "graph/io/spelling.h"

namespace dodiff {
namespace {

void set(proto::Attribute& message, bool value) { message.set_boolean(value); }
void set(proto::Attribute& message, int64_t value) { message.set_integer(value); }
void set(proto::Attribute& message, double value) { message.set_real(value); }
void set(proto::Attribute& message, const std::string& value) { message.set_text(escape(value)); }
void set(proto::Attribute& message, DType value) { message.set_dtype(toString(value)); }
void set(proto::Attribute& message, const std::vector<int64_t>& values) {
  message.mutable_integers()->mutable_values()->Assign(values.begin(), values.end());
}
void set(proto::Attribute& message, const std::vector<double>& values) {
  message.mutable_reals()->mutable_values()->Assign(values.begin(), values.end());
}

void writeNames(const Graph& graph, const ValueIds& values, google::protobuf::RepeatedPtrField<std::string>& names) {
  for (const ValueId value : values) names.Add(escape(graph.name(value)));
}

void writeHistory(const History& history, proto::TrainingState::History& message) {
  message.mutable_step_losses()->Assign(history.stepLosses.begin(), history.stepLosses.end());
  message.mutable_epoch_losses()->Assign(history.epochLosses.begin(), history.epochLosses.end());
  message.mutable_validation_losses()->Assign(history.validationLosses.begin(), history.validationLosses.end());
  message.mutable_epoch_ends()->Assign(history.epochEnds.begin(), history.epochEnds.end());
}

class Writer {
 public:
  explicit Writer(const LeaveOut& leaveOut) : leaveOut_(leaveOut) {}

  void writeGraph(const Graph& graph, proto::Graph& message) {
    for (const Node& node : graph.nodes()) {
      proto::Node& nodeMessage = *message.add_nodes();
      writeNode(graph, node, nodeMessage);
      for (const Region& region : node.regions) writeGraph(*region, *nodeMessage.add_regions());
    }
    writeNames(graph, graph.outputs(), *message.mutable_outputs());
  }

  /// `Message` is a model or a trainer.
  template <class Message>
  void writeSetup(const Graph& graph, const TrainingSetup& setup, Message& message) {
    writeNames(graph, setup.losses, *message.mutable_losses());
    for (const auto& [name, value] : setup.trainingSettings) {
      proto::Setting& setting = *message.add_training_settings();
      setting.set_name(escape(name));
      setting.set_value(escape(value));
    }
    if (setup.trainingState) writeTrainingState(graph, *setup.trainingState, *message.mutable_training_state());
  }

  void writeTrainingState(const Graph& graph, const TrainingState& state, proto::TrainingState& message) {
    message.set_steps(state.progress.steps);
    message.set_epochs(state.progress.epochs);
    message.set_batches_in_epoch(state.progress.batchesInEpoch);
    message.set_examples_in_epoch(state.progress.examplesInEpoch);
    message.set_epoch_loss_sum(state.epochLossSum);
    writeHistory(state.history, *message.mutable_history());
    for (const auto& [variable, value] : state.bestValues)
      writeNamed(graph.name(variable), value, *message.add_best_values());
    for (const auto& [variable, kept] : state.updaterStates) {
      proto::TrainingState::Updater& updater = *message.add_updaters();
      updater.set_variable(escape(graph.name(variable)));
      updater.set_kind(escape(kept.kind));
      updater.set_updates(kept.updates);
      for (const auto& [name, tensor] : kept.tensors) writeNamed(name, tensor->value(), *updater.add_tensors());
    }
  }

  /// Call this after all else is written.
  std::vector<TensorSlot> takeSlots() { return std::move(slots_); }

 private:
  void writeNode(const Graph& graph, const Node& node, proto::Node& message) {
    message.set_op(escape(node.op->name));
    writeNames(graph, node.inputs, *message.mutable_inputs());
    writeNames(graph, node.outputs, *message.mutable_outputs());
    const auto isMadeUp = [&](ValueId value) { return !graph.names().isChosen(value); };
    if (std::ranges::any_of(node.outputs, isMadeUp)) {
      for (const ValueId output : node.outputs) message.add_made_up(isMadeUp(output));
    }
    for (const auto& [name, value] : node.attributes) {
      proto::Attribute& attribute = *message.add_attributes();
      attribute.set_name(escape(name));
      std::visit([&](const auto& content) { set(attribute, content); }, value);
    }
    if (!node.origin.source.empty()) message.mutable_origin()->set_source(escape(node.origin.source));
    if (node.origin.gradient) message.mutable_origin()->set_gradient(true);
    for (const auto& [name, isTransposed] : graph.names().aliasesOf(node.outputs[0])) {
      proto::Alias& alias = *message.add_aliases();
      alias.set_name(escape(name));
      alias.set_transposed(isTransposed);
    }
    if (node.isLeaf()) writeLeaf(graph, node.outputs[0], message);
  }

  void writeLeaf(const Graph& graph, ValueId id, proto::Node& message) {
    const Value& leaf = graph.value(id);
    if (!leaf.constant && !leaf.variable) {
      message.set_type(types_.write(leaf.type));
    } else if (const std::optional<uint64_t> checksum = leaveOut_ ? leaveOut_(graph, id) : std::nullopt) {
      message.mutable_tensor()->set_type(types_.write(leaf.type));
      message.mutable_tensor()->set_checksum(*checksum);
    } else {
      addSlot(leaf.constant ? *leaf.constant : leaf.variable->value(), *message.mutable_tensor());
    }
  }

  void writeNamed(const std::string& name, const Tensor& tensor, proto::NamedTensor& message) {
    message.set_name(escape(name));
    addSlot(tensor, *message.mutable_tensor());
  }

  void addSlot(const Tensor& tensor, proto::Tensor& message) {
    message.set_type(types_.write(Type::of(tensor)));
    slots_.push_back({tensor, &message});
  }

  const LeaveOut& leaveOut_;
  TypeWriter types_;
  std::vector<TensorSlot> slots_;
};

}  // namespace

std::vector<TensorSlot> toProto(const Model& model, proto::Model& message, const LeaveOut& leaveOut) {
  const Graph& graph = *model.graph;
  message.set_format_version(kFormatVersion);
  message.set_seed(model.seed);
  message.set_without_base(leaveOut != nullptr);
  writeNames(graph, {model.frozen.begin(), model.frozen.end()}, *message.mutable_frozen());
  if (proto::Annotations annotations = toProto(model.annotations, graph); annotations.ByteSizeLong() > 0)
    *message.mutable_annotations() = std::move(annotations);
  Writer writer(leaveOut);
  writer.writeGraph(graph, *message.mutable_graph());
  writer.writeSetup(graph, model, message);
  for (const TrainingSetup& trainer : model.trainers) {
    proto::Trainer& trainerMessage = *message.add_trainers();
    writer.writeSetup(graph, trainer, trainerMessage);
    if (const auto& chosen = trainer.chosenVariables)
      writeNames(graph, {chosen->begin(), chosen->end()}, *trainerMessage.mutable_variables());
  }
  return writer.takeSlots();
}

}  // namespace dodiff
