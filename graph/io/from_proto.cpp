#include <algorithm>
#include <array>
#include <set>

#include "graph/assumed_sizes.h"
#include "graph/io/migration.h"
#include "graph/io/model_proto.h"
#include "graph/io/number_lists.h"
#include "graph/io/raw_tensor.h"
#include "graph/io/spelling.h"

namespace dodiff {
namespace {

template <class T>
std::span<const T> asSpan(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

Attribute readAttribute(const proto::Attribute& message) {
  switch (message.value_case()) {
    case proto::Attribute::kBoolean:
      return message.boolean();
    case proto::Attribute::kInteger:
      return message.integer();
    case proto::Attribute::kReal:
      return message.real();
    case proto::Attribute::kText:
      return unescape(message.text());
    case proto::Attribute::kDtype:
      return parseDType(message.dtype());
    case proto::Attribute::kIntegers:
      return std::vector(message.integers().values().begin(), message.integers().values().end());
    case proto::Attribute::kReals:
      return std::vector(message.reals().values().begin(), message.reals().values().end());
    case proto::Attribute::VALUE_NOT_SET:
      break;
  }
  fail("the attribute {:?} has no value", message.name());
}

/// Each is checked as it is read, so that the list never outgrows the op's schema.
/// `attributes` holds the defaults.
Attributes readAttributes(const proto::Node& message, Attributes attributes) {
  std::set<std::string> given;
  for (const proto::Attribute& attribute : message.attributes()) {
    const std::string name = unescape(attribute.name());
    if (!given.insert(name).second) fail("the attribute {:?} is given twice", name);
    attributes = attributes.overriddenBy({{name, readAttribute(attribute)}});
  }
  return attributes;
}

ValueIds resolve(const Graph& graph, const google::protobuf::RepeatedPtrField<std::string>& names) {
  ValueIds values;
  for (const std::string& name : names) {
    const std::optional<ValueId> value = graph.names().find(unescape(name));
    if (!value) fail("no earlier node has an output named {:?}", name);
    values.push_back(*value);
  }
  return values;
}

ValueId resolveVariable(const Graph& graph, const std::string& name) {
  const std::optional<ValueId> value = graph.names().find(unescape(name));
  if (!value || !graph.value(*value).variable) fail("there is no variable named {:?}", name);
  return *value;
}

std::set<ValueId> resolveVariables(const Graph& graph, const google::protobuf::RepeatedPtrField<std::string>& names) {
  std::set<ValueId> variables;
  for (const std::string& name : names) variables.insert(resolveVariable(graph, name));
  return variables;
}

/// A counter may take only half of the range, so that incrementing it later never overflows.
int64_t checkedCount(int64_t count) {
  if (count < 0 || count > INT64_MAX / 2) fail("{} is not a count", count);
  return count;
}

History readHistory(const proto::TrainingState::History& message) {
  const auto copy = [](const auto& field) { return std::vector(field.begin(), field.end()); };
  History history{copy(message.step_losses()), copy(message.epoch_losses()), copy(message.validation_losses()),
                  copy(message.epoch_ends())};
  const auto isStep = [&](int64_t end) { return end >= 0 && end <= message.step_losses_size(); };
  const bool fits = history.epochEnds.size() == history.epochLosses.size() &&
                    history.validationLosses.size() <= history.epochLosses.size();
  if (!fits || !std::ranges::all_of(history.epochEnds, isStep)) fail("the lists of its history do not fit together");
  return history;
}

void nameResults(const proto::Node& message, const ValueIds& results, Names& names) {
  if (message.outputs_size() != std::ssize(results)) {
    fail("it needs {} names in `outputs`, but has {}", results.size(), message.outputs_size());
  }
  for (int i = 0; i < message.outputs_size(); ++i) {
    const std::string name = unescape(message.outputs(i));
    const ValueId result = results[i];
    if (names.find(name).value_or(result) < result) fail("the name {:?} is already in use", name);
    names.choose(result, name);
    if (i < message.made_up_size() && message.made_up(i)) names.markMadeUp(result);
  }
  std::vector<Alias> aliases;
  for (const proto::Alias& alias : message.aliases()) aliases.push_back({unescape(alias.name()), alias.transposed()});
  names.setAliases(results[0], std::move(aliases));
}

/// A field that does not belong would otherwise be dropped in silence.
void checkFields(const proto::Node& message, const OpDef& op) {
  const bool holdsTensor = &op == &kVariable || &op == &kConstant;
  const bool isLeaf = holdsTensor || &op == &kPlaceholder;
  const auto check = [&](std::string_view field, bool needed, bool present) {
    if (needed != present) fail("the op {:?} {} `{}`", op.name, needed ? "needs a" : "takes no", field);
  };
  check("tensor", holdsTensor, message.has_tensor());
  check("type", &op == &kPlaceholder, !message.type().empty());
  const int attributes = holdsTensor ? message.attributes_size() : 0;
  if (isLeaf && message.inputs_size() + attributes + message.regions_size() > 0) {
    fail("the op {:?} takes no inputs{} or regions", op.name, holdsTensor ? ", attributes" : "");
  }
}

class Reader {
 public:
  Reader(const OpRegistry& ops, WeightsReader* weights, FindLeftOut findLeftOut)
      : ops_(&ops), weights_(weights), findLeftOut_(std::move(findLeftOut)) {}

  std::shared_ptr<Graph> readGraph(const proto::Graph& message) {
    auto graph = std::make_shared<Graph>();
    for (const proto::Node& node : message.nodes()) {
      const auto place = [&, number = graph->nodes().size() + 1] {
        return node.outputs().empty() ? fmt::format("node {}", number) : fmt::format("node {:?}", node.outputs(0));
      };
      withContext(place, [&] { nameResults(node, addNode(node, *graph), graph->names()); });
    }
    withContext([] { return "outputs"; }, [&] { graph->setOutputs(resolve(*graph, message.outputs())); });
    return graph;
  }

  /// `Message` is a model or a trainer.
  template <class Message>
  TrainingSetup readSetup(const Message& message, const Graph& graph) {
    TrainingSetup setup;
    withContext([] { return "losses"; }, [&] { setup.losses = resolve(graph, message.losses()); });
    for (const proto::Setting& setting : message.training_settings()) {
      setup.trainingSettings.emplace_back(unescape(setting.name()), unescape(setting.value()));
    }
    if (message.has_training_state()) {
      const auto read = [&] { return readTrainingState(message.training_state(), graph); };
      setup.trainingState = std::make_shared<TrainingState>(withContext([] { return "training_state"; }, read));
    }
    return setup;
  }

  TrainingState readTrainingState(const proto::TrainingState& message, const Graph& graph) {
    TrainingState state{
        .progress = {checkedCount(message.steps()), checkedCount(message.epochs()),
                     checkedCount(message.batches_in_epoch()), checkedCount(message.examples_in_epoch())},
        .epochLossSum = message.epoch_loss_sum(),
        .history = readHistory(message.history())};
    for (const proto::NamedTensor& best : message.best_values()) {
      const ValueId variable = resolveVariable(graph, best.name());
      const Type type = Type::of(state.bestValues[variable] = readTensor(best.tensor()));
      if (type != graph.type(variable))
        fail("the best value of {:?} is {}, not {}", best.name(), type, graph.type(variable));
    }
    for (const proto::TrainingState::Updater& updater : message.updaters()) {
      UpdaterState& kept = state.updaterStates[resolveVariable(graph, updater.variable())];
      kept.kind = unescape(updater.kind());
      kept.updates = checkedCount(updater.updates());
      for (const proto::NamedTensor& named : updater.tensors()) {
        kept.tensors[unescape(named.name())] = makeStoredVariable(readTensor(named.tensor()));
      }
    }
    return state;
  }

 private:
  const OpDef& findOp(const std::string& name) const {
    for (const OpDef* leaf : {&kPlaceholder, &kVariable, &kConstant}) {
      if (leaf->name == name) return *leaf;
    }
    const OpDef* op = ops_->find(name);
    if (op == nullptr) fail("there is no op named {:?}; it is mistyped, custom, or from a later release", name);
    return *op;
  }

  ValueIds addNode(const proto::Node& message, Graph& graph) {
    const OpDef& op = findOp(unescape(message.op()));
    checkFields(message, op);
    const ScopedValue origin(graph.origin, Origin{unescape(message.origin().source()), message.origin().gradient()});
    if (&op == &kPlaceholder) return {readPlaceholder(message, graph)};
    if (&op == &kVariable) return {graph.addVariable(readWeight(message, op))};
    if (&op == &kConstant) return {graph.addConstant(readWeight(message, op)->value())};
    const ScopedValue inRegion(isInRegion_, true);
    std::vector<Region> regions;
    for (const proto::Graph& region : message.regions()) regions.push_back(readGraph(region));
    return graph.add(op, resolve(graph, message.inputs()), readAttributes(message, op.attributes), std::move(regions))
        .outputs;
  }

  ValueId readPlaceholder(const proto::Node& message, Graph& graph) {
    const Attributes attributes = readAttributes(message, {{std::string(kAssumedAxes), Sizes{}}});
    return addPlaceholder(graph, types_.read(message.type()), attributes.get<Sizes>(kAssumedAxes));
  }

  std::shared_ptr<StoredVariable> readWeight(const proto::Node& message, const OpDef& op) {
    const proto::Tensor& tensor = message.tensor();
    if (!findLeftOut_ || !tensor.has_checksum() || tensor.has_offset()) return makeStoredVariable(readTensor(tensor));
    LeftOutWeight weight{.type = readType(tensor), .checksum = tensor.checksum()};
    const bool isMadeUp = !message.made_up().empty() && message.made_up(0);
    if (!isInRegion_ && !message.outputs().empty() && (&op == &kVariable || !isMadeUp))
      weight.name = unescape(message.outputs(0));
    return findLeftOut_(weight);
  }

  Type readType(const proto::Tensor& message) {
    Type type = types_.read(message.type());
    if (!type.isConcrete()) fail("the sizes of a tensor must be numbers, unlike those of {}", type);
    return type;
  }

  Tensor readTensor(const proto::Tensor& message) {
    const Type type = readType(message);
    const std::array given = {!message.reals().empty(), !message.integers().empty(), !message.data().empty(),
                              message.has_offset()};
    const auto sources = std::ranges::count(given, true);
    if (sources > 1 || (sources == 0 && elementCount(type.sizes()) > 0)) {
      fail("a tensor needs its values in one of `reals`, `integers`, `data` and `offset`");
    }
    if (!message.reals().empty()) return fromReals(type.dtype, type.sizes(), asSpan(message.reals()));
    if (!message.integers().empty()) return fromIntegers(type.dtype, type.sizes(), asSpan(message.integers()));
    if (!message.has_offset())
      return tensorFromBytes(type.dtype, type.sizes(), std::as_bytes(std::span(message.data())));
    if (weights_ == nullptr) fail("the tensor has an offset, but the model holds no weights and names no weights_file");
    const auto checksum = message.has_checksum() ? std::optional(message.checksum()) : std::nullopt;
    return weights_->read(type.dtype, type.sizes(), message.offset(), checksum);
  }

  const OpRegistry* ops_;
  WeightsReader* weights_;
  FindLeftOut findLeftOut_;
  TypeReader types_;
  bool isInRegion_ = false;
};

}  // namespace

Model fromProto(const proto::Model& message, const OpRegistry& ops, WeightsReader* weights,
                const FindLeftOut& findLeftOut) {
  if (message.without_base() && !findLeftOut) {
    fail(
        "it is a checkpoint without its base; set up the model as for its training, and then call restoreCheckpoint, "
        "or repeat the graph-train command with --resume");
  }
  Reader reader(ops, weights, message.without_base() ? findLeftOut : nullptr);
  Model model{
      .graph = reader.readGraph(message.graph()), .seed = message.seed(), .borrowsBase = message.without_base()};
  const Graph& graph = *model.graph;
  migrate(*model.graph, message.format_version());
  model.setup(0) = reader.readSetup(message, graph);
  model.frozen = withContext([] { return "frozen"; }, [&] { return resolveVariables(graph, message.frozen()); });
  model.annotations =
      withContext([] { return "annotations"; }, [&] { return fromProto(message.annotations(), graph); });
  for (const proto::Trainer& trainer : message.trainers()) {
    const auto read = [&] {
      TrainingSetup setup = reader.readSetup(trainer, graph);
      setup.chosenVariables = resolveVariables(graph, trainer.variables());
      return setup;
    };
    model.trainers.push_back(withContext([&] { return fmt::format("trainer {}", model.setupCount()); }, read));
  }
  return model;
}

}  // namespace dodiff
