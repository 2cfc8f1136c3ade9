#include "runtime/training/checkpoint.h"

#include "graph/io/files.h"
#include "graph/io/graph_file.h"
#include "graph/walk.h"
#include "ops/formats/common/custom_ops.h"
#include "runtime/training/settings.h"

namespace dodiff {
namespace {

void checkSameCall(const Model& model, const Model& saved, int64_t earliestStart) {
  if (!saved.trainingState) fail("it is a model, but not a checkpoint");
  const TrainingConfig config = storedConfig(model.trainingSettings);
  const TrainingConfig savedConfig = storedConfig(saved.trainingSettings);
  if (config.updater.index() != savedConfig.updater.index()) {
    fail("it holds the state of the updater {}, not {}", toSettings(savedConfig)[0].second,
         toSettings(config)[0].second);
  }
  const int64_t now = model.trainingState->progress.steps;
  const int64_t last = saved.trainingState->progress.steps;
  const int64_t first = last - std::ssize(saved.trainingState->history.stepLosses);
  if (first < earliestStart || first > now) {
    fail(
        "it is of a call of fit that began after step {}, but this one begins after step {}; give each call a file of "
        "its own",
        first, now);
  }
}

/// For each variable of `saved`, that of `graph` with the same name and type.
std::map<ValueId, ValueId> matchVariables(const Graph& saved, const Graph& graph) {
  std::map<ValueId, ValueId> pairs;
  for (const ValueId variable : leaves(graph, kVariable)) {
    const std::optional<ValueId> other = saved.names().find(graph.name(variable));
    if (!other || !saved.value(*other).variable || saved.type(*other) != graph.type(variable)) {
      fail("it is of another model: it has no variable {:?} of type {}", graph.name(variable), graph.type(variable));
    }
    pairs[*other] = variable;
  }
  for (const ValueId variable : leaves(saved, kVariable)) {
    if (!pairs.contains(variable))
      fail("it is of another model, which also has the variable {:?}", saved.name(variable));
  }
  return pairs;
}

template <class T>
void renumber(std::map<ValueId, T>& entries, const std::map<ValueId, ValueId>& numbers) {
  for (auto& [id, entry] : std::exchange(entries, {})) entries[numbers.at(id)] = std::move(entry);
}

}  // namespace

void resume(Model& model, const std::filesystem::path& checkpoint, int64_t earliestStart) {
  const Model saved = loadModel(checkpoint, registeredOps());
  const std::map<ValueId, ValueId> pairs = withPath(checkpoint, [&] {
    checkSameCall(model, saved, earliestStart);
    return matchVariables(*saved.graph, *model.graph);
  });
  for (const auto& [from, to] : pairs) model.graph->value(to).variable->set(saved.graph->value(from).variable->value());
  model.seed = saved.seed;
  TrainingState& state = *model.trainingState = std::move(*saved.trainingState);
  renumber(state.bestValues, pairs);
  renumber(state.updaterStates, pairs);
}

}  // namespace dodiff
