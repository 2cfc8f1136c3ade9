#pragma once

#include <vector>

#include <dodiff/tensor.h>

#include "graph/tensor/type.h"

namespace dodiff {

/// What the sizes of a compiled graph are in one call.
struct Binding {
  /// These take what `isBindable`, and throw if a number overflows.
  int64_t operator()(const Dim& dim) const { return dim.isNumber() ? dim.number() : evaluate(dim, true); }
  Sizes operator()(const Shape& shape) const;
  Type operator()(const Type& type) const;
  /// The sizes of a type that has a rank.
  Sizes sizesOf(const Type& type) const { return (*this)(type.shape.value()); }

  /// For the elements of an integer tensor, which wrap.
  int64_t element(const Dim& dim) const { return evaluate(dim, false); }

  /// The number that each symbol stands for.
  std::vector<int64_t> symbols;
  /// The inputs whose values decide sizes, and what is computed from those and from sizes. An index is a *slot*.
  std::vector<Tensor> tensors;

 private:
  int64_t evaluate(const Dim& dim, bool checksOverflow) const;
};

}  // namespace dodiff
