#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <dodiff/export.h>

namespace dodiff {

struct Polynomial;

/// The size of one axis: a number, a name such as "batch", an expression over names, or an unknown.
/// One name stands for one size throughout a graph.
class DODIFF_API Dim {
 public:
  Dim() = default;
  template <std::integral T>
  Dim(T size) : number_(static_cast<int64_t>(size)) {}
  /// Throws if the name is empty.
  Dim(const std::string& name);
  Dim(const char* name) : Dim(std::string(name)) {}
  Dim(std::nullptr_t) = delete;
  DODIFF_DECLARE_SPECIAL_MEMBERS(Dim, noexcept);

  /// A size that equals only itself and its copies.
  static Dim unknown();

  bool isNumber() const { return !expression_; }
  /// Throws unless this is a number.
  int64_t number() const;
  /// The name, if this is one name and nothing more.
  std::optional<std::string> name() const;
  /// Such as "8", "batch", "2*n+1" or "?".
  std::string toString() const;

  /// True if the two are equal whatever the names stand for.
  friend DODIFF_API bool operator==(const Dim& a, const Dim& b);
  /// Arithmetic throws if a number overflows. Division rounds down, and throws for a divisor of 0.
  friend DODIFF_API Dim operator+(const Dim& a, const Dim& b);
  friend DODIFF_API Dim operator-(const Dim& a, const Dim& b);
  friend DODIFF_API Dim operator*(const Dim& a, const Dim& b);
  friend DODIFF_API Dim operator/(const Dim& a, const Dim& b);

 private:
  friend Polynomial;
  int64_t number_ = 0;
  std::shared_ptr<const Polynomial> expression_;
};

/// The sizes of a value in a graph, which may be symbolic.
using Shape = std::vector<Dim>;

/// The sizes of a tensor.
using Sizes = std::vector<int64_t>;

}  // namespace dodiff
