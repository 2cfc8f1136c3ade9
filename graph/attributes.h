#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <dodiff/dtype.h>
#include <dodiff/export.h>
#include <dodiff/sdvariable.h>

namespace dodiff {

/// A setting of a node that is fixed when the graph is built. Tensors are operands, never attributes.
struct Attribute : AttributeValue {
  using variant::variant;
  explicit Attribute(const variant& value);
  DODIFF_DECLARE_SPECIAL_MEMBERS(Attribute);
};

std::string toString(const Attribute& attribute);

/// A few named attributes, in the order of the op's schema.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);
  DODIFF_DECLARE_SPECIAL_MEMBERS(Attributes);

  /// The op's schema guarantees the name and the type.
  template <class T>
  const T& get(std::string_view name) const {
    return std::get<T>(at(name));
  }
  void set(std::string_view name, Attribute value);

  /// These defaults, with `given` written over them. Throws if one is not among them or has another type.
  Attributes overriddenBy(const Attributes& given) const;

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  bool empty() const { return entries_.empty(); }

 private:
  const Attribute& at(std::string_view name) const;

  std::vector<Entry> entries_;
};

/// Such as "axis=-1, keepDims=true". Different attributes give different text.
std::string toString(const Attributes& attributes);

}  // namespace dodiff
