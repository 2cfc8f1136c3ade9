#include <fmt/ranges.h>

#include <dodiff/weights.h>

#include "graph/support/lists.h"

namespace dodiff {

std::string WeightReport::toString() const {
  constexpr size_t kShown = 4;
  std::string text = fmt::format("loaded {} weight{}", loaded.size(), loaded.size() == 1 ? "" : "s");
  const auto list = [&](std::string_view title, const std::vector<std::string>& items, std::string_view separator) {
    if (items.empty()) return;
    text += fmt::format("\n{} {}:{}{}", items.size(), title, separator, fmt::join(partOf(items, 0, kShown), separator));
    if (items.size() > kShown) text += fmt::format("{}and {} more", separator, items.size() - kShown);
  };
  const auto inQuotes = [](const std::string& name) { return fmt::format("{:?}", name); };
  list("missing from the file", mapped(missing, inQuotes), " ");
  list("unused", mapped(unused, inQuotes), " ");
  list("mismatched", mapped(mismatched, [&](const auto& item) { return inQuotes(item.first) + ' ' + item.second; }),
       "\n  ");
  if (suggestedRule) {
    text += fmt::format("\nmore would match if {:?} were renamed to {:?}", suggestedRule->first, suggestedRule->second);
  }
  return text;
}

}  // namespace dodiff
