#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include <absl/functional/function_ref.h>

#include <dodiff/dim.h>

namespace dodiff {

/// The canonical form of a Dim: a sum of products of atoms, so that equal expressions compare equal.
struct Polynomial {
  struct Atom {
    /// A symbol is a size of a graph that is being compiled. It is never negative.
    enum class Kind : uint8_t { name, symbol, quotient, unknown };
    Kind kind = Kind::name;
    std::string text;
    /// Tells unknowns apart. For a symbol, its index in a `Binding`.
    uint64_t serial = 0;
    /// The operands of a quotient, which its text already tells apart.
    Dim dividend;
    Dim divisor;

    auto key() const { return std::tie(kind, text, serial); }
    bool operator==(const Atom& other) const { return key() == other.key(); }
    auto operator<=>(const Atom& other) const { return key() <=> other.key(); }
  };
  /// Sorted, with repeats for powers. Empty for the constant term.
  using Product = std::vector<Atom>;

  static Polynomial of(const Dim& dim);
  /// Null for a number.
  static const Polynomial* in(const Dim& dim) { return dim.expression_.get(); }
  static Dim toDim(const Atom& atom);
  Dim toDim() const;

  /// Coefficients, none of them 0.
  std::map<Product, int64_t> terms;
};

/// True if it is not below 0 whatever the names stand for, as far as its form shows.
bool isNeverNegative(const Dim& dim);

/// How many of this thread's expressions have grown too long, and so become unknown.
size_t overlongCount();

/// Whether the size is unknown, or an expression over one that is.
bool hasUnknown(const Dim& dim);
/// Whether it is a number or an expression over symbols, so that a `Binding` can evaluate it.
bool isBindable(const Dim& dim);
/// Calls `action(index)` for each mention of a symbol.
void forEachSymbol(const Dim& dim, absl::FunctionRef<void(size_t)> action);

}  // namespace dodiff
