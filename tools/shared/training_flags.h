#pragma once

#include <map>
#include <string>
#include <vector>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// How long to train, which variables, and all that goes into a `TrainingConfig`.
class TrainingFlags {
 public:
  void declare(CLI::App& app);
  /// Changes what the flags name, and leaves the rest of the model's stored configuration.
  void applyTo(SameDiff& model, const TensorMap& data, int rankCount) const;

  std::optional<int64_t> steps;
  std::optional<int64_t> epochs;

 private:
  TrainingSettings settings() const;
  void chooseVariables(SameDiff& model) const;
  int64_t durationOf(const TrainingConfig& config, int64_t examples) const;

  /// By the name of the setting, whose order lets a kind come before its details.
  std::map<std::string, std::string> named_;
  std::vector<std::string> assignments_;
  std::vector<std::string> groupRates_;
  std::vector<std::string> wrt_;
  std::vector<std::string> frozen_;
  bool adoptsAverage_ = false;
};

}  // namespace dodiff::tools
