#include "graph/attributes.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/support/special_members.h"
#include "graph/tensor/type.h"

namespace dodiff {
namespace {

// In the order of Attribute.
constexpr std::array kKindNames = {"a bool",          "an integer",         "a real",         "a string",
                                   "an element type", "a list of integers", "a list of reals"};

}  // namespace

Attribute::Attribute(const variant& value) : variant(value) {}
DODIFF_DEFINE_SPECIAL_MEMBERS(Attribute);

Attributes::Attributes() = default;
Attributes::Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}
DODIFF_DEFINE_SPECIAL_MEMBERS(Attributes);

std::string toString(const Attribute& attribute) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, std::string>) {
          return fmt::format("{:?}", value);
        } else if constexpr (std::ranges::range<T>) {
          return fmt::format("[{}]", fmt::join(value, ","));
        } else {
          return fmt::format("{}", value);
        }
      },
      attribute);
}

std::string toString(const Attributes& attributes) {
  std::string text;
  for (const auto& [name, value] : attributes) text += (text.empty() ? "" : ", ") + name + "=" + toString(value);
  return text;
}

void Attributes::set(std::string_view name, Attribute value) {
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  if (entry == entries_.end()) {
    entries_.emplace_back(name, std::move(value));
  } else {
    entry->second = std::move(value);
  }
}

Attributes Attributes::overriddenBy(const Attributes& given) const {
  Attributes result = *this;
  for (const auto& [name, value] : given) {
    if (const size_t kind = at(name).index(); kind != value.index()) {
      fail("the attribute {:?} must be {}, not {}", name, kKindNames.at(kind), kKindNames.at(value.index()));
    }
    result.set(name, value);
  }
  return result;
}

const Attribute& Attributes::at(std::string_view name) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  if (entry == entries_.end()) fail("there is no attribute {:?}", name);
  return entry->second;
}

}  // namespace dodiff
