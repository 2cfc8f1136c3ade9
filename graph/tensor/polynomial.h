#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include <dodiff/dim.h>

namespace dodiff {

/// The canonical form of a Dim: a sum of products of atoms, so that equal expressions compare equal.
struct Polynomial {
  struct Atom {
    enum class Kind : uint8_t { name, quotient, unknown };
    Kind kind = Kind::name;
    std::string text;
    /// Tells unknowns apart.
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
  static Dim toDim(const Atom& atom);
  Dim toDim() const;

  /// Coefficients, none of them 0.
  std::map<Product, int64_t> terms;
};

/// True if it is not below 0 whatever the names stand for, as far as its form shows.
bool isNeverNegative(const Dim& dim);

/// Whether the size is unknown, or an expression over one that is.
bool hasUnknown(const Dim& dim);

}  // namespace dodiff
