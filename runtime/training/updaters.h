#pragma once

#include <dodiff/training.h>

#include "graph/op_def.h"

namespace dodiff {

/// An updater as a piece of graph, so that it fuses with the gradients.
struct UpdateRule {
  /// How many tensors it keeps for each variable. They have the variable's shape, and start as zeros.
  size_t stateCount = 0;
  /// The factor of step t, counted from 1. It is fed, so that a change compiles nothing.
  std::function<double(int64_t t)> rate;
  /// Returns what to subtract from the variable, and replaces the state by the next one.
  std::function<SDVariable(const SDVariable& gradient, const SDVariable& rate, Variables& state)> change;
};

/// Throws if a setting is out of range.
UpdateRule ruleOf(const Updater& updater);

}  // namespace dodiff
