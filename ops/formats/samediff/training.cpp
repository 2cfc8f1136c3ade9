#include "ops/formats/samediff/training.h"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include <dodiff/arithmetic.h>

#include "graph/support/fail.h"

namespace dodiff::nd4j {
namespace {

using Json = nlohmann::json;
using Settings = decltype(Model::trainingSettings);
/// Names in SameDiff, and in dodiff.
using Renames = std::map<std::string, std::string>;

/// A Java class, and the kind of updater or schedule that it is here.
struct Counterpart {
  std::string kind;
  Renames fields;
  /// The keys of an updater's state.
  Renames state;
};
using Counterparts = std::map<std::string, Counterpart>;

/// Without its package.
std::string classOf(const Json& object) {
  const auto name = object.at("@class").get<std::string>();
  return name.substr(name.rfind('.') + 1);
}

const Counterpart& counterpartOf(const Json& object, const Counterparts& known) {
  const auto found = known.find(classOf(object));
  if (found == known.end()) fail("the class {} is not supported", classOf(object));
  return found->second;
}

const Counterpart& updaterKind(const Json& updater) {
  static const Renames adam = {{"beta1", "beta1"}, {"beta2", "beta2"}, {"epsilon", "epsilon"}};
  static const Counterparts known = {
      {"Sgd", {"sgd"}},
      {"NoOp", {"noop"}},
      {"Nesterovs", {"nesterovs", {{"momentum", "momentum"}}, {{"V", "velocity"}}}},
      {"Adam", {"adam", adam, {{"M", "m"}, {"V", "v"}}}},
      {"Nadam", {"nadam", adam, {{"M", "m"}, {"V", "v"}}}},
      {"AdaMax", {"adamax", adam, {{"M", "m"}, {"V", "largest"}}}},
      {"AMSGrad", {"amsgrad", adam, {{"M", "m"}, {"V", "v"}, {"V_HAT", "largest"}}}},
      {"AdaBelief", {"adabelief", adam, {{"M", "m"}, {"S", "v"}}}},
      {"AdaGrad", {"adagrad", {{"epsilon", "epsilon"}}, {{"grad", "squares"}}}},
      {"AdaDelta", {"adadelta", {{"rho", "rho"}, {"epsilon", "epsilon"}}, {{"msg", "v"}, {"msdx", "deltas"}}}},
      {"RmsProp", {"rmsprop", {{"rmsDecay", "decay"}, {"epsilon", "epsilon"}}, {{"G", "v"}}}},
  };
  return counterpartOf(updater, known);
}

const Counterpart& scheduleKind(const Json& schedule) {
  static const Counterparts known = {
      {"FixedSchedule", {"fixed"}},
      {"ExponentialSchedule", {"exponential", {{"gamma", "gamma"}}}},
      {"InverseSchedule", {"inverse", {{"gamma", "gamma"}, {"power", "power"}}}},
      {"StepSchedule", {"step", {{"decayRate", "gamma"}, {"step", "period"}}}},
      {"SigmoidSchedule", {"sigmoid", {{"gamma", "gamma"}, {"stepSize", "midpoint"}}}},
      {"PolySchedule", {"samediff-poly", {{"power", "power"}, {"maxIter", "length"}}}},
      {"MapSchedule", {"map"}},
      {"CycleSchedule",
       {"samediff-cycle",
        {{"cycleLength", "length"}, {"annealingLength", "annealingLength"}, {"annealingDecay", "gamma"}}}},
  };
  return counterpartOf(schedule, known);
}

bool has(const Json& object, const std::string& key) { return object.contains(key) && !object[key].is_null(); }

void addNumber(Settings& settings, const std::string& name, double number) {
  settings.emplace_back(name, fmt::to_string(number));
}

void addKind(Settings& settings, const std::string& part, const Counterpart& counterpart, const Json& object) {
  settings.emplace_back(part, counterpart.kind);
  for (const auto& [field, name] : counterpart.fields) addNumber(settings, part + '.' + name, object.at(field));
}

/// SameDiff's schedules give the rate itself, and dodiff's a factor on it. Returns the rate for the factor 1.
double addCurve(Settings& settings, const Json& schedule) {
  const Counterpart& counterpart = scheduleKind(schedule);
  addKind(settings, "schedule", counterpart, schedule);
  if (counterpart.kind == "fixed") return schedule.at("value");
  settings.emplace_back("scheduleUnit", schedule.at("scheduleType") == "EPOCH" ? "epoch" : "step");
  if (counterpart.kind == "samediff-cycle") {
    const double highest = schedule.at("maxLearningRate");
    addNumber(settings, "schedule.startFactor", schedule.at("initialLearningRate").get<double>() / highest);
    return highest;
  }
  if (counterpart.kind != "map") return schedule.at("initialValue");
  const auto rates = schedule.at("values").get<std::map<std::string, double>>();
  double highest = std::numeric_limits<double>::min();
  for (const auto& entry : rates) highest = std::max(highest, entry.second);
  std::string factors;
  for (const auto& [time, rate] : rates) factors += fmt::format("{}:{},", time, rate / highest);
  settings.emplace_back("schedule.factors", factors);
  return highest;
}

/// The same for a curve that may lie inside a warm-up.
double addSchedule(Settings& settings, const Json& schedule) {
  if (classOf(schedule) != "RampSchedule") return addCurve(settings, schedule);
  addNumber(settings, "warmUpSteps", std::max(schedule.at("numIter").get<double>(), 0.0));
  return addCurve(settings, schedule.at("baseSchedule"));
}

void addUpdater(Settings& settings, const Json& updater) {
  const Counterpart& counterpart = updaterKind(updater);
  for (const auto& [field, value] : updater.items()) {
    const bool isCommon = field == "@class" || field == "learningRate" || field == "learningRateSchedule";
    if (!isCommon && !value.is_null() && !counterpart.fields.contains(field)) {
      fail("the {} of {} is not supported", field, classOf(updater));
    }
  }
  addKind(settings, "updater", counterpart, updater);
  // SameDiff's AdaMax guards its division with this number, and not with its epsilon.
  if (counterpart.kind == "adamax") addNumber(settings, "updater.epsilon", 1e-32);
  if (has(updater, "learningRateSchedule")) {
    addNumber(settings, "updater.learningRate", addSchedule(settings, updater["learningRateSchedule"]));
  } else if (has(updater, "learningRate")) {
    addNumber(settings, "updater.learningRate", updater["learningRate"]);
  }
}

void addRegularization(Settings& settings, const Json& terms) {
  static const Counterparts known = {{"L1Regularization", {"l1", {{"l1", ""}}}},
                                     {"L2Regularization", {"l2", {{"l2", ""}}}},
                                     {"WeightDecay", {"weightDecay", {{"coeff", ""}}}}};
  std::set<std::string> seen;
  for (const Json& term : terms) {
    const Counterpart& counterpart = counterpartOf(term, known);
    const Json& coefficient = term.at(counterpart.fields.begin()->first);
    if (classOf(coefficient) != "FixedSchedule") fail("{} with a schedule is not supported", classOf(term));
    if (!seen.insert(counterpart.kind).second) fail("more than one {} is not supported", classOf(term));
    addNumber(settings, counterpart.kind, coefficient.at("value"));
    if (has(term, "applyLR")) settings.emplace_back("decayFollowsRate", fmt::to_string(term["applyLR"].get<bool>()));
  }
}

UpdaterState stateOf(const flat::UpdaterState& stored, const Type& variable, const Renames& keys, ArrayReader& arrays) {
  const auto names = tablesOf(stored.keys());
  const auto values = tablesOf(stored.values());
  if (names.size() != values.size()) fail("it has {} keys for {} arrays", names.size(), values.size());
  UpdaterState state;
  for (size_t i = 0; i < names.size(); ++i) {
    const auto key = keys.find(textOf(names[i]));
    if (key == keys.end()) fail("the updater keeps no {:?}", textOf(names[i]));
    const Tensor value = arrays.read(*values[i]).reshape(variable.sizes());
    state.tensors[key->second] = std::make_shared<StoredVariable>(value.castTo(std::max(variable.dtype, DType::f32)));
  }
  return state;
}

/// Java keeps these in 32 bits.
int64_t countIn(const Json& config, const std::string& key) {
  const double count = config.value(key, 0.0);
  if (count < 0 || count > INT32_MAX) fail("its {} cannot be {}", key, count);
  return static_cast<int64_t>(count);
}

void addState(const flat::Graph& file, const Json& config, ArrayReader& arrays, Model& model) {
  TrainingState state;
  state.progress = {.steps = countIn(config, "iterationCount"), .epochs = countIn(config, "epochCount")};
  for (const flat::UpdaterState* stored : tablesOf(file.updater_states())) {
    const std::string name = textOf(stored->variable());
    withContext([&] { return fmt::format("the updater's state for {:?}", name); },
                [&] {
                  const ValueId id = model.graph->resolve(VariableRef(name));
                  if (!model.graph->value(id).variable) fail("that is no variable");
                  UpdaterState& kept = state.updaterStates[id];
                  kept = stateOf(*stored, model.graph->type(id), updaterKind(config.at("updater")).state, arrays);
                  kept.updates = state.progress.steps;
                });
  }
  if (state.progress.steps > 0 || !state.updaterStates.empty()) {
    model.trainingState = std::make_shared<TrainingState>(std::move(state));
  }
}

void addConfiguration(const flat::Graph& file, ArrayReader& arrays, Model& model) try {
  const Json config = Json::parse(textOf(file.training_config()));
  if (has(config, "updater")) addUpdater(model.trainingSettings, config["updater"]);
  if (has(config, "regularization")) addRegularization(model.trainingSettings, config["regularization"]);
  addState(file, config, arrays, model);

  Graph& graph = *model.graph;
  if (has(config, "lossVariables") && !config["lossVariables"].empty()) {
    model.losses = graph.resolve(VariableList(config["lossVariables"].get<std::vector<std::string>>()));
  }
  if (config.value("minimize", true)) return;
  if (model.losses.empty()) model.losses = graph.outputs();
  for (ValueId& loss : model.losses) loss = graph.idOf(-graph.handle(loss));
} catch (const Json::exception& error) {
  fail("it is damaged: {}", error.what());
}

}  // namespace

void importTraining(const flat::Graph& file, ArrayReader& arrays, Model& model) {
  for (const flatbuffers::String* loss : tablesOf(file.losses())) {
    model.losses.push_back(
        withContext([] { return "the losses"; }, [&] { return model.graph->resolve(VariableRef(textOf(loss))); }));
  }
  if (textOf(file.training_config()).empty()) return;
  withContext([] { return "the training configuration"; }, [&] { addConfiguration(file, arrays, model); });
}

}  // namespace dodiff::nd4j
