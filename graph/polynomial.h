#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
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
    auto operator<=>(const Atom&) const = default;
  };
  /// Sorted, with repeats for powers. Empty for the constant term.
  using Product = std::vector<Atom>;

  static Polynomial of(const Dim& dim);
  static Dim toDim(const Atom& atom);
  Dim toDim() const;

  /// Coefficients, none of them 0.
  std::map<Product, int64_t> terms;
};

}  // namespace dodiff
