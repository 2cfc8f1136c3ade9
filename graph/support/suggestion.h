#pragma once

// It needs nothing else of dodiff, so the tools may include it too.

#include <algorithm>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

namespace dodiff {

/// The fewest letters to add, drop or change. Case does not count.
inline size_t editDistance(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  std::vector<size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : a) {
    size_t diagonal = costs[0]++;
    for (size_t i = 1; i < costs.size(); ++i) {
      const size_t changed = diagonal + (lower(letter) == lower(b[i - 1]) ? 0 : 1);
      diagonal = costs[i];
      costs[i] = std::min({changed, costs[i] + 1, costs[i - 1] + 1});
    }
  }
  return costs.back();
}

/// The end of a message about an unknown name, such as `; did you mean "loss"?`. Empty if no known one is close.
std::string suggestion(std::string_view name, auto&& known) {
  constexpr size_t kLongestName = 200;
  size_t fewest = std::min((name.size() / 3) + 2, name.size());
  std::string text;
  for (const std::string_view candidate : known) {
    if (std::max(name.size(), candidate.size()) > kLongestName) continue;
    // The last part of a path counts as a near miss.
    const bool isPart = candidate.ends_with(fmt::format("/{}", name));
    if (const size_t edits = isPart ? 1 : editDistance(name, candidate); edits < fewest) {
      fewest = edits;
      text = fmt::format("; did you mean {:?}?", candidate);
    }
  }
  return text;
}

}  // namespace dodiff
