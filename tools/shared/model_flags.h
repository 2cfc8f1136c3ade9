#pragma once

#include <string>
#include <vector>

#include <dodiff/samediff.h>

#include "tools/shared/lora_flags.h"
#include "tools/shared/tie_flags.h"
#include "tools/shared/tool.h"

namespace dodiff::tools {

/// MODEL, --mmap, --grad, --jacobian, --hessian, --wrt, and the flags for shared weights and adapters.
class ModelFlags {
 public:
  void declare(CLI::App& app);

  /// The model, whose outputs are the chosen ones or else its own, followed by the derivatives that the flags ask for.
  SameDiff load(const std::vector<std::string>& chosenOutputs = {}) const;

 private:
  /// Returns their names.
  std::vector<std::string> addDerivatives(const SameDiff& model) const;

  std::string path_;
  LoadOptions loadOptions_;
  TieFlags tieFlags_;
  LoraFlags loraFlags_;
  std::vector<std::string> gradientsOf_;
  std::vector<std::string> jacobiansOf_;
  std::vector<std::string> hessiansOf_;
  std::vector<std::string> wrt_;
};

}  // namespace dodiff::tools
