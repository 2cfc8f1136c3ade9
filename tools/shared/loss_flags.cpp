#include "tools/shared/loss_flags.h"

#include <algorithm>
#include <numeric>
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

using Value = const SDVariable&;

const std::string kCrossEntropy = "cross-entropy";
const std::string kBinaryCrossEntropy = "binary-cross-entropy";
/// Each gives the loss's terms from the errors.
const std::map<std::string, SDVariable (*)(Value)> kRegressionLosses = {{"mean-squared-error", square},
                                                                        {"mean-absolute-error", abs}};

SDVariable classesLast(Value x, int64_t axis) {
  if (axis == -1) return x;
  std::vector<int64_t> order(x.getShape().size());
  std::iota(order.begin(), order.end(), 0);
  const auto classes = axis < 0 ? order.end() + axis : order.begin() + axis;
  std::rotate(classes, classes + 1, order.end());
  return permute(x, order);
}

/// Whether each example has a single score, which then stands for class 1 of two.
bool hasOneScore(const loss::Logits& logits) {
  return logits.values.rank() <= 1 || classesLast(logits.values, logits.axis).getShape().back() == 1;
}

/// The model's placeholder of that name, or else a new one for batches of the array.
SDVariable placeholderFor(SameDiff& model, const std::string& name, const Tensor& array, DType dtype) {
  if (model.hasVariable(name)) {
    const SDVariable own = model.getVariable(name);
    const bool isInput = own.getVariableType() == VariableType::placeholder;
    if (isInput && (!own.hasRank() || own.rank() == array.rank())) return own;
    throw Error(fmt::format("the model {} named {:?}; give the labels another name, and pass it with --labels",
                            isInput ? "has an input of another rank" : "computes a value", name));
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
  std::vector<std::string> kinds = {kCrossEntropy, kBinaryCrossEntropy};
  std::ranges::copy(kRegressionLosses | std::views::keys, std::back_inserter(kinds));
  CLI::Option* loss = app.add_option("--loss", name_, "Minimize the sum of this value")->type_name("NAME");
  app.add_option("--attach-loss", kind_, "Add a loss between the output and the labels")
      ->transform(CLI::IsMember(kinds, CLI::ignore_case))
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
  const auto isOutput = [&](Value loss) { return loss.name() == outputs[0].name(); };
  if (outputs[0].hasRank() && outputs[0].rank() == 0 && std::ranges::any_of(model.getLossVariables(), isOutput))
    throw Error(
        fmt::format("the model's output {:?} is its loss; choose the predictions with --output", outputs[0].name()));
  return outputs[0];
}

const Tensor& LossFlags::labelsIn(const TensorMap& data) const {
  if (data.contains(labels_)) return data.at(labels_);
  throw Error(fmt::format("the data has no array {:?}; choose the labels among {} with --labels", labels_,
                          data | std::views::keys));
}

SDVariable LossFlags::labelsLike(Value values, SameDiff& model, const TensorMap& data) const {
  const SDVariable labels = placeholderFor(model, labels_, labelsIn(data), values.dataType());
  return reshape(castTo(labels, values.dataType()), shape(values));
}

SDVariable LossFlags::attachLoss(SameDiff& model, const TensorMap& data) {
  model.setOutputs(model.outputs());  // Undeclared outputs are what nothing reads, which the loss would change.
  const SDVariable output = predictions(model);
  if (kRegressionLosses.contains(*kind_))
    return mean(kRegressionLosses.at(*kind_)(output - labelsLike(output, model, data)));

  if (*kind_ == kCrossEntropy) {
    const loss::Logits logits = loss::logitsOf(output);
    if (!hasOneScore(logits)) return crossEntropy(logits, model, data);
  }
  const SDVariable odds = loss::logOddsOf(output);
  probabilities_ = nn::sigmoid(odds);
  return mean(nn::softplus(odds) - odds * labelsLike(odds, model, data));
}

SDVariable LossFlags::crossEntropy(const loss::Logits& logits, SameDiff& model, const TensorMap& data) {
  const SDVariable scores = classesLast(logits.values, logits.axis);
  probabilities_ = nn::softmax(scores);
  const Tensor& array = labelsIn(data);
  const int64_t axis = logits.axis < 0 ? logits.axis + scores.rank() : logits.axis;
  if (array.rank() == scores.rank() && array.shape()[axis] != 1)
    return loss::softmaxCrossEntropy(classesLast(labelsLike(logits.values, model, data), axis), scores);
  const SDVariable classes = placeholderFor(model, labels_, array, DType::i64);
  return loss::sparseSoftmaxCrossEntropy(scores, reshape(classes, shape(sum(scores, {-1}))));
}

void LossFlags::applyTo(SameDiff& model, const TensorMap& data) {
  if (output_) predictions(model);  // So that a mistyped name shows before the training.
  if (name_) model.setLossVariables({*name_});
  if (kind_) model.setLossVariables({attachLoss(model, data)});
  if (model.getLossVariables().empty()) refusePredictionAsLoss(model);
}

LossFlags::Scores LossFlags::score(const SameDiff& model, const TensorMap& data) const {
  if (probabilities_) return classificationScores(model, data, probabilities_, labels_);
  if (!kind_ && !output_) return {};
  const bool isRegression = kind_ || isFloat(labelsIn(data).dataType());
  return (isRegression ? regressionScores : classificationScores)(model, data, predictions(model), labels_);
}

}  // namespace dodiff::tools
