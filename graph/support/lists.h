#pragma once

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <vector>

namespace dodiff {

/// The items from `begin` up to `end`, or to the last.
template <std::ranges::random_access_range List>
auto partOf(const List& list, size_t begin, size_t end = SIZE_MAX) {
  const auto at = [&](size_t index) { return list.begin() + static_cast<ptrdiff_t>(std::min(index, list.size())); };
  return std::vector<std::ranges::range_value_t<List>>(at(begin), at(end));
}

template <class List, class... Others>
List joined(List first, const Others&... others) {
  (first.insert(first.end(), others.begin(), others.end()), ...);
  return first;
}

/// What `function` makes of each item.
template <class List, class Function>
auto mapped(const List& list, const Function& function) {
  std::vector<std::decay_t<std::invoke_result_t<Function, std::ranges::range_reference_t<const List>>>> results;
  results.reserve(list.size());
  for (const auto& item : list) results.push_back(function(item));
  return results;
}

}  // namespace dodiff
