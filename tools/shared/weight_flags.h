#pragma once

#include <string>
#include <vector>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// --weights, and the flags that choose and rename the weights of a file.
class WeightFlags {
 public:
  void declare(CLI::App& app);
  /// Loads the files in turn. What does not match is reported on stderr.
  void applyTo(SameDiff& model) const;

  /// Whether the path is that of a file of weights, and not of a model.
  static bool isForWeights(const std::string& path);
  /// The renaming applies backwards.
  void save(const SameDiff& model, const std::string& path) const;

 private:
  std::vector<std::string> files_;
  /// Each is FROM=TO.
  std::vector<std::string> rules_;
  LoadWeightsOptions options_;
};

}  // namespace dodiff::tools
