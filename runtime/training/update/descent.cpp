#include "runtime/training/update/descent.h"

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>

#include "graph/support/fail.h"
#include "runtime/training/gradients.h"
#include "runtime/training/settings.h"

namespace dodiff {
namespace {

UpdaterState stateFor(const std::string& kind, const UpdaterState& kept) {
  UpdaterState state = kept.kind.empty() || kept.kind == kind ? kept : UpdaterState{};
  state.kind = kind;
  return state;
}

}  // namespace

class Descent::Context : public UpdaterContext {
 public:
  Context(Descent& descent, Formulas& formulas)
      : descent_(descent), formulas_(formulas), stored_(descent.weights_->type()) {}

  SDVariable hostScalar(Coefficient coefficient) override {
    const StateSlot slot = scalarSlot(updateType(stored_.dtype));
    descent_.hostScalars_.push_back({slot, std::move(coefficient)});
    formulas_.operands.push_back({.value = formulas_.assignments.read(slot), .bound = slot, .isExact = true});
    return formulas_.operands.back().value;
  }

  SDVariable advance(const std::string& part, double initial,
                     const std::function<SDVariable(const SDVariable&)>& next) override {
    const Type needed{updateType(stored_.dtype), stored_.shape};
    StateSlot& slot = descent_.state_.tensors[part];
    if (!slot) slot = makeStoredVariable(Tensor::full(needed.dtype, needed.sizes(), initial));
    if (slot->type() != needed)
      fail("the updater's {:?} for {:?} is {}, but must be {}", part, descent_.name_, slot->type(), needed);
    return change(slot, next);
  }

  /// Its change comes before those that `next` makes.
  SDVariable change(const StateSlot& slot, const std::function<SDVariable(const SDVariable&)>& next) {
    const size_t index = formulas_.changes.size();
    const SDVariable before = formulas_.read(slot);
    formulas_.changes.push_back({slot, before, {}, fmt::format("the update of {:?}", descent_.name_)});
    const SDVariable after = next(before);
    return formulas_.changes[index].after = after;
  }

  /// For f16 and bf16 weights, the rounding error is carried over to the next step (Kahan summation), so that small
  /// changes add up.
  SDVariable subtract(const SDVariable& w, const SDVariable& step) {
    if (stored_.dtype == w.dataType()) return w - step;
    SDVariable rounded;
    advance(kRemainder, 0, [&](const SDVariable& remainder) {
      const SDVariable exact = w + (remainder - step);
      rounded = castTo(exact, stored_.dtype);
      // An infinite weight, as in a mask, has no remainder.
      return where(isInf(exact), 0, exact - castTo(rounded, w.dataType()));
    });
    return rounded;
  }

 private:
  Descent& descent_;
  Formulas& formulas_;
  Type stored_;
};

Descent::Descent(const Graph& graph, ValueId variable, const TrainingConfig& config, const UpdaterState& kept)
    : variable_(variable),
      name_(graph.name(variable)),
      weights_(graph.value(variable).variable),
      settings_(settingsFor(config, graph, variable)),
      state_(stateFor(kindOf(settings_.updater), kept)) {}

bool Descent::catchUp(const UpdaterState& kept) {
  const UpdaterState now = stateFor(state_.kind, kept);
  state_.updates = now.updates;
  return now.tensors == state_.tensors;
}

void Descent::addTo(Formulas& formulas, const SDVariable& gradient) {
  const ScopedValue origin(Graph::of(gradient).origin, Origin{name_});
  Context context(*this, formulas);
  context.change(weights_, [&](const SDVariable& stored) {
    const SDVariable w = castTo(stored, gradient.dataType());
    SDVariable g = gradient;
    if (settings_.l1 > 0) g += sign(w) * settings_.l1;
    if (settings_.l2 > 0) g += w * settings_.l2;
    SDVariable step = changeBy(settings_.updater, g, context);
    if (settings_.hasDecay())
      step += context.hostScalar([settings = settings_](double rate, double) { return settings.decayAt(rate); }) * w;
    return context.subtract(w, step);
  });
}

void Descent::prepare(const TrainingConfig& config, const TrainingProgress& progress) const {
  const double rate = settings_.group ? learningRateAt(config, progress, config.groups[*settings_.group])
                                      : learningRateAt(config, progress);
  for (const auto& [slot, coefficient] : hostScalars_)
    setScalar(*slot, coefficient(rate, static_cast<double>(state_.updates + 1)));
}

ChangingRows Descent::changingRows() const {
  const bool isRegularized = settings_.l1 > 0 || settings_.l2 > 0 || settings_.hasDecay();
  return isRegularized ? ChangingRows::all : rowsChangedBy(settings_.updater);
}

}  // namespace dodiff
