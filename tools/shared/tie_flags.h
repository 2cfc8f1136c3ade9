#pragma once

#include <string>
#include <vector>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// --tie and --untie.
class TieFlags {
 public:
  void declare(CLI::App& app);
  /// Unties first, so that some of the copies can be tied again.
  void applyTo(SameDiff& model) const;

 private:
  std::vector<std::string> tied_;
  std::vector<std::string> untied_;
};

}  // namespace dodiff::tools
