#pragma once

// The TorchScript exporter names a node after the modules that were being called, as in "/layer1/layer1.0/conv1/Conv".
// That is not yet a module's path:
// - A numbered child repeats the name of its parent.
// - A module that is never called, such as a ModuleDict, is left out.
// - A scope that was used before, as by a module's second call, gains "_1", "_2" and so on.

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace dodiff::onnx_ops {

/// Such as {"layer1", "0", "conv1"}.
using CallScope = std::vector<std::string>;

/// Nothing if the name is not of that kind.
std::optional<CallScope> callScopeOf(std::string_view nodeName);

/// Whether `later` may be a further call of the module that `first` has called.
bool repeats(const CallScope& later, const CallScope& first);

/// Whether the module may be the one that the scope calls, or may lie within that one.
bool liesIn(std::string_view module, const CallScope& scope);

/// Finds the modules that scopes leave out, from the parameters that have kept their keys.
class ModulePaths {
 public:
  /// A node of this scope reads a parameter of this module.
  void learn(const CallScope& scope, std::string_view module);
  std::string of(const CallScope& scope) const;

 private:
  /// A scope has several if it stands for modules of one name.
  std::map<CallScope, std::set<std::string>> paths_;
};

}  // namespace dodiff::onnx_ops
