#include "runtime/training/checkpoint.h"

#include <algorithm>
#include <ranges>

#include "graph/io/files.h"
#include "graph/io/graph_file.h"
#include "graph/io/weights.h"
#include "graph/tensor/convert.h"
#include "graph/walk.h"
#include "ops/formats/common/custom_ops.h"
#include "runtime/training/objective.h"
#include "runtime/training/settings.h"

namespace dodiff {
namespace {

/// Small constants without a name, as in `x * 2`, are rather part of the program.
bool countsAsWeight(const Graph& graph, ValueId constant) {
  return isLarge(*graph.value(constant).constant) || graph.names().isChosen(constant);
}

/// The variables that some trainer may change, or has a state for.
std::set<ValueId> variablesOfTrainers(const Model& model) {
  std::set<ValueId> variables;
  for (size_t trainer = 0; trainer < model.setupCount(); ++trainer) {
    variables.merge(variablesInTraining(trainer, model));
    if (const auto& state = model.setup(trainer).trainingState) {
      for (const ValueId variable : state->updaterStates | std::views::keys) variables.insert(variable);
    }
  }
  return variables;
}

/// Packed variables are unpacked for this, one at a time. If a file's many small allocations came in between, they
/// would keep the allocator from reusing that memory.
void hashInAdvance(const BaseWeights& base, const Graph& graph) {
  forEachWeight(graph, [&](const Value& leaf) {
    if (leaf.variable && base.contains(leaf)) base.checksumOf(leaf);
  });
}

LeaveOut leavingOut(const BaseWeights& base, const Model& model) {
  hashInAdvance(base, *model.graph);
  return [&, kept = variablesOfTrainers(model)](const Graph& graph, ValueId id) -> std::optional<uint64_t> {
    const Value& leaf = graph.value(id);
    const bool isInRegion = &graph != model.graph.get();
    const bool isCandidate = isInRegion      ? leaf.constant && isLarge(*leaf.constant)
                             : leaf.variable ? !kept.contains(id)
                                             : countsAsWeight(graph, id);
    return isCandidate && base.contains(leaf) ? std::optional(base.checksumOf(leaf)) : std::nullopt;
  };
}

std::shared_ptr<StoredVariable> findByName(const LeftOutWeight& weight, const Graph& graph, const BaseWeights& base) {
  const std::optional<ValueId> id = graph.names().find(*weight.name);
  if (!id || !(graph.producer(*id).is(kVariable) || graph.producer(*id).is(kConstant)))
    fail("the checkpoint is of another base: the model has no such weight");
  const Value& leaf = graph.value(*id);
  if (leaf.type != weight.type)
    fail("the checkpoint is of another base, in which this weight is {}, not {}", weight.type, leaf.type);
  if (base.checksumOf(leaf) != weight.checksum)
    fail("the checkpoint is of another base, in which this weight has other values");
  return leaf.variable ? leaf.variable : makeStoredVariable(*leaf.constant);
}

std::shared_ptr<StoredVariable> findByContents(const LeftOutWeight& weight, const Graph& graph,
                                               const BaseWeights& base) {
  std::shared_ptr<StoredVariable> found;
  forEachWeight(graph, [&](const Value& leaf) {
    if (!found && !leaf.variable && leaf.type == weight.type && base.checksumOf(leaf) == weight.checksum)
      found = makeStoredVariable(*leaf.constant);
  });
  if (!found) fail("the checkpoint is of another base: the model has no {} constant with these values", weight.type);
  return found;
}

template <class T>
void renumber(std::map<ValueId, T>& entries, const std::map<ValueId, ValueId>& numbers) {
  for (auto& [id, entry] : std::exchange(entries, {})) entries[numbers.at(id)] = std::move(entry);
}

}  // namespace

void saveCheckpoint(const Model& model, const BaseWeights& base, const std::filesystem::path& path,
                    const CheckpointContents& contents) {
  Model checkpoint = model;
  if (!checkpoint.trainingState) checkpoint.trainingState = std::make_shared<TrainingState>();
  saveModel(checkpoint, path, contents.withoutBase ? leavingOut(base, model) : nullptr);
}

Checkpoint::Checkpoint(const std::filesystem::path& path, Model& model, BaseWeights& base,
                       const std::optional<Call>& call)
    : model_(model), base_(base) {
  bool isHashed = false;
  saved_ = loadModel(path, registeredOps(), {}, [&](const LeftOutWeight& weight) {
    if (!std::exchange(isHashed, true)) hashInAdvance(base, *model.graph);
    return weight.name ? findByName(weight, *model.graph, base) : findByContents(weight, *model.graph, base);
  });
  withPath(path, [&] {
    if (!saved_.trainingState) fail("it is a model, but not a checkpoint");
    if (call) checkIsOf(*call);
    matchVariables();
    if (saved_.borrowsBase) matchConstants();
    for (size_t trainer = 0; trainer < saved_.setupCount(); ++trainer) setups_.push_back(matchSetup(trainer));
  });
}

void Checkpoint::checkIsOf(const Call& call) const {
  if (!saved_.hasTrainer(call.trainer)) fail("it was saved without this trainer; give each call a file of its own");
  const TrainingSetup& own = model_.setup(call.trainer);
  const TrainingSetup& saved = saved_.setup(call.trainer);
  const std::string kind = kindsOf(storedConfig(own.trainingSettings));
  const std::string savedKind = kindsOf(storedConfig(saved.trainingSettings));
  if (kind != savedKind) fail("it holds the state of the updater {}, not {}", savedKind, kind);
  const auto& state = saved.trainingState;
  const int64_t now = own.trainingState->progress.steps;
  const int64_t first = state ? state->progress.steps - std::ssize(state->history.stepLosses) : 0;
  if (first < call.earliestStart || first > now) {
    fail(
        "it is of a call of fit that began after step {}, but this one begins after step {}; give each call a file of "
        "its own",
        first, now);
  }
}

void Checkpoint::matchVariables() {
  const Graph& graph = *model_.graph;
  const Graph& saved = *saved_.graph;
  for (const ValueId variable : leaves(graph, kVariable)) {
    const std::optional<ValueId> other = saved.names().find(graph.name(variable));
    if (!other || !saved.value(*other).variable || saved.type(*other) != graph.type(variable)) {
      fail("it is of another model: it has no variable {:?} of type {}", graph.name(variable), graph.type(variable));
    }
    variables_[*other] = variable;
  }
  for (const ValueId variable : leaves(saved, kVariable)) {
    if (!variables_.contains(variable))
      fail("it is of another model, which also has the variable {:?}", saved.name(variable));
  }
}

void Checkpoint::matchConstants() {
  const Graph& graph = *model_.graph;
  const Graph& saved = *saved_.graph;
  for (const ValueId constant : leaves(saved, kConstant)) {
    const std::optional<ValueId> own = graph.names().find(saved.name(constant));
    if (!own || !graph.producer(*own).is(kConstant) || !countsAsWeight(saved, constant)) continue;
    const Tensor& value = *saved.value(constant).constant;
    const Tensor& present = *graph.value(*own).constant;
    if (value.bytes().data() == present.bytes().data() || identical(value, present)) continue;
    if (saved.type(constant) != graph.type(*own))
      fail("it is of another model, in which {:?} is {}", saved.name(constant), saved.type(constant));
    constants_[*own] = {.type = graph.type(*own), .constant = value};
  }
}

TrainingSetup Checkpoint::matchSetup(size_t trainer) const {
  if (!saved_.hasTrainer(trainer)) return {};
  const Graph& saved = *saved_.graph;
  TrainingSetup setup = saved_.setup(trainer);
  if (setup.trainingState) {
    renumber(setup.trainingState->bestValues, variables_);
    renumber(setup.trainingState->updaterStates, variables_);
    for (UpdaterState& kept : setup.trainingState->updaterStates | std::views::values) {
      if (kept.kind.empty()) kept.kind = kindOf(storedConfig(setup.trainingSettings).updater);
    }
  }
  if (trainer == 0) return setup;

  for (const ValueId variable : std::exchange(*setup.chosenVariables, {}))
    setup.chosenVariables->insert(variables_.at(variable));
  const std::string& lossName = saved.name(setup.losses[0]);
  if (trainer >= model_.setupCount()) {
    for (ValueId& loss : setup.losses) {
      const std::optional<ValueId> own = model_.graph->names().find(saved.name(loss));
      if (!own) fail("it has a trainer for the loss {:?}, which the model lacks", saved.name(loss));
      loss = *own;
    }
  } else if (model_.hasTrainer(trainer)) {
    const TrainingSetup& own = model_.setup(trainer);
    const bool isNamed = saved.names().isChosen(setup.losses[0]);
    if (own.chosenVariables != setup.chosenVariables || (isNamed && model_.graph->name(own.losses[0]) != lossName)) {
      fail(
          "its trainer {}, for the loss {:?}, has another loss or other variables than the model's; add the same "
          "trainers in the same order",
          trainer, lossName);
    }
  }
  return setup;
}

void Checkpoint::restore() {
  for (const auto& [from, to] : variables_) {
    const Value& own = model_.graph->value(to);
    const std::shared_ptr<StoredVariable>& saved = saved_.graph->value(from).variable;
    // One that is the same already is not written, so it stays packed, and part of the base.
    if (saved == own.variable || (base_.contains(own) && identical(saved->value(), own.variable->value()))) continue;
    own.variable->set(saved->value());
  }
  model_.seed = saved_.seed;
  setups_.resize(std::max(setups_.size(), model_.setupCount()));
  for (size_t trainer = 0; trainer < setups_.size(); ++trainer) {
    std::shared_ptr<TrainingState>& saved = setups_[trainer].trainingState;
    if (trainer == model_.setupCount()) {
      model_.trainers.push_back(std::move(setups_[trainer]));
    } else if (std::shared_ptr<TrainingState>& own = model_.setup(trainer).trainingState; own) {
      *own = saved ? std::move(*saved) : TrainingState{};
    } else if (model_.hasTrainer(trainer)) {
      own = std::move(saved);
    }
  }
}

}  // namespace dodiff
