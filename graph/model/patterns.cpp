#include "graph/model/patterns.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <ranges>
#include <tuple>

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "graph/model/aliases.h"
#include "graph/support/fail.h"

namespace dodiff {
namespace {

/// The fewest letters to add, drop or change for the pattern to match some part of the name. Case does not count.
size_t editsToMatch(std::string_view pattern, std::string_view name) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  // For each end within the name. A match may begin anywhere.
  std::vector<size_t> costs(name.size() + 1);
  for (const char letter : pattern) {
    size_t diagonal = costs[0];
    if (letter != '*') ++costs[0];
    for (size_t i = 1; i < costs.size(); ++i) {
      const bool fits = letter == '?' || lower(letter) == lower(name[i - 1]);
      const size_t changed = std::exchange(diagonal, costs[i]) + (fits ? 0 : 1);
      costs[i] = letter == '*' ? std::min(costs[i], costs[i - 1]) : std::min({changed, costs[i] + 1, costs[i - 1] + 1});
    }
  }
  return std::ranges::min(costs);
}

}  // namespace

bool matchesPattern(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool matchesPattern(const std::string& pattern, const Graph& graph, ValueId value) {
  return matchesPattern(pattern, graph.name(value)) ||
         std::ranges::any_of(graph.names().aliasesOf(value), [&](const Alias& alias) {
           return matchesPattern(pattern, alias.name) || matchesPattern(pattern, std::string(keyOf(alias)));
         });
}

std::string nearestNames(const std::string& pattern, std::span<const std::string> names) {
  constexpr size_t kLongestName = 400;
  constexpr size_t kShown = 3;
  const size_t letters = pattern.size() - std::ranges::count(pattern, '*');
  // Of those that need as many edits, the shortest have the least that the pattern does not account for.
  std::vector<std::tuple<size_t, size_t, size_t>> ranked;
  for (size_t i = 0; i < names.size(); ++i) {
    if (std::max(pattern.size(), names[i].size()) > kLongestName) continue;
    if (const size_t edits = editsToMatch(pattern, names[i]); edits < std::min((letters / 3) + 2, letters))
      ranked.emplace_back(edits, names[i].size(), i);
  }
  std::ranges::sort(ranked);
  std::vector<std::string> shown;
  for (const auto& [edits, length, index] : ranked | std::views::take(kShown)) {
    if (edits == std::get<0>(ranked[0])) shown.push_back(fmt::format("{:?}", names[index]));
  }
  if (shown.size() == 1) return fmt::format("; did you mean {}?", shown[0]);
  return shown.empty() ? "" : fmt::format("; the nearest are {}", fmt::join(shown, ", "));
}

std::string nearestNames(const std::string& pattern, const Graph& graph, std::span<const ValueId> values) {
  std::vector<std::string> names;
  for (const ValueId value : values) {
    if (graph.names().isChosen(value)) names.push_back(graph.name(value));
    for (const Alias& alias : graph.names().aliasesOf(value)) names.push_back(alias.name);
  }
  return nearestNames(pattern, names);
}

ValueIds valuesMatching(const std::string& pattern, const Graph& graph, std::span<const ValueId> candidates,
                        std::string_view kind) {
  ValueIds found;
  std::ranges::copy_if(candidates, std::back_inserter(found),
                       [&](ValueId value) { return matchesPattern(pattern, graph, value); });
  if (found.empty()) fail("no {} matches {:?}{}", kind, pattern, nearestNames(pattern, graph, candidates));
  return found;
}

}  // namespace dodiff
