#pragma once

#include <optional>
#include <string>
#include <vector>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// --quantize and its settings.
class QuantizeFlags {
 public:
  void declare(CLI::App& app);
  /// Returns a report for people, which is empty without --quantize.
  std::string applyTo(SameDiff& model) const;

 private:
  bool isWanted_ = false;
  QuantizeOptions options_;
  std::optional<std::string> dataPath_;
};

}  // namespace dodiff::tools
