#include <algorithm>
#include <cmath>
#include <span>

#include <fmt/ranges.h>

#include <dodiff/evaluation.h>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/type.h"

namespace dodiff {
namespace {

/// Beyond this, a confusion matrix is no use as text.
constexpr int64_t kMaxPrintedClasses = 20;

double ratio(auto a, auto b) { return b == 0 ? NAN : static_cast<double>(a) / static_cast<double>(b); }

/// The mean of those that are not NaN.
double definedMean(std::vector<double> values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  double total = 0;
  for (const double value : values) total += value;
  return ratio(total, values.size());
}

int64_t columnsOf(const Tensor& predictions) { return predictions.rank() > 1 ? predictions.shape().back() : 1; }

Sizes withoutOnes(Sizes sizes) {
  std::erase(sizes, 1);
  return sizes;
}

[[noreturn]] void failToFit(const Tensor& labels, const Tensor& predictions) {
  fail("the labels {} do not fit the predictions {}", Type::of(labels), Type::of(predictions));
}

std::vector<int64_t> largestOfEach(std::span<const double> scores, int64_t columns) {
  std::vector<int64_t> classes;
  for (auto row = scores.begin(); row != scores.end(); row += columns)
    classes.push_back(std::max_element(row, row + columns) - row);
  return classes;
}

std::vector<int64_t> classNumbers(const std::vector<double>& numbers, double limit, std::string_view kind) {
  for (const double number : numbers) {
    if (number < 0 || number >= limit || number != std::floor(number))
      fail("the {} {} is not a class number below {}", kind, number, limit);
  }
  return {numbers.begin(), numbers.end()};
}

/// A batch of a classifier's results, with a row of scores and a class number for each example.
struct Classified {
  static constexpr double kMaxClasses = 1 << 30;

  Classified(const Tensor& given, const Tensor& predictions)
      : areNumbers(!isFloat(predictions.dataType())),
        columns(areNumbers ? 1 : columnsOf(predictions)),
        scores(toVector<double>(predictions)) {
    if (columns == 0) failToFit(given, predictions);
    if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) fail("a prediction is NaN");
    Sizes examples = predictions.shape();
    if (columns > 1) examples.pop_back();
    if (withoutOnes(given.shape()) == withoutOnes(examples)) {
      labels = classNumbers(toVector<double>(given),
                            areNumbers ? kMaxClasses : std::max(static_cast<double>(columns), 2.0), "label");
    } else if (given.shape() == predictions.shape()) {
      labels = largestOfEach(toVector<double>(given), columns);
    } else {
      failToFit(given, predictions);
    }
  }

  std::vector<int64_t> predicted(double threshold) const {
    if (areNumbers) return classNumbers(scores, kMaxClasses, "prediction");
    if (columns > 1) return largestOfEach(scores, columns);
    std::vector<int64_t> classes;
    for (const double score : scores) classes.push_back(score > threshold ? 1 : 0);
    return classes;
  }

  bool areNumbers;
  int64_t columns;
  std::vector<double> scores;
  std::vector<int64_t> labels;
};

void checkColumns(int64_t earlier, int64_t now) {
  if (earlier > 0 && earlier != now) fail("the predictions have {} columns, but earlier ones had {}", now, earlier);
}

}  // namespace

void Evaluation::add(const Tensor& labels, const Tensor& predictions) {
  const Classified batch(labels, predictions);
  const std::vector<int64_t> predicted = batch.predicted(threshold_);
  for (size_t i = 0; i < predicted.size(); ++i) {
    const int64_t label = batch.labels[i];
    ++confusion_[{label, predicted[i]}];
    ++totals_[label].labelled;
    ++totals_[predicted[i]].predicted;
    if (label == predicted[i]) ++totals_[label].correct;
    classCount_ = std::max({classCount_, batch.columns, int64_t{2}, label + 1, predicted[i] + 1});
  }
}

Evaluation::Totals Evaluation::totalsOf(int64_t label) const {
  return totals_.contains(label) ? totals_.at(label) : Totals{};
}

int64_t Evaluation::exampleCount() const {
  int64_t count = 0;
  for (const auto& entry : totals_) count += entry.second.labelled;
  return count;
}

double Evaluation::accuracy() const {
  int64_t correct = 0;
  for (const auto& entry : totals_) correct += entry.second.correct;
  return ratio(correct, exampleCount());
}

double Evaluation::precision(int64_t label) const { return ratio(totalsOf(label).correct, totalsOf(label).predicted); }

double Evaluation::recall(int64_t label) const { return ratio(totalsOf(label).correct, totalsOf(label).labelled); }

double Evaluation::f1(int64_t label) const {
  const Totals totals = totalsOf(label);
  return ratio(2 * totals.correct, totals.labelled + totals.predicted);
}

double Evaluation::f1() const {
  std::vector<double> scores;
  for (const auto& entry : totals_) scores.push_back(f1(entry.first));
  return definedMean(scores);
}

Tensor Evaluation::confusionMatrix() const {
  Tensor matrix = Tensor::zeros(DType::i64, {classCount_, classCount_});
  const std::span<int64_t> counts = matrix.mutableValues<int64_t>();
  for (const auto& [pair, count] : confusion_) counts[(pair.first * classCount_) + pair.second] = count;
  return matrix;
}

std::string Evaluation::toString() const {
  std::string text = fmt::format("accuracy {:.4f}, F1 {:.4f}, on {} examples\n", accuracy(), f1(), exampleCount());
  if (classCount_ == 0 || classCount_ > kMaxPrintedClasses) return text;
  const Tensor matrix = confusionMatrix();
  const size_t width = fmt::formatted_size("{}", std::ranges::max(matrix.values<int64_t>()));
  text += "label: how often each class was predicted\n";
  for (int64_t label = 0; label < classCount_; ++label) {
    const std::span<const int64_t> row = matrix.values<int64_t>().subspan(label * classCount_, classCount_);
    text += fmt::format("{:5}: {:{}}\n", label, fmt::join(row, " "), width);
  }
  return text;
}

void Roc::add(const Tensor& labels, const Tensor& predictions) {
  const Classified batch(labels, predictions);
  if (batch.areNumbers)
    fail("a ROC curve needs floating-point scores, but the predictions are {}", Type::of(predictions));
  if (batch.labels.empty()) return;
  checkColumns(columns_, batch.columns);
  columns_ = batch.columns;
  scores_.insert(scores_.end(), batch.scores.begin(), batch.scores.end());
  labels_.insert(labels_.end(), batch.labels.begin(), batch.labels.end());
}

double Roc::auc(int64_t label) const {
  if (label < 0 || label >= std::max<int64_t>(columns_, 2)) return NAN;
  if (columns_ == 1) label = 1;
  std::vector<double> own;
  std::vector<double> others;
  for (size_t i = 0; i < labels_.size(); ++i) {
    (labels_[i] == label ? own : others).push_back(scores_[(i * columns_) + std::min(label, columns_ - 1)]);
  }
  std::ranges::sort(others);
  double wins = 0;
  for (const double score : own) {
    const auto ties = std::ranges::equal_range(others, score);
    wins += static_cast<double>(ties.begin() - others.begin()) + (static_cast<double>(ties.size()) / 2);
  }
  return ratio(wins, own.size() * others.size());
}

double Roc::auc() const {
  std::vector<double> areas;
  for (int64_t label = 0; label < columns_; ++label) areas.push_back(auc(label));
  return definedMean(areas);
}

std::string Roc::toString() const { return fmt::format("ROC AUC {:.4f}\n", auc()); }

void RegressionEvaluation::add(const Tensor& labels, const Tensor& predictions) {
  if (withoutOnes(labels.shape()) != withoutOnes(predictions.shape())) failToFit(labels, predictions);
  if (predictions.size() == 0) return;
  checkColumns(std::ssize(columns_), columnsOf(predictions));
  columns_.resize(columnsOf(predictions));
  const std::vector<double> targets = toVector<double>(labels);
  const std::vector<double> guesses = toVector<double>(predictions);
  for (size_t i = 0; i < targets.size(); ++i) {
    if (i % columns_.size() == 0) ++rows_;
    Column& column = columns_[i % columns_.size()];
    const double error = guesses[i] - targets[i];
    column.squaredErrors += error * error;
    column.absoluteErrors += std::abs(error);
    // Welford's update, which a large mean costs no accuracy.
    const double deviation = targets[i] - column.labelMean;
    column.labelMean += deviation / static_cast<double>(rows_);
    column.squaredDeviations += deviation * (targets[i] - column.labelMean);
  }
}

double RegressionEvaluation::meanSquaredError() const {
  double total = 0;
  for (const Column& column : columns_) total += column.squaredErrors;
  return ratio(total, rows_ * std::ssize(columns_));
}

double RegressionEvaluation::rootMeanSquaredError() const { return std::sqrt(meanSquaredError()); }

double RegressionEvaluation::meanAbsoluteError() const {
  double total = 0;
  for (const Column& column : columns_) total += column.absoluteErrors;
  return ratio(total, rows_ * std::ssize(columns_));
}

double RegressionEvaluation::rSquared() const {
  double total = 0;
  for (const Column& column : columns_) total += 1 - ratio(column.squaredErrors, column.squaredDeviations);
  return ratio(total, columns_.size());
}

std::string RegressionEvaluation::toString() const {
  return fmt::format("MSE {:.5g}, RMSE {:.5g}, MAE {:.5g}, R² {:.4f}\n", meanSquaredError(), rootMeanSquaredError(),
                     meanAbsoluteError(), rSquared());
}

}  // namespace dodiff
