#pragma once

// Small steps of builders that are written with other ops.

#include <string_view>

#include "graph/op_def.h"

namespace dodiff {

/// One i64 vector of numbers, scalars and vectors, of which at least one is a variable.
SDVariable joinSizes(const std::vector<Operand>& parts);

/// The length of a vector with an item for each of some axes. Throws if that is not known, or past the limit on ranks.
int64_t lengthOf(const SDVariable& list);

/// The product of an i64 vector of that length. Unlike `prod`, it keeps what is known of symbolic sizes.
SDVariable productOf(const SDVariable& list, int64_t length);

/// x, in f32 if it holds halves.
SDVariable widened(const SDVariable& x);

/// The elements of x as a vector.
SDVariable flattened(const SDVariable& x);

/// How many numbers there are from 0 up to the largest of these i64 values.
SDVariable countUpTo(const SDVariable& indices);

/// x with `count` more axes of size 1 at its end.
SDVariable beforeOnes(const SDVariable& x, int64_t count);

/// `x[..., index]`.
SDVariable component(const SDVariable& x, int64_t index);

/// Whether the two can be equal, once all sizes are known.
bool canMatch(std::span<const Dim> a, std::span<const Dim> b);

/// Throws "`what` must be `description`, but is ..." if x cannot have this shape.
void expectShape(std::string_view what, const SDVariable& x, const Shape& shape, std::string_view description);

}  // namespace dodiff
