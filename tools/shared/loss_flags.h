#pragma once

#include <map>
#include <optional>
#include <string>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// --loss, --attach-loss, --output and --labels.
class LossFlags {
 public:
  struct Scores {
    std::string text;
    std::map<std::string, double> figures;
  };

  void declare(CLI::App& app);
  /// Sets the model's loss, if the flags name or attach one. Its outputs stay as they are.
  void applyTo(SameDiff& model, const TensorMap& data) const;
  /// Compares the predictions with the labels. Empty if the flags do not tell what the predictions are.
  Scores score(const SameDiff& model, const TensorMap& data) const;

 private:
  SDVariable predictions(const SameDiff& model) const;
  const Tensor& labelsIn(const TensorMap& data) const;
  SDVariable attachLoss(SameDiff& model, const TensorMap& data) const;

  std::optional<std::string> name_;
  std::optional<std::string> kind_;
  std::optional<std::string> output_;
  std::string labels_ = "label";
};

}  // namespace dodiff::tools
