#include "runtime/weights/renaming.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/str_split.h>

#include <dodiff/weights.h>

#include "graph/support/fail.h"

namespace dodiff {
namespace {

/// The texts between the stars of a pattern.
using Literals = std::vector<std::string>;

/// What each star stands for, which is as little as it can be. Nothing unless the pattern matches.
std::optional<std::vector<std::string_view>> starsIn(std::string_view name, const Literals& literals) {
  if (literals.size() == 1) return name == literals[0] ? std::optional(std::vector<std::string_view>()) : std::nullopt;
  if (!name.starts_with(literals.front())) return std::nullopt;
  name.remove_prefix(literals.front().size());
  if (!name.ends_with(literals.back())) return std::nullopt;
  name.remove_suffix(literals.back().size());
  std::vector<std::string_view> stars;
  for (const std::string& literal : std::span(literals).subspan(1, literals.size() - 2)) {
    const size_t place = name.find(literal);
    if (place == std::string_view::npos) return std::nullopt;
    stars.push_back(name.substr(0, place));
    name.remove_prefix(place + literal.size());
  }
  stars.push_back(name);
  return stars;
}

/// The name itself, and what follows each dot and slash in it.
std::vector<std::string_view> endingsOf(std::string_view name) {
  constexpr size_t kMostParts = 32;
  std::vector<std::string_view> endings = {name};
  for (size_t i = 0; i < name.size() && endings.size() < kMostParts; ++i) {
    if (name[i] == '.' || name[i] == '/') endings.push_back(name.substr(i + 1));
  }
  return endings;
}

}  // namespace

Renaming renaming(const std::vector<std::pair<std::string, std::string>>& rules) {
  std::vector<std::pair<Literals, Literals>> parsed;
  for (const auto& [from, to] : rules) {
    const auto& [before, after] = parsed.emplace_back(absl::StrSplit(from, '*'), absl::StrSplit(to, '*'));
    if (after.size() > before.size()) fail("cannot rename {:?} to {:?}, which has more stars", from, to);
  }
  return [parsed](std::string name) {
    for (const auto& [before, after] : parsed) {
      const std::optional<std::vector<std::string_view>> stars = starsIn(name, before);
      if (!stars) continue;
      std::string next = after[0];
      for (size_t i = 1; i < after.size(); ++i) next.append((*stars)[i - 1]).append(after[i]);
      name = std::move(next);
    }
    return name;
  };
}

std::optional<std::pair<std::string, std::string>> bestChangeOfPrefix(std::span<const std::string> names,
                                                                      std::span<const std::string> keys) {
  // An ending that more keys have, such as "weight", says little.
  constexpr ptrdiff_t kMostKeys = 8;
  std::multimap<std::string_view, std::string_view> prefixes;
  for (const std::string_view key : keys) {
    for (const std::string_view ending : endingsOf(key))
      prefixes.emplace(ending, key.substr(0, key.size() - ending.size()));
  }
  std::map<std::pair<std::string_view, std::string_view>, size_t> votes;
  for (const std::string_view name : names) {
    const std::vector<std::string_view> endings = endingsOf(name);
    const auto longest = std::ranges::find_if(endings, [&](std::string_view end) { return prefixes.contains(end); });
    if (longest == endings.end()) continue;
    const auto [first, end] = prefixes.equal_range(*longest);
    const std::string_view prefix = name.substr(0, name.size() - longest->size());
    if (std::distance(first, end) > kMostKeys) continue;
    for (const auto& [ending, wanted] : std::ranges::subrange(first, end)) {
      // That both end in "weight" is no sign that they are one.
      const bool sharesModule = longest + 1 != endings.end() || prefix.empty() || wanted.empty();
      if (prefix != wanted && sharesModule) ++votes[{prefix, wanted}];
    }
  }
  const auto best = std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; });
  if (best == votes.end()) return std::nullopt;
  return std::pair(std::string(best->first.first) + '*', std::string(best->first.second) + '*');
}

}  // namespace dodiff
