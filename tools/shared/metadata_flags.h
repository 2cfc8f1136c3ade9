#pragma once

#include <functional>
#include <string>
#include <vector>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// The flags that change what a model says about itself.
class MetadataFlags {
 public:
  void declare(CLI::App& app);
  bool areGiven() const { return !edits_.empty() || !properties_.empty() || !removed_.empty(); }
  /// Throws if a property that is to be removed is not there.
  void applyTo(SameDiff& model) const;

 private:
  template <class T>
  CLI::Option* addField(CLI::App& app, const std::string& flag, T Metadata::* field, const std::string& help);

  std::vector<std::function<void(Metadata&)>> edits_;
  std::vector<std::string> properties_;
  std::vector<std::string> removed_;
};

}  // namespace dodiff::tools
