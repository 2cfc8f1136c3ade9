#include "runtime/training/update.h"

#include <algorithm>
#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "graph/build.h"
#include "graph/fail.h"
#include "runtime/training/settings.h"

namespace dodiff {
namespace {

Variables clipped(Variables gradients, const TrainingConfig& config) {
  for (SDVariable& g : gradients) {
    // The product keeps an infinite gradient from passing as the limit.
    if (config.clipValue > 0) g = minimum(maximum(g, -config.clipValue), config.clipValue) + g * 0;
    if (config.clipNorm > 0) g = clipByNorm(g, config.clipNorm);
  }
  if (config.clipGlobalNorm == 0) return gradients;

  SDVariable squares;
  for (const SDVariable& g : gradients) {
    const SDVariable part = castTo(sum(square(g)), gradients[0].dataType());
    squares = squares ? squares + part : part;
  }
  const SDVariable factor = minimum(config.clipGlobalNorm / sqrt(squares), 1);
  for (SDVariable& g : gradients) g *= castTo(factor, g.dataType());
  return gradients;
}

/// The share of a weight that one step takes off, as a function of the learning rate. Empty for none.
UpdaterContext::Coefficient decayOf(const TrainingConfig& config) {
  const auto* adamW = std::get_if<AdamW>(&config.updater);
  const double perRate =
      (adamW != nullptr ? adamW->weightDecay : 0) + (config.decayFollowsRate ? config.weightDecay : 0);
  const double fixed = config.decayFollowsRate ? 0 : config.weightDecay;
  if (perRate == 0 && fixed == 0) return nullptr;
  return [=](double rate, double) { return (perRate * rate) + fixed; };
}

}  // namespace

class Update::VariableUpdate : public UpdaterContext {
 public:
  VariableUpdate(Update& update, Assignments& assignments, const Model& model, ValueId variable)
      : update_(update),
        assignments_(assignments),
        name_(model.graph->name(variable)),
        weight_(model.graph->value(variable).variable),
        state_(model.trainingState->updaterStates[variable]),
        wide_(updateType(weight_->value().dataType())) {
    update.states_.push_back(&state_);
  }

  void build(const TrainingConfig& config, const SDVariable& gradient) {
    const SDVariable stored = assignments_.read(weight_);
    const ScopedValue origin(Graph::of(stored).origin, Origin{name_});
    const SDVariable w = castTo(stored, wide_);
    const bool isRegularized =
        std::ranges::none_of(config.unregularized, [&](const std::string& pattern) { return matches(pattern, name_); });

    SDVariable g = gradient;
    if (isRegularized && config.l1 > 0) g += sign(w) * config.l1;
    if (isRegularized && config.l2 > 0) g += w * config.l2;
    SDVariable change = changeBy(config.updater, g, *this);
    if (const Coefficient decay = decayOf(config); isRegularized && decay) change += fed(decay) * w;

    update_.assign(assignments_, weight_, subtract(w, change));
    update_.watch(assignments_, change, fmt::format("the gradient or the update of {:?}", name_));
  }

  SDVariable fed(Coefficient coefficient) override {
    update_.fed_.push_back({cellOf(Tensor::zeros(wide_, {})), std::move(coefficient), &state_});
    return assignments_.read(update_.fed_.back().cell);
  }

  SDVariable advance(const std::string& name, double initial,
                     const std::function<SDVariable(const SDVariable&)>& next) override {
    const Sizes& sizes = weight_->value().shape();
    Cell& cell = state_.tensors[name];
    if (!cell) cell = cellOf(Tensor::full(wide_, sizes, initial));
    if (const Type needed{wide_, toShape(sizes)}; Type::of(cell->value()) != needed) {
      fail("the updater's {:?} for {:?} is {}, but must be {}", name, name_, Type::of(cell->value()), needed);
    }
    const SDVariable value = next(assignments_.read(cell));
    update_.assign(assignments_, cell, value);
    return value;
  }

 private:
  /// What rounding to a half loses is carried over to the next step, so that small changes add up.
  SDVariable subtract(const SDVariable& w, const SDVariable& change) {
    const DType dtype = weight_->value().dataType();
    if (dtype == wide_) return w - change;
    SDVariable rounded;
    advance("remainder", 0, [&](const SDVariable& remainder) {
      const SDVariable exact = w + (remainder - change);
      rounded = castTo(exact, dtype);
      return exact - castTo(rounded, wide_);
    });
    return rounded;
  }

  Update& update_;
  Assignments& assignments_;
  std::string name_;
  Cell weight_;
  UpdaterState& state_;
  DType wide_;
};

Update::Update(const Model& model, const TrainingConfig& config, const Objective& objective,
               std::span<const SDVariable> results, Assignments& assignments) {
  const Variables gradients = clipped({results.begin(), results.begin() + std::ssize(objective.trained)}, config);
  for (size_t i = 0; i < gradients.size(); ++i) {
    VariableUpdate(*this, assignments, model, objective.trained[i]).build(config, gradients[i]);
  }
  for (size_t i = gradients.size(); const ValueId variable : objective.statistics) {
    const Value& statistic = model.graph->value(variable);
    const SDVariable& value = results[i++];
    assign(assignments, statistic.variable, castTo(value, statistic.type.dtype));
    watch(assignments, value, fmt::format("the new value of {:?}", model.graph->name(variable)));
  }
}

void Update::assign(Assignments& assignments, const Cell& cell, const SDVariable& value) {
  assignments.assign(cell, value);
  cells_.push_back(cell);
}

void Update::watch(Assignments& assignments, const SDVariable& value, std::string subject) {
  probes_.push_back({cellOf(Tensor::zeros(value.dataType(), {})), std::move(subject)});
  assignments.assign(probes_.back().cell, sum(value * 0));
}

void Update::prepare(double learningRate) {
  for (const auto& [cell, coefficient, state] : fed_) {
    setNumber(*cell, coefficient(learningRate, static_cast<double>(state->updates + 1)));
  }
}

void Update::finish(double loss) {
  constexpr std::string_view kAdvice = "check the data, or lower the learning rate";
  if (!std::isfinite(loss)) fail("the loss is {}; {}", std::isnan(loss) ? "NaN" : "infinite", kAdvice);
  for (const auto& [cell, subject] : probes_) {
    if (numberIn(*cell) != 0) fail("{} is not finite; {}", subject, kAdvice);
  }
  for (UpdaterState* state : states_) ++state->updates;
}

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

}  // namespace dodiff
