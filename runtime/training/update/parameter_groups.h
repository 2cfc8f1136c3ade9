#pragma once

#include <dodiff/training.h>

#include "graph/graph.h"

namespace dodiff {

/// The settings that hold for one variable.
struct VariableSettings {
  /// The fraction of the variable that weight decay removes in a step with this learning rate.
  double decayAt(double rate) const { return (decayPerRate * rate) + fixedDecay; }
  bool hasDecay() const { return decayPerRate > 0 || fixedDecay > 0; }

  /// Its index among the configuration's groups. Absent if it is in none.
  std::optional<size_t> group;
  Updater updater;
  double l1 = 0;
  double l2 = 0;
  double decayPerRate = 0;
  double fixedDecay = 0;
};

VariableSettings settingsFor(const TrainingConfig& config, const Graph& graph, ValueId variable);

/// Throws if a group has no variable.
void checkGroups(const TrainingConfig& config, const Graph& graph);

/// For a graph that has lost variables. Returns whether there were any such groups.
bool dropEmptyGroups(TrainingConfig& config, const Graph& graph);

/// Lets the patterns that are just the old name follow a variable to its new one. Returns whether there were any.
bool followRename(TrainingConfig& config, const std::string& oldName, const std::string& newName);

}  // namespace dodiff
