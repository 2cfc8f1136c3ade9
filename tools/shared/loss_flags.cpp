#include "tools/shared/loss_flags.h"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/error.h>
#include <dodiff/logic.h>
#include <dodiff/loss.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

namespace dodiff::tools {
namespace {

struct StandardLoss {
  /// The labels have the output's shape and type.
  SDVariable (*of)(const SDVariable& labels, const SDVariable& output);
  /// Null for regression.
  SDVariable (*probabilities)(const SDVariable& output) = nullptr;
};

using Value = const SDVariable&;
constexpr std::string_view kCrossEntropy = "cross-entropy";
const std::map<std::string, StandardLoss> kLosses = {
    {std::string(kCrossEntropy),
     {[](Value y, Value logits) { return loss::softmaxCrossEntropy(y, logits); },
      [](Value logits) { return nn::softmax(logits); }}},
    {"binary-cross-entropy",
     {[](Value y, Value logits) { return mean(nn::softplus(logits) - logits * y); }, nn::sigmoid}},
    {"mean-squared-error", {[](Value y, Value output) { return mean(square(output - y)); }}},
    {"mean-absolute-error", {[](Value y, Value output) { return mean(abs(output - y)); }}},
};

/// The model's placeholder of that name, or else a new one for batches of the array.
SDVariable placeholderFor(SameDiff& model, const std::string& name, const Tensor& array, DType dtype) {
  if (model.hasVariable(name)) {
    if (model.getVariable(name).getVariableType() == VariableType::placeholder) return model.getVariable(name);
    throw Error(fmt::format(
        "the model computes a value named {:?}; give the labels another name, and pass it with --labels", name));
  }
  Shape shape(array.shape().begin(), array.shape().end());
  if (!shape.empty()) shape[0] = Dim::unknown();
  return model.placeHolder(name, dtype, shape);
}

/// Training would minimize the only output of a model without a loss.
void refusePredictionAsLoss(const SameDiff& model) {
  const std::vector<SDVariable> outputs = model.outputs();
  if (outputs.size() != 1 || !outputs[0].hasRank() || outputs[0].rank() <= 1) return;
  throw Error(fmt::format(
      "the model has no loss, and its output {:?} looks like a prediction; pass --attach-loss KIND or --loss NAME",
      outputs[0].name()));
}

LossFlags::Scores classificationScores(const SameDiff& model, const TensorMap& data, Value scores,
                                       const std::string& labels) {
  Evaluation classes;
  Roc roc;
  if (isFloat(scores.dataType())) {
    model.evaluate(data, scores, labels, {classes, roc});
  } else {
    model.evaluate(data, scores, labels, {classes});
  }
  return {classes.toString() + roc.toString(),
          {{"accuracy", classes.accuracy()}, {"f1", classes.f1()}, {"auc", roc.auc()}}};
}

LossFlags::Scores regressionScores(const SameDiff& model, const TensorMap& data, Value output,
                                   const std::string& labels) {
  RegressionEvaluation errors;
  model.evaluate(data, output, labels, {errors});
  return {errors.toString(),
          {{"mse", errors.meanSquaredError()}, {"mae", errors.meanAbsoluteError()}, {"r2", errors.rSquared()}}};
}

}  // namespace

void LossFlags::declare(CLI::App& app) {
  CLI::Option* loss = app.add_option("--loss", name_, "Minimize the sum of this value")->type_name("NAME");
  app.add_option("--attach-loss", kind_, "Add a loss between the output and the labels; the entropies take logits")
      ->transform(CLI::IsMember(kLosses, CLI::ignore_case))
      ->type_name("KIND")
      ->excludes(loss);
  app.add_option("--output", output_, "The predictions, for --attach-loss and for scores on the validation data")
      ->type_name("NAME");
  app.add_option("--labels", labels_, "The array that they are compared with; the default is \"label\"")
      ->type_name("NAME");
}

SDVariable LossFlags::predictions(const SameDiff& model) const {
  if (output_) return model.getVariable(*output_);
  const std::vector<SDVariable> outputs = model.outputs();
  if (outputs.size() != 1)
    throw Error(fmt::format("the model has {} outputs; choose one with --output", outputs.size()));
  return outputs[0];
}

const Tensor& LossFlags::labelsIn(const TensorMap& data) const {
  if (data.contains(labels_)) return data.at(labels_);
  throw Error(fmt::format("the data has no array {:?}; choose the labels among {} with --labels", labels_,
                          data | std::views::keys));
}

SDVariable LossFlags::attachLoss(SameDiff& model, const TensorMap& data) const {
  model.setOutputs(model.outputs());  // Undeclared outputs are what nothing reads, which the loss would change.
  const SDVariable output = predictions(model);
  const Tensor& array = labelsIn(data);
  const bool isColumn = array.rank() > 1 && array.shape().back() == 1;
  if (*kind_ == kCrossEntropy && (array.rank() < output.rank() || isColumn)) {
    const SDVariable classes = placeholderFor(model, labels_, array, DType::i64);
    return loss::sparseSoftmaxCrossEntropy(output, array.rank() < output.rank() ? classes : squeeze(classes, {-1}));
  }
  const SDVariable labels = placeholderFor(model, labels_, array, output.dataType());
  return kLosses.at(*kind_).of(reshape(castTo(labels, output.dataType()), shape(output)), output);
}

void LossFlags::applyTo(SameDiff& model, const TensorMap& data) const {
  if (output_) predictions(model);  // So that a mistyped name shows before the training.
  if (name_) model.setLossVariables({*name_});
  if (kind_) model.setLossVariables({attachLoss(model, data)});
  if (model.getLossVariables().empty()) refusePredictionAsLoss(model);
}

LossFlags::Scores LossFlags::score(const SameDiff& model, const TensorMap& data) const {
  if (!kind_ && !output_) return {};
  const SDVariable output = predictions(model);
  if (!kind_)
    return (isFloat(labelsIn(data).dataType()) ? regressionScores : classificationScores)(model, data, output, labels_);
  const auto probabilities = kLosses.at(*kind_).probabilities;
  return probabilities != nullptr ? classificationScores(model, data, probabilities(output), labels_)
                                  : regressionScores(model, data, output, labels_);
}

}  // namespace dodiff::tools
