#pragma once

#include <map>
#include <optional>
#include <string>

#include <dodiff/loss.h>
#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// --loss, --attach-loss, --output, --labels, --ignore-label and --pad.
class LossFlags {
 public:
  struct Scores {
    std::string text;
    std::map<std::string, double> figures;
  };

  void declare(CLI::App& app);
  /// Sets the model's loss, if the flags name or attach one. Its outputs stay as they are.
  void applyTo(SameDiff& model, const TensorMap& data);
  /// Whether the flags make the loss or the scores read this array.
  bool readsLabels(const std::string& array) const { return (kind_ || output_) && array == labels_; }
  /// Throws if an attached loss takes the labels for probabilities, and one is none. `fit` checks class numbers.
  void checkLabels(const TensorMap& data) const;
  /// Gives ragged arrays their padding values, once the flags are applied to the model.
  void addPadding(TensorMap& data) const;
  /// Compares the predictions with the labels. Empty if the flags do not tell what the predictions are.
  Scores score(const SameDiff& model, const TensorMap& data) const;

 private:
  SDVariable predictions(const SameDiff& model) const;
  const Tensor& labelsIn(const TensorMap& data) const;
  SDVariable labelsFor(SameDiff& model, const TensorMap& data, DType dtype) const;
  /// The labels, in the shape and type of `values`.
  SDVariable labelsLike(const SDVariable& values, SameDiff& model, const TensorMap& data) const;
  /// Where those are neither padding nor `ignored`. Empty if all count.
  SDVariable countedLike(const SDVariable& values, SameDiff& model, const TensorMap& data,
                         std::optional<int64_t> ignored);
  int64_t ignoredClass() const { return ignored_.value_or(IgnoreIndex().label); }
  SDVariable attachLoss(SameDiff& model, const TensorMap& data);
  /// The labels are class numbers, or a distribution for each example.
  SDVariable crossEntropy(const loss::Logits& logits, SameDiff& model, const TensorMap& data);

  std::optional<std::string> name_;
  std::optional<std::string> kind_;
  std::optional<std::string> output_;
  std::string labels_ = "label";
  std::optional<int64_t> ignored_;
  std::vector<std::pair<std::string, double>> padding_;
  /// Whether the attached loss skips the labels' padding by their lengths, so that any value may pad them.
  bool masksByLengths_ = false;
  bool isBinary_ = false;
  /// Whether the labels of the attached cross-entropy are a distribution for each example.
  bool hasShares_ = false;
  /// What the scores are of, if a cross-entropy is attached.
  SDVariable probabilities_;
};

}  // namespace dodiff::tools
