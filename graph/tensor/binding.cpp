#include "graph/tensor/binding.h"

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/polynomial.h"

namespace dodiff {

Sizes Binding::operator()(const Shape& shape) const {
  return mapped(shape, [&](const Dim& dim) { return (*this)(dim); });
}

Type Binding::operator()(const Type& type) const {
  if (!type.shape) return type;
  return {type.dtype, mapped(*type.shape, [&](const Dim& dim) { return Dim((*this)(dim)); })};
}

int64_t Binding::evaluate(const Dim& dim, bool checksOverflow) const {
  using Kind = Polynomial::Atom::Kind;
  if (dim.isNumber()) return dim.number();
  const auto valueOf = [&](const Polynomial::Atom& atom) {
    if (atom.kind == Kind::symbol) return symbols.at(atom.serial);
    if (atom.kind != Kind::quotient) fail("the size {} is not known until the graph is run", dim);
    return (Dim(evaluate(atom.dividend, checksOverflow)) / evaluate(atom.divisor, checksOverflow)).number();
  };
  int64_t total = 0;
  bool overflows = false;
  for (const auto& [product, coefficient] : Polynomial::in(dim)->terms) {
    int64_t term = coefficient;
    for (const Polynomial::Atom& atom : product) overflows |= __builtin_mul_overflow(term, valueOf(atom), &term);
    overflows |= __builtin_add_overflow(total, term, &total);
  }
  if (overflows && checksOverflow) fail("a size overflows");
  return total;
}

}  // namespace dodiff
