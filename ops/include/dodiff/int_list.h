#pragma once

#include <initializer_list>
#include <utility>
#include <variant>

#include <dodiff/sdvariable.h>

namespace dodiff {

/// An argument that lists sizes, axes or bounds: in braces, as a vector, or as an integer value of the graph.
/// An item may be a symbolic size, if the op's operand or a placeholder has an axis of that size: `{"batch", -1}`.
class DODIFF_API IntList {
 public:
  using Content = std::variant<Shape, SDVariable>;

  IntList();
  IntList(std::initializer_list<Dim> items);
  IntList(Shape items);
  IntList(const Sizes& items);
  IntList(SDVariable items);
  DODIFF_DECLARE_SPECIAL_MEMBERS(IntList);

  const Content& content() const { return content_; }

 private:
  Content content_;
};

/// The axes that an op works along. Negative ones count from the end. An empty list means none, as in NumPy.
class Axes : public IntList {
 public:
  using IntList::IntList;

  static Axes all() { return SDVariable(); }
  bool isAll() const {
    const auto* variable = std::get_if<SDVariable>(&content());
    return variable != nullptr && !*variable;
  }
};

}  // namespace dodiff
