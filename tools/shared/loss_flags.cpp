#include "tools/shared/loss_flags.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <ranges>

#include <fmt/ranges.h>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/error.h>
#include <dodiff/generators.h>
#include <dodiff/logic.h>
#include <dodiff/loss.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "tools/shared/data_arrays.h"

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
SDVariable placeholderFor(SameDiff& model, const TensorMap& data, const std::string& name, DType dtype) {
  const Shape shape = batchShapeOf(data, name);
  if (model.hasVariable(name)) {
    const SDVariable own = model.getVariable(name);
    const bool isInput = own.getVariableType() == VariableType::placeholder;
    if (isInput && (!own.hasRank() || own.rank() == std::ssize(shape))) return own;
    throw Error(fmt::format("the model {} named {:?}; give the labels another name, and pass it with --labels",
                            isInput ? "has an input of another rank" : "computes a value", name));
  }
  return model.placeHolder(name, dtype, shape);
}

/// 0 if nothing counts.
SDVariable meanOfCounted(Value terms, Value counted) {
  return counted ? loss::weighted(where(counted, terms, 0), counted, LossReduce::meanByWeight) : mean(terms);
}

std::pair<std::string, double> parsePadding(const std::string& text) {
  const size_t equals = text.rfind('=');
  const char* end = text.data() + text.size();
  double value = 0;
  if (equals != std::string::npos) {
    const auto [rest, error] = std::from_chars(text.data() + equals + 1, end, value);
    if (error == std::errc() && rest == end) return {text.substr(0, equals), value};
  }
  throw CLI::ValidationError("--pad", text + " is not of the form NAME=NUMBER");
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
                                       const std::string& labels, IgnoreIndex ignored) {
  // The ROC curve keeps every score, which for a vocabulary is far more than the data.
  constexpr int64_t kMostRocClasses = 1000;
  const Dim columns = scores.hasRank() && scores.rank() > 1 ? scores.getShape().back() : 1;
  const bool hasRoc = isFloat(scores.dataType()) && (!columns.isNumber() || columns.number() <= kMostRocClasses);
  Evaluation classes(ignored);
  Roc roc(ignored);
  if (hasRoc) {
    model.evaluate(data, scores, labels, {classes, roc});
  } else {
    model.evaluate(data, scores, labels, {classes});
  }
  return {classes.toString() + (hasRoc ? roc.toString() : ""),
          {{"accuracy", classes.accuracy()}, {"f1", classes.f1()}, {"auc", roc.auc()}}};
}

LossFlags::Scores regressionScores(const SameDiff& model, const TensorMap& data, Value output,
                                   const std::string& labels, std::optional<int64_t> ignored) {
  RegressionEvaluation errors = ignored ? RegressionEvaluation(IgnoreIndex{*ignored}) : RegressionEvaluation();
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
  app.add_option("--ignore-label", ignored_, "The label that they skip; for classes, the default is -100")
      ->type_name("N");
  const auto addPadding = [this](const std::string& text) { padding_.push_back(parsePadding(text)); };
  app.add_option_function<std::string>("--pad", addPadding, "The value that pads an array of sequences (repeatable)")
      ->trigger_on_parse()
      ->type_name("NAME=VALUE");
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

SDVariable LossFlags::labelsFor(SameDiff& model, const TensorMap& data, DType dtype) const {
  labelsIn(data);
  return placeholderFor(model, data, labels_, dtype);
}

SDVariable LossFlags::labelsLike(Value values, SameDiff& model, const TensorMap& data) const {
  return reshape(castTo(labelsFor(model, data, values.dataType()), values.dataType()), shape(values));
}

SDVariable LossFlags::countedLike(Value values, SameDiff& model, const TensorMap& data,
                                  std::optional<int64_t> ignored) {
  const SDVariable labels = labelsFor(model, data, values.dataType());
  const SDVariable isLabel = ignored ? labelsLike(values, model, data) != *ignored : SDVariable();
  if (!isRagged(data, labels_)) return isLabel;
  masksByLengths_ = true;
  const SDVariable lengths = castTo(placeholderFor(model, data, lengthsNameOf(labels_), DType::i64), DType::i64);
  SDVariable isWithin = range(sizeAt(labels, 1)) < expandDims(lengths, {1});
  while (isWithin.rank() < data.at(labels_).rank() + 1) isWithin = expandDims(isWithin, {-1});
  isWithin = reshape(broadcastTo(isWithin, shape(labels)), shape(values));
  return isLabel ? logicalAnd(isLabel, isWithin) : isWithin;
}

SDVariable LossFlags::attachLoss(SameDiff& model, const TensorMap& data) {
  model.setOutputs(model.outputs());  // Undeclared outputs are what nothing reads, which the loss would change.
  const SDVariable output = predictions(model);
  if (kRegressionLosses.contains(*kind_)) {
    const SDVariable terms = kRegressionLosses.at(*kind_)(output - labelsLike(output, model, data));
    return meanOfCounted(terms, countedLike(output, model, data, ignored_));
  }
  if (*kind_ == kCrossEntropy) {
    const loss::Logits logits = loss::logitsOf(output);
    if (!hasOneScore(logits)) return crossEntropy(logits, model, data);
  }
  const SDVariable odds = loss::logOddsOf(output);
  probabilities_ = nn::sigmoid(odds);
  isBinary_ = true;
  const SDVariable terms = nn::softplus(odds) - odds * labelsLike(odds, model, data);
  return meanOfCounted(terms, countedLike(odds, model, data, ignoredClass()));
}

SDVariable LossFlags::crossEntropy(const loss::Logits& logits, SameDiff& model, const TensorMap& data) {
  const SDVariable scores = classesLast(logits.values, logits.axis);
  probabilities_ = nn::softmax(scores);
  labelsIn(data);
  const Shape given = batchShapeOf(data, labels_);
  const int64_t axis = logits.axis < 0 ? logits.axis + scores.rank() : logits.axis;
  if (std::ssize(given) == scores.rank() && given[axis].isNumber() && given[axis] != 1) {
    hasShares_ = true;
    const SDVariable shares = classesLast(labelsLike(logits.values, model, data), axis);
    const SDVariable counted = countedLike(logits.values, model, data, std::nullopt);
    if (!counted) return loss::softmaxCrossEntropy(shares, scores);
    return meanOfCounted(loss::softmaxCrossEntropy(shares, scores, LossReduce::none),
                         any(classesLast(counted, axis), {-1}));
  }
  const SDVariable classes = reshape(labelsFor(model, data, DType::i64), shape(sum(scores, {-1})));
  return loss::sparseSoftmaxCrossEntropy(scores, classes, LossReduce::meanByWeight, {.ignoreIndex = ignoredClass()});
}

void LossFlags::applyTo(SameDiff& model, const TensorMap& data) {
  if (output_) predictions(model);  // So that a mistyped name shows before the training.
  if (name_) model.setLossVariables({*name_});
  if (kind_) model.setLossVariables({attachLoss(model, data)});
  if (model.getLossVariables().empty()) refusePredictionAsLoss(model);
}

void LossFlags::checkLabels(const TensorMap& data) const {
  if (!isBinary_ && !hasShares_) return;
  const Tensor labels = labelsIn(data).castTo(DType::f32);
  const std::span<const float> values = labels.values<float>();
  // NaN is for `fit` to report.
  const auto wrong = std::ranges::find_if(
      values, [&](float x) { return (x < 0 || x > 1) && (hasShares_ || x != static_cast<float>(ignoredClass())); });
  if (wrong == values.end()) return;
  throw Error(fmt::format("example {}, where the array {:?} holds {}: that is out of range for {}",
                          exampleAt(data, labels_, wrong - values.begin()), labels_, *wrong,
                          hasShares_
                              ? "one-hot labels or probabilities, 0 to 1"
                              : fmt::format("binary labels, 0 to 1, and is not the ignored label {}", ignoredClass())));
}

void LossFlags::addPadding(TensorMap& data) const {
  if (masksByLengths_) data.emplace(paddingNameOf(labels_), Tensor::scalar(0));
  for (const auto& [name, value] : padding_) {
    if (!data.contains(lengthsNameOf(name)))
      throw Error(
          fmt::format("--pad {}: the data has no array {:?}, so there is nothing to pad", name, lengthsNameOf(name)));
    data[paddingNameOf(name)] = Tensor::scalar(value);
  }
}

LossFlags::Scores LossFlags::score(const SameDiff& model, const TensorMap& data) const {
  if (probabilities_) {
    // Labels of which single ones are ignored are not one-hot: each has a probability of its own.
    const bool scoresEach =
        isBinary_ && std::ranges::count(labelsIn(data).castTo(DType::f32).values<float>(), ignoredClass()) > 0;
    const SDVariable scores = scoresEach ? expandDims(probabilities_, {-1}) : probabilities_;
    return classificationScores(model, data, scores, labels_, {ignoredClass()});
  }
  if (!kind_ && !output_) return {};
  if (kind_ || isFloat(labelsIn(data).dataType()))
    return regressionScores(model, data, predictions(model), labels_, ignored_);
  return classificationScores(model, data, predictions(model), labels_, {ignoredClass()});
}

}  // namespace dodiff::tools
