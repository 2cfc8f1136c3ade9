#pragma once

// Measures of how well predictions match labels. A measure that is undefined, such as any of no examples, is NaN.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <dodiff/tensor.h>

namespace dodiff {

/// A label that marks padding, or what else is not to be counted. Its predictions may be anything, even NaN.
struct IgnoreIndex {
  int64_t label = -100;
};

/// Gathers batches of labels and predictions, from `SameDiff::evaluate` or from its user.
class DODIFF_API Metric {
 public:
  virtual ~Metric() = default;

  /// Throws, and counts nothing, if the two do not fit each other or earlier batches.
  virtual void add(const Tensor& labels, const Tensor& predictions) = 0;
  /// A few lines for people.
  virtual std::string toString() const = 0;
};

/// For classification. Predictions are scores with the classes along the last axis, and labels are class numbers or
/// one-hot. A single score for each example stands for class 1 of two. Integer predictions are class numbers.
/// With further axes, such as one of tokens, each position is an example. Those with the ignored label, or with a
/// one-hot row of zeros, are skipped.
class DODIFF_API Evaluation : public Metric {
 public:
  /// A single score above the threshold predicts class 1. Give 0 for logits.
  explicit Evaluation(double threshold = 0.5, IgnoreIndex ignored = {}) : threshold_(threshold), ignored_(ignored) {}
  explicit Evaluation(IgnoreIndex ignored) : Evaluation(0.5, ignored) {}

  void add(const Tensor& labels, const Tensor& predictions) override;
  std::string toString() const override;

  int64_t exampleCount() const;
  int64_t classCount() const { return classCount_; }
  double accuracy() const;
  double precision(int64_t label) const;
  double recall(int64_t label) const;
  double f1(int64_t label) const;
  /// The mean over the classes that occur as a label or a prediction.
  double f1() const;
  /// An i64 matrix of counts, with a row for each label and a column for each prediction.
  Tensor confusionMatrix() const;

 private:
  struct Totals {
    int64_t labelled = 0;
    int64_t predicted = 0;
    int64_t correct = 0;
  };
  Totals totalsOf(int64_t label) const;

  double threshold_;
  IgnoreIndex ignored_;
  int64_t classCount_ = 0;
  std::map<int64_t, Totals> totals_;
  std::map<std::pair<int64_t, int64_t>, int64_t> confusion_;
};

/// The exact area under the ROC curve, of each class against the rest. It takes what `Evaluation` takes, and keeps
/// every score. With several classes, give probabilities: logits do not compare across examples.
class DODIFF_API Roc : public Metric {
 public:
  Roc() = default;
  explicit Roc(IgnoreIndex ignored) : ignored_(ignored) {}

  void add(const Tensor& labels, const Tensor& predictions) override;
  std::string toString() const override;

  /// The chance that an example of the class scores above one of another. A tie counts as a half.
  double auc(int64_t label) const;
  /// The mean over the classes for which that is defined.
  double auc() const;

 private:
  IgnoreIndex ignored_;
  int64_t columns_ = 0;
  std::vector<double> scores_;
  std::vector<int64_t> labels_;
};

/// For regression. Labels and predictions have the same shape, apart from axes of size 1. Each measure covers all
/// columns, which lie along the last axis of predictions that have several axes.
class DODIFF_API RegressionEvaluation : public Metric {
 public:
  /// Counts all labels, since any number may be a true one.
  RegressionEvaluation() = default;
  /// Skips the elements whose label is this.
  explicit RegressionEvaluation(IgnoreIndex ignored) : ignored_(ignored) {}

  void add(const Tensor& labels, const Tensor& predictions) override;
  std::string toString() const override;

  double meanSquaredError() const;
  double rootMeanSquaredError() const;
  double meanAbsoluteError() const;
  /// For each column, 1 - its mean squared error over the variance of its labels; and then the mean of these.
  double rSquared() const;

 private:
  struct Column {
    int64_t count = 0;
    double squaredErrors = 0;
    double absoluteErrors = 0;
    double labelMean = 0;
    double squaredDeviations = 0;
  };

  int64_t count() const;

  std::optional<IgnoreIndex> ignored_;
  std::vector<Column> columns_;
};

}  // namespace dodiff
