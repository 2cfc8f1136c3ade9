#include "runtime/training/update/parameter_groups.h"

#include <algorithm>
#include <set>

#include "graph/model/patterns.h"
#include "graph/support/fail.h"
#include "graph/walk.h"

namespace dodiff {
namespace {

std::optional<size_t> groupOf(const TrainingConfig& config, const Graph& graph, ValueId variable) {
  for (size_t i = 0; i < config.groups.size(); ++i) {
    if (matchesPattern(config.groups[i].pattern, graph, variable)) return i;
  }
  return std::nullopt;
}

}  // namespace

VariableSettings settingsFor(const TrainingConfig& config, const Graph& graph, ValueId variable) {
  VariableSettings settings{.group = groupOf(config, graph, variable)};
  const ParameterGroup group = settings.group ? config.groups[*settings.group] : ParameterGroup{};
  settings.updater = group.updater.value_or(config.updater);
  const auto matches = [&](const std::string& pattern) { return matchesPattern(pattern, graph, variable); };
  if (std::ranges::any_of(config.unregularized, matches)) return settings;

  settings.l1 = group.l1.value_or(config.l1);
  settings.l2 = group.l2.value_or(config.l2);
  (config.decayFollowsRate ? settings.decayPerRate : settings.fixedDecay) =
      group.weightDecay.value_or(config.weightDecay);
  const auto* adamW = std::get_if<AdamW>(&settings.updater);
  if (adamW != nullptr && !group.weightDecay) settings.decayPerRate += adamW->weightDecay;
  return settings;
}

void checkGroups(const TrainingConfig& config, const Graph& graph) {
  if (config.groups.empty()) return;
  const ValueIds variables = leaves(graph, kVariable);
  for (size_t i = 0; i < config.groups.size(); ++i) {
    const std::string& pattern = config.groups[i].pattern;
    const ValueIds matching = withContext([] { return "a parameter group"; },
                                          [&] { return valuesMatching(pattern, graph, variables, "variable"); });
    if (std::ranges::any_of(matching, [&](ValueId variable) { return groupOf(config, graph, variable) == i; }))
      continue;
    fail("the parameter group {:?} is empty, since earlier ones such as {:?} take all its variables; put it first",
         pattern, config.groups[groupOf(config, graph, matching[0]).value()].pattern);
  }
}

bool dropEmptyGroups(TrainingConfig& config, const Graph& graph) {
  if (config.groups.empty()) return false;
  std::set<std::string> used;
  for (const ValueId variable : leaves(graph, kVariable)) {
    if (const std::optional<size_t> group = groupOf(config, graph, variable))
      used.insert(config.groups[*group].pattern);
  }
  return std::erase_if(config.groups, [&](const ParameterGroup& group) { return !used.contains(group.pattern); }) > 0;
}

bool followRename(TrainingConfig& config, const std::string& oldName, const std::string& newName) {
  bool hasChanged = false;
  const auto follow = [&](std::string& pattern) {
    if (pattern != oldName) return;
    pattern = newName;
    hasChanged = true;
  };
  std::ranges::for_each(config.unregularized, follow);
  std::ranges::for_each(config.groups, follow, &ParameterGroup::pattern);
  return hasChanged;
}

}  // namespace dodiff
