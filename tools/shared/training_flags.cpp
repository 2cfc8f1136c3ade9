#include "tools/shared/training_flags.h"

#include <algorithm>

#include <dodiff/error.h>

#include "tools/shared/data_arrays.h"

namespace dodiff::tools {
namespace {

std::string checkAssignment(const std::string& text) {
  return text.find('=') == std::string::npos ? text + " is not of the form NAME=VALUE" : "";
}

/// The first placeholder that has examples in the data. Empty if there is none.
SDVariable batchedInput(const SameDiff& model, const TensorMap& data) {
  for (const SDVariable& input : model.inputs()) {
    if (data.contains(input.name()) && data.at(input.name()).rank() > 0) return input;
  }
  return {};
}

int64_t dividedUp(int64_t a, int64_t b) { return (a / b) + (a % b > 0 ? 1 : 0); }

}  // namespace

void TrainingFlags::declare(CLI::App& app) {
  const auto addSetting = [&](const std::string& flag, const std::string& type, const std::string& name,
                              const std::string& help) {
    return app
        .add_option_function<std::string>(
            flag, [this, name](const std::string& value) { named_[name] = value; }, help)
        ->type_name(type);
  };
  const CLI::Validator count = CLI::Range(int64_t{0}, int64_t{INT32_MAX}).description("");
  const CLI::Validator number = CLI::Validator(CLI::Number).description("");
  CLI::Option* stepsFlag =
      app.add_option("--steps", steps, "Make this many updates, across epochs")->type_name("N")->check(count);
  app.add_option("--epochs", epochs, "Go over the data this often; the default is once")
      ->type_name("N")
      ->check(count)
      ->excludes(stepsFlag);
  addSetting("--updater", "NAME", "updater",
             "sgd, nesterovs, adam, adamw, adamax, nadam, amsgrad, adabelief, adagrad, adadelta, rmsprop or noop");
  addSetting("--lr", "X", "updater.learningRate", "The learning rate")->check(number);
  addRepeatable(app, "--group-lr", groupRates_, "Another learning rate for the variables that match a pattern")
      ->type_name("PATTERN=X")
      ->check(checkAssignment);
  addSetting("--schedule", "NAME", "schedule",
             "fixed, cosine, poly, cycle, exponential, inverse, step, sigmoid, map, samediff-poly or samediff-cycle");
  addSetting("--warm-up", "N", "warmUpSteps", "Raise the learning rate over this many steps")->check(count);
  addSetting("--batch-size", "N", "batchSize", "The examples in a batch, over all ranks")->check(count);
  addSetting("--accumulate", "N", "accumulation", "The batches in a step")->check(count);
  addSetting("--weight-decay", "X", "weightDecay",
             "The share of each weight that a step takes off, times the learning rate")
      ->check(number);
  addSetting("--clip-norm", "X", "clipGlobalNorm", "The limit on the norm of all gradients together")->check(number);
  addSetting("--ema", "DECAY", "emaDecay", "Keep a moving average of the weights, with a decay such as 0.999")
      ->check(number);
  app.add_flag("--adopt-ema", adoptsAverage_, "Start from the average that the checkpoint MODEL holds");
  app.add_flag_callback(
      "--lazy-embeddings", [this] { named_["lazyEmbeddings"] = "true"; },
      "Update only the rows of an embedding that a step uses");
  app.add_flag_callback("--no-shuffle", [this] { named_["shuffle"] = "false"; }, "Take the examples in their order");
  addRepeatable(app, "--set", assignments_, "Any other training setting, such as l2=1e-4 or updater.beta1=0.8")
      ->type_name("NAME=VALUE")
      ->check(checkAssignment);
  addRepeatable(app, "--wrt", wrt_, "Train only this variable, or those that match this pattern")->type_name("X");
  addRepeatable(app, "--freeze", frozen_, "Do not train this variable, or those that match this pattern")
      ->type_name("X");
}

TrainingSettings TrainingFlags::settings() const {
  TrainingSettings all(named_.begin(), named_.end());
  for (const std::string& text : assignments_) {
    const size_t equals = text.find('=');
    all.emplace_back(text.substr(0, equals), text.substr(equals + 1));
  }
  for (const std::string& text : groupRates_) {
    const size_t equals = text.rfind('=');
    all.emplace_back("groups[" + text.substr(0, equals) + "].updater.learningRate", text.substr(equals + 1));
  }
  return all;
}

void TrainingFlags::chooseVariables(SameDiff& model) const {
  if (!wrt_.empty()) {
    std::vector<std::string> names = wrt_;
    std::erase_if(names, [&](const std::string& name) { return !model.hasVariable(name); });
    model.convertToVariables(names);
    model.freeze(model.variables(VariableType::variable));
    model.unfreeze(wrt_);
  }
  model.freeze(frozen_);
}

/// In the schedule's unit.
int64_t TrainingFlags::durationOf(const TrainingConfig& config, int64_t examples) const {
  const int64_t batchSize = std::max<int64_t>(config.batchSize, 1);
  const int64_t batches = config.skipShortBatch ? examples / batchSize : dividedUp(examples, batchSize);
  const int64_t perEpoch = std::max<int64_t>(dividedUp(batches, std::max<int64_t>(config.accumulation, 1)), 1);
  const int64_t total = steps.value_or(epochs.value_or(1) * perEpoch);
  return std::max<int64_t>(config.scheduleUnit == ScheduleUnit::step ? total : dividedUp(total, perEpoch), 1);
}

void TrainingFlags::applyTo(SameDiff& model, const TensorMap& data, int rankCount) const {
  if (adoptsAverage_) model.adoptAverage();
  chooseVariables(model);
  TrainingConfig config = model.getTrainingConfig();
  const SDVariable input = batchedInput(model, data);
  if (input && input.hasRank() && input.rank() > 0 && input.getShape()[0].isNumber()) {
    config.batchSize = input.getShape()[0].number() * rankCount;
  }
  config = withSettings(config, settings());

  const TrainingProgress done = model.getTrainingProgress();
  const int64_t start = config.scheduleUnit == ScheduleUnit::step ? done.steps : done.epochs;
  const int64_t end = start + durationOf(config, input ? exampleCountOf(data, input.name()) : 1);
  const auto spanTheRun = [&](auto& curve) {
    if constexpr (requires { curve.length; }) curve.length = curve.length == 0 ? end : curve.length;
  };
  std::visit(spanTheRun, config.schedule);
  model.setTrainingConfig(config);
}

}  // namespace dodiff::tools
