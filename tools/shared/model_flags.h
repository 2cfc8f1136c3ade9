#pragma once

#include <string>
#include <vector>

#include <dodiff/samediff.h>

#include "tools/shared/lora_flags.h"
#include "tools/shared/tie_flags.h"
#include "tools/shared/tool.h"
#include "tools/shared/weight_flags.h"

namespace dodiff::tools {

/// MODEL, --mmap, --shape, --grad, --jacobian, --hessian, --wrt, and the flags for weights and adapters.
class ModelFlags {
 public:
  void declare(CLI::App& app);

  /// The model, whose outputs are the chosen ones or else its own, followed by the derivatives that the flags ask for.
  SameDiff load(const std::vector<std::string>& chosenOutputs = {}) const;
  const WeightFlags& weightFlags() const { return weightFlags_; }

 private:
  /// Returns their names.
  std::vector<std::string> addDerivatives(const SameDiff& model) const;

  std::string path_;
  LoadOptions loadOptions_;
  TieFlags tieFlags_;
  WeightFlags weightFlags_;
  LoraFlags loraFlags_;
  std::vector<std::string> gradientsOf_;
  std::vector<std::string> jacobiansOf_;
  std::vector<std::string> hessiansOf_;
  std::vector<std::string> wrt_;
};

}  // namespace dodiff::tools
