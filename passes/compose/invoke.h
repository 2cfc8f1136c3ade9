#pragma once

#include <map>
#include <string>

#include "graph/model/model.h"

namespace dodiff {

struct Invocation {
  const Model& callee;
  /// For values of the callee, those of the caller that stand for them.
  std::map<ValueId, ValueId> inputs;
  ValueIds outputs;
  /// Empty, or with a slash at its end.
  std::string scope;
  bool isFrozen = false;
};

/// Copies the callee's nodes into the caller, and returns what its outputs have become. If it throws, it adds nothing.
///
/// Variables and named constants are shared by their names under the scope. The two models may be the same one, which
/// then shares all its leaves.
ValueIds inlineCall(Model& caller, const Invocation& call);

}  // namespace dodiff
