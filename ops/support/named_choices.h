#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include <fmt/ranges.h>

#include "graph/op_def.h"
#include "graph/support/fail.h"

namespace dodiff {

/// A text attribute that holds a value of an enum, whose names are listed in the enum's order.
template <class Enum, size_t count>
struct NamedChoices {
  Attributes::Entry entry(Enum value) const {
    const auto index = static_cast<size_t>(value);
    if (index >= count) fail("the {} must be one of {}", attribute, names);
    return {std::string(attribute), std::string(names[index])};
  }
  /// Throws if the node has another text.
  Enum of(const NodeContext& c) const { return of(c.attributes()); }
  Enum of(const Attributes& attributes) const {
    const auto& name = attributes.get<std::string>(attribute);
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) fail("its {} is {:?}, but must be one of {}", attribute, name, names);
    return static_cast<Enum>(found - names.begin());
  }

  std::string_view attribute;
  std::array<std::string_view, count> names;
};

}  // namespace dodiff
