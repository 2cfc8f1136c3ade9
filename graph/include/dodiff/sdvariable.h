#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <dodiff/dim.h>
#include <dodiff/dtype.h>
#include <dodiff/tensor.h>

namespace dodiff {

class Graph;

enum class VariableType : uint8_t {
  placeholder,  ///< Fed on each call.
  variable,     ///< Stored with the graph, and trained if it is floating-point.
  constant,     ///< Stored with the graph, and not trained.
  array,        ///< The result of an op.
};

/// A setting of an op that is fixed when the graph is built, such as an axis.
using AttributeValue =
    std::variant<bool, int64_t, double, std::string, DType, std::vector<int64_t>, std::vector<double>>;

/// A handle to one value of a graph. It keeps the graph alive, and stays valid through edits that keep the value.
class DODIFF_API SDVariable {
 public:
  /// An empty handle, which converts to false. Any other use throws.
  SDVariable() = default;
  DODIFF_DECLARE_SPECIAL_MEMBERS(SDVariable, noexcept);
  explicit operator bool() const { return graph_ != nullptr; }

  /// Unique in the graph.
  std::string name() const;
  /// Sets the name, under the current name scope. Throws if it is empty or was given to another value.
  SDVariable rename(const std::string& name) const;
  /// What a weight was called in the framework that exported it. Patterns and files of weights know these names too.
  std::vector<std::string> aliases() const;

  /// The op that computes it, as docs/ops.md names it; or "placeholder", "variable" or "constant".
  std::string op() const;
  std::map<std::string, AttributeValue> attributes() const;
  /// What that op reads, in order. For a branch or a loop, that includes what its bodies capture.
  std::vector<SDVariable> operands() const;
  /// The results of the ops that read it, in order.
  std::vector<SDVariable> users() const;

  VariableType getVariableType() const;
  DType dataType() const;
  /// False if even the number of axes depends on the feeds. `rank` and `getShape` then throw.
  bool hasRank() const;
  int64_t rank() const;
  Shape getShape() const;

  /// The value of a variable or constant. Throws for anything else.
  Tensor getArr() const;
  /// Sets a variable. Throws for anything else, or if the type or shape differs.
  void setArray(const Tensor& value) const;

 private:
  friend Graph;
  Graph& graph() const;
  uint32_t id() const;

  std::shared_ptr<Graph> graph_;
  /// Where the value was when the handle was made. After an edit, `serial_` finds it.
  uint32_t id_ = 0;
  uint32_t serial_ = 0;
};

/// An argument that is a variable or a number. A number takes the element type of the variable beside it;
/// one that the type cannot hold, such as 0.5 for integers, throws.
class DODIFF_API Operand {
 public:
  using Content = std::variant<SDVariable, int64_t, uint64_t, double>;

  Operand(SDVariable variable);
  template <std::signed_integral T>
  Operand(T number) : content_(std::in_place_type<int64_t>, static_cast<int64_t>(number)) {}
  template <std::unsigned_integral T>
  Operand(T number) : content_(std::in_place_type<uint64_t>, static_cast<uint64_t>(number)) {}
  template <std::floating_point T>
  Operand(T number) : content_(std::in_place_type<double>, static_cast<double>(number)) {}
  DODIFF_DECLARE_SPECIAL_MEMBERS(Operand, noexcept);

  const Content& content() const { return content_; }

 private:
  Content content_;
};

/// An argument that picks a value by handle or by name, so that one list can hold both: `{cost, "logits"}`.
class VariableRef {
 public:
  using Content = std::variant<SDVariable, std::string>;

  VariableRef(SDVariable variable) : content_(std::move(variable)) {}
  VariableRef(std::string name) : content_(std::move(name)) {}
  VariableRef(const char* name) : content_(std::string(name)) {}
  VariableRef(std::nullptr_t) = delete;

  const Content& content() const { return content_; }

 private:
  Content content_;
};

/// A list of values: braces that mix handles and names, or a vector of either.
class VariableList {
 public:
  VariableList() = default;
  VariableList(std::initializer_list<VariableRef> items) : items_(items) {}
  template <std::convertible_to<VariableRef> T>
  VariableList(const std::vector<T>& items) : items_(items.begin(), items.end()) {}

  const std::vector<VariableRef>& items() const { return items_; }

 private:
  std::vector<VariableRef> items_;
};

}  // namespace dodiff
