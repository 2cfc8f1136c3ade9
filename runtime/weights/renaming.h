#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>

namespace dodiff {

/// The change of prefix, as a rule for `renaming`, that turns the most of the names into keys. Nothing if no name ends
/// as a key does.
std::optional<std::pair<std::string, std::string>> bestChangeOfPrefix(std::span<const std::string> names,
                                                                      std::span<const std::string> keys);

}  // namespace dodiff
