#include "runtime/training/update/update.h"

#include <algorithm>
#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "graph/threads/denormals.h"
#include "runtime/training/settings.h"
#include "runtime/training/update/clipping.h"
#include "runtime/training/update/parameter_groups.h"

namespace dodiff {
namespace {

/// The state with which an updater of this kind starts: the saved one, unless that is of another kind.
UpdaterState stateFor(const std::string& kind, ValueId variable, const std::map<ValueId, UpdaterState>& states) {
  const auto kept = states.find(variable);
  const bool fits = kept != states.end() && (kept->second.kind.empty() || kept->second.kind == kind);
  UpdaterState state = fits ? kept->second : UpdaterState{};
  state.kind = kind;
  return state;
}

}  // namespace

/// Builds the formulas, variable by variable.
class Update::FormulaBuilder : public UpdaterContext {
 public:
  FormulaBuilder(Update& update, const Model& model, const TrainingConfig& config)
      : update_(update), graph_(*model.graph), config_(config) {}

  GuardedProcedure build(const Objective& objective, const CompileOptions& options) {
    std::vector<Gradient> gradients;
    for (size_t i = 0; i < objective.trained.size(); ++i)
      gradients.push_back({formulas_.read(update_.inputs_[i]), formulas_.read(update_.maxAbs_[i])});
    clip(gradients, config_);
    operands_ = mapped(gradients, [](const Gradient& gradient) { return gradient.values; });
    for (const ValueId statistic : objective.statistics) {
      variable_ = statistic;
      operands_.push_back(formulas_.read(update_.inputs_[operands_.size()]));
      change(stored(), castTo(operands_.back(), dataType()), "the new value of");
    }
    for (size_t i = 0; i < gradients.size(); ++i) {
      variable_ = objective.trained[i];
      descend(gradients[i].values);
    }
    return {formulas_, operands_, changes_, options};
  }

  SDVariable hostScalar(Coefficient coefficient) override {
    update_.hostScalars_.push_back(
        {scalarSlot(updateType(dataType())), std::move(coefficient), &state(), settings_.group});
    return operands_.emplace_back(formulas_.read(update_.hostScalars_.back().slot));
  }

  SDVariable advance(const std::string& part, double initial,
                     const std::function<SDVariable(const SDVariable&)>& next) override {
    const Type needed{updateType(dataType()), graph_.type(variable_).shape};
    StateSlot& slot = state().tensors[part];
    if (!slot) slot = makeStoredVariable(Tensor::full(needed.dtype, needed.sizes(), initial));
    if (slot->type() != needed)
      fail("the updater's {:?} for {:?} is {}, but must be {}", part, name(), slot->type(), needed);
    const SDVariable value = next(formulas_.read(slot));
    change(slot, value, "the update of");
    return value;
  }

 private:
  const std::string& name() const { return graph_.name(variable_); }
  const StateSlot& stored() const { return graph_.value(variable_).variable; }
  DType dataType() const { return graph_.type(variable_).dtype; }
  UpdaterState& state() const { return update_.states_.at(variable_); }

  void change(const StateSlot& slot, const SDVariable& value, std::string_view role) {
    changes_.push_back({slot, value});
    update_.changeNames_.push_back(fmt::format("{} {:?}", role, name()));
  }

  void descend(SDVariable g) {
    const ScopedValue origin(Graph::of(g).origin, Origin{name()});
    const SDVariable w = castTo(formulas_.read(stored()), g.dataType());
    settings_ = settingsFor(config_, graph_, variable_);
    if (settings_.l1 > 0) g += sign(w) * settings_.l1;
    if (settings_.l2 > 0) g += w * settings_.l2;
    SDVariable step = changeBy(settings_.updater, g, *this);
    if (settings_.hasDecay()) step += hostScalar([s = settings_](double rate, double) { return s.decayAt(rate); }) * w;
    change(stored(), subtract(w, step), "the update of");
  }

  /// For f16 and bf16 weights, the rounding error is carried over to the next step (Kahan summation), so that small
  /// changes add up.
  SDVariable subtract(const SDVariable& w, const SDVariable& step) {
    if (dataType() == w.dataType()) return w - step;
    SDVariable rounded;
    advance("remainder", 0, [&](const SDVariable& remainder) {
      const SDVariable exact = w + (remainder - step);
      rounded = castTo(exact, dataType());
      // An infinite weight, as in a mask, has no remainder.
      return where(isInf(exact), 0, exact - castTo(rounded, w.dataType()));
    });
    return rounded;
  }

  Update& update_;
  const Graph& graph_;
  const TrainingConfig& config_;
  Assignments formulas_;
  Variables operands_;
  std::vector<GuardedProcedure::Change> changes_;
  /// The one whose formulas are being built.
  ValueId variable_ = 0;
  VariableSettings settings_;
};

Update::Update(const Model& model, const TrainingConfig& config, const Objective& objective,
               const CompileOptions& options)
    : modelStates_(model.trainingState->updaterStates) {
  checkGroups(config, *model.graph);
  Assignments measuring;
  for (const ValueId variable : objective.trained) {
    addInput(model, variable, "the gradient of", measuring);
    states_[variable] = stateFor(kindOf(settingsFor(config, *model.graph, variable).updater), variable, modelStates_);
  }
  for (const ValueId variable : objective.statistics) addInput(model, variable, "the new value of", measuring);
  measure_.emplace(measuring, options);
  apply_.emplace(FormulaBuilder(*this, model, config).build(objective, options));
}

void Update::addInput(const Model& model, ValueId variable, std::string_view role, Assignments& measuring) {
  const Type& type = model.graph->type(variable);
  inputs_.push_back(makeStoredVariable(Tensor::zeros(updateType(type.dtype), type.sizes())));
  inputNames_.push_back(fmt::format("{} {:?}", role, model.graph->name(variable)));
  maxAbs_.push_back(scalarSlot(updateType(type.dtype)));
  if (inputs_.back()->value().size() > 0) measuring.assign(maxAbs_.back(), max(abs(measuring.read(inputs_.back()))));
}

std::optional<std::string> Update::run(const TrainingConfig& config, const TrainingProgress& progress,
                                       Profile* profile) {
  const ScopedValue<const CancelScope*> uncancelled(cancelScope(), nullptr);
  const FlushDenormals flushed;
  measure_->run({}, profile);
  bounds_.clear();
  for (const StateSlot& slot : maxAbs_) {
    const double maxAbs = scalarIn(*slot);
    if (!std::isfinite(maxAbs)) return inputNames_[bounds_.size()];
    bounds_.push_back({-maxAbs, maxAbs});
  }
  for (const auto& [slot, coefficient, state, group] : hostScalars_) {
    const double learningRate =
        group ? learningRateAt(config, progress, config.groups[*group]) : learningRateAt(config, progress);
    setScalar(*slot, coefficient(learningRate, static_cast<double>(state->updates + 1)));
    bounds_.push_back({scalarIn(*slot), scalarIn(*slot)});
  }
  const std::optional<size_t> fault = apply_->run(bounds_, profile);
  return fault ? std::optional(changeNames_[*fault]) : std::nullopt;
}

void Update::count() {
  for (auto& [variable, state] : states_) {
    UpdaterState& kept = modelStates_[variable];
    if (!hasCounted_) kept = state;
    kept.updates = ++state.updates;
  }
  hasCounted_ = true;
}

bool Update::catchUp() {
  hasCounted_ = false;
  for (auto& [variable, state] : states_) {
    const UpdaterState now = stateFor(state.kind, variable, modelStates_);
    if (now.tensors != state.tensors) return false;
    state.updates = now.updates;
  }
  return true;
}

std::vector<StateSlot> Update::slots() const {
  return mapped(apply_->changes(), [](const GuardedProcedure::Change& change) { return change.slot; });
}

}  // namespace dodiff
