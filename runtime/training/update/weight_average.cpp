#include "runtime/training/update/weight_average.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>

#include "graph/support/fail.h"
#include "runtime/training/gradients.h"
#include "runtime/training/update/descent.h"

namespace dodiff {
namespace {

// Checkpoints hold the tensors under these names.
constexpr const char* kAverage = "average";
constexpr const char* kAverageTotal = "averageTotal";

/// The variables that have an average, with it. Throws if one does not fit, as in a damaged checkpoint.
std::map<ValueId, StateSlot> averagesIn(const std::map<ValueId, UpdaterState>& states, const Graph& graph) {
  std::map<ValueId, StateSlot> averages;
  for (const auto& [variable, state] : states) {
    if (!state.tensors.contains(kAverage)) continue;
    const Type& actual = (averages[variable] = state.tensors.at(kAverage))->type();
    const Type needed{updateType(graph.type(variable).dtype), graph.type(variable).shape};
    if (actual != needed) fail("the average of {:?} is {}, but must be {}", graph.name(variable), actual, needed);
  }
  return averages;
}

}  // namespace

WeightAverage::WeightAverage(const Graph& graph, TrainingState& state, ValueIds changing, const CompileOptions& options)
    : graph_(graph), states_(state.updaterStates), changing_(std::move(changing)), options_(options) {
  catchUp();
}

void WeightAverage::catchUp() {
  isComplete_ = false;
  for (const auto& [variable, average] : averagesIn(states_, graph_)) {
    const auto& tensors = states_[variable].tensors;
    const StateSlot kept = tensors.contains(kAverageTotal) ? tensors.at(kAverageTotal) : nullptr;
    const double total = kept && kept->type() == total_->type() ? scalarIn(*kept) : 0;
    if (total <= 0 || !std::isfinite(total))
      fail("the average of {:?} has no valid total weight", graph_.name(variable));
    setScalar(*total_, total);
  }
}

void WeightAverage::prepare() {
  if (scalarIn(*total_) > 0) addMissing();
}

void WeightAverage::addMissing() {
  if (isComplete_) return;
  for (const ValueId variable : changing_) {
    if (states_[variable].tensors.contains(kAverage)) continue;
    const Tensor value = graph_.value(variable).variable->value();
    states_[variable].tensors[kAverage] = makeStoredVariable(value.castTo(updateType(value.dataType())).clone());
  }
  if (const auto earlier = std::exchange(averages_, averagesIn(states_, graph_)); earlier != averages_)
    procedure_.reset();
  for (const ValueId variable : averages_ | std::views::keys) states_[variable].tensors[kAverageTotal] = total_;
  isComplete_ = true;
}

void WeightAverage::addStep(double decay) {
  if (decay == 0) return;
  const double earlier = decay * scalarIn(*total_);
  const double total = earlier + (1 - decay);
  setScalar(*total_, total);
  if (isComplete_) {
    moveBy((1 - decay) / total, nullptr);
  } else {
    addMissing();
  }
}

void WeightAverage::profile(Profile* profile) {
  if (isComplete_) moveBy(0, profile);
}

void WeightAverage::moveBy(double share, Profile* profile) {
  if (!procedure_) {
    Assignments assignments;
    for (const auto& [variable, slot] : averages_) {
      const SDVariable average = assignments.read(slot);
      const ScopedValue origin(Graph::of(average).origin, Origin{graph_.name(variable)});
      const SDVariable w = castTo(assignments.read(graph_.value(variable).variable), average.dataType());
      const SDVariable gap = w - average;
      // An infinite weight, as in a mask, is its own average.
      assignments.assign(slot,
                         where(abs(gap) < HUGE_VAL, average + gap * castTo(assignments.read(share_), w.dataType()), w));
    }
    procedure_.emplace(assignments, options_);
  }
  setScalar(*share_, share);
  procedure_->run({}, profile);
}

UpdaterState withoutAverage(UpdaterState state) {
  for (const char* name : {kAverage, kAverageTotal}) state.tensors.erase(name);
  return state;
}

void carryAverage(const UpdaterState& from, UpdaterState& to) {
  for (const char* name : {kAverage, kAverageTotal}) {
    if (from.tensors.contains(name)) to.tensors[name] = from.tensors.at(name);
  }
}

void adoptAverages(const Model& model) {
  std::map<ValueId, StateSlot> averages;
  std::multimap<ValueId, StateSlot> remainders;
  for (size_t trainer = 0; trainer < model.setupCount(); ++trainer) {
    const std::shared_ptr<TrainingState>& training = model.setup(trainer).trainingState;
    if (!training) continue;
    averages.merge(averagesIn(training->updaterStates, *model.graph));
    for (const auto& [variable, state] : training->updaterStates) {
      if (state.tensors.contains(kRemainder)) remainders.emplace(variable, state.tensors.at(kRemainder));
    }
  }
  if (averages.empty())
    fail("there is no average of the weights: train with an emaDecay, or load a checkpoint of that");
  for (const auto& [variable, average] : averages)
    model.graph->value(variable).variable->set(average->value().castTo(model.graph->type(variable).dtype));
  for (const auto& [variable, remainder] : remainders) {
    if (averages.contains(variable)) std::ranges::fill(remainder->beginWrite(), std::byte{0});
  }
}

}  // namespace dodiff
