#include <algorithm>
#include <cmath>
#include <span>

#include <fmt/ranges.h>

#include <dodiff/evaluation.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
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

int64_t classNumber(double number, double limit, std::string_view kind) {
  if (number < 0 || number >= limit || number != std::floor(number))
    fail("the {} {} is not a class number below {}", kind, number, limit);
  return static_cast<int64_t>(number);
}

/// A tensor's elements as rows of numbers. It converts one row at a time: a language model's logits are large.
class Rows {
 public:
  Rows(const Tensor& tensor, int64_t columns)
      : tensor_(tensor.castTo(isFloat(tensor.dataType()) && tensor.dataType() != DType::f64 ? DType::f32 : DType::f64)),
        row_(columns) {}

  size_t count() const { return tensor_.size() / row_.size(); }
  /// It lasts until the next call.
  std::span<const double> operator[](size_t row) {
    if (tensor_.dataType() == DType::f64) return tensor_.values<double>().subspan(row * row_.size(), row_.size());
    std::ranges::copy(tensor_.values<float>().subspan(row * row_.size(), row_.size()), row_.begin());
    return row_;
  }

 private:
  Tensor tensor_;
  std::vector<double> row_;
};

int64_t largestOf(std::span<const double> row) { return std::ranges::max_element(row) - row.begin(); }

/// A batch of a classifier's results, with a row of scores and a class number for each example that counts.
struct Classified {
  static constexpr double kMaxClasses = 1 << 30;

  Classified(const Tensor& given, const Tensor& predictions, IgnoreIndex ignored)
      : areNumbers(!isFloat(predictions.dataType())),
        columns(areNumbers ? 1 : columnsOf(predictions)),
        scores(predictions, predictions.size() > 0 ? columns : 1) {
    if (columns == 0) failToFit(given, predictions);
    Sizes examples = predictions.shape();
    if (columns > 1) examples.pop_back();
    if (withoutOnes(given.shape()) == withoutOnes(examples)) {
      takeNumbers(toVector<double>(given), static_cast<double>(ignored.label));
    } else if (given.shape() == predictions.shape()) {
      takeOneHot(Rows(given, given.size() > 0 ? columns : 1), static_cast<double>(ignored.label));
    } else {
      failToFit(given, predictions);
    }
    for (const size_t row : rows) {
      if (std::ranges::any_of(scores[row], [](double score) { return std::isnan(score); })) fail("a prediction is NaN");
    }
  }

  void takeNumbers(const std::vector<double>& numbers, double ignored) {
    const double limit = areNumbers ? kMaxClasses : std::max(static_cast<double>(columns), 2.0);
    for (size_t row = 0; row < numbers.size(); ++row) {
      if (numbers[row] == ignored) continue;
      rows.push_back(row);
      labels.push_back(classNumber(numbers[row], limit, "label"));
    }
  }

  /// The ignored label stands for a column if it is one, and may otherwise fill a row.
  void takeOneHot(Rows oneHot, double ignored) {
    const bool isColumn = ignored >= 0 && ignored < static_cast<double>(columns);
    for (size_t row = 0; row < oneHot.count(); ++row) {
      const std::span<const double> shares = oneHot[row];
      const int64_t fillers = isColumn ? 0 : std::ranges::count(shares, ignored);
      if (fillers > 0 && fillers < columns) {
        fail("a one-hot row holds the ignored label {}; if each label has one score, give the scores a last axis of 1",
             ignored);
      }
      const int64_t label = largestOf(shares);
      if (fillers > 0 || std::ranges::count(shares, 0) == columns || static_cast<double>(label) == ignored) continue;
      rows.push_back(row);
      labels.push_back(label);
    }
  }

  std::vector<int64_t> predicted(double threshold) {
    return mapped(rows, [&](size_t row) -> int64_t {
      if (areNumbers) return classNumber(scores[row][0], kMaxClasses, "prediction");
      if (columns > 1) return largestOf(scores[row]);
      return scores[row][0] > threshold ? 1 : 0;
    });
  }

  bool areNumbers;
  int64_t columns;
  Rows scores;
  /// The rows of `scores` that count, and their labels.
  std::vector<size_t> rows;
  std::vector<int64_t> labels;
};

void checkColumns(int64_t earlier, int64_t now) {
  if (earlier > 0 && earlier != now) fail("the predictions have {} columns, but earlier ones had {}", now, earlier);
}

}  // namespace

void Evaluation::add(const Tensor& labels, const Tensor& predictions) {
  Classified batch(labels, predictions, ignored_);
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
  Classified batch(labels, predictions, ignored_);
  if (batch.areNumbers)
    fail("a ROC curve needs floating-point scores, but the predictions are {}", Type::of(predictions));
  if (batch.labels.empty()) return;
  checkColumns(columns_, batch.columns);
  columns_ = batch.columns;
  for (const size_t row : batch.rows) std::ranges::copy(batch.scores[row], std::back_inserter(scores_));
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
    if (ignored_ && targets[i] == static_cast<double>(ignored_->label)) continue;
    Column& column = columns_[i % columns_.size()];
    ++column.count;
    const double error = guesses[i] - targets[i];
    column.squaredErrors += error * error;
    column.absoluteErrors += std::abs(error);
    // Welford's update, which a large mean costs no accuracy.
    const double deviation = targets[i] - column.labelMean;
    column.labelMean += deviation / static_cast<double>(column.count);
    column.squaredDeviations += deviation * (targets[i] - column.labelMean);
  }
}

int64_t RegressionEvaluation::count() const {
  int64_t total = 0;
  for (const Column& column : columns_) total += column.count;
  return total;
}

double RegressionEvaluation::meanSquaredError() const {
  double total = 0;
  for (const Column& column : columns_) total += column.squaredErrors;
  return ratio(total, count());
}

double RegressionEvaluation::rootMeanSquaredError() const { return std::sqrt(meanSquaredError()); }

double RegressionEvaluation::meanAbsoluteError() const {
  double total = 0;
  for (const Column& column : columns_) total += column.absoluteErrors;
  return ratio(total, count());
}

double RegressionEvaluation::rSquared() const {
  double total = 0;
  int64_t used = 0;
  for (const Column& column : columns_) {
    if (column.count == 0) continue;
    total += 1 - ratio(column.squaredErrors, column.squaredDeviations);
    ++used;
  }
  return ratio(total, used);
}

std::string RegressionEvaluation::toString() const {
  return fmt::format("MSE {:.5g}, RMSE {:.5g}, MAE {:.5g}, R² {:.4f}\n", meanSquaredError(), rootMeanSquaredError(),
                     meanAbsoluteError(), rSquared());
}

}  // namespace dodiff
