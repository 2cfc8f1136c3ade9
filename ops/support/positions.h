#pragma once

// Positions of elements as i64 values of the graph, from which masks and indices are made.

#include <dodiff/sdvariable.h>

namespace dodiff {

/// An argument that is one integer, as an i64 scalar in the graph of x.
SDVariable integerBeside(const SDVariable& x, const Operand& integer);

/// 0, 1, ... up to `count`, which is an integer scalar and not negative.
SDVariable iota(const SDVariable& count);
/// For a graph that is being compiled: a bindable size as an i64 scalar in the graph of x, and `iota` of that.
SDVariable sizeBeside(const SDVariable& x, const Dim& size);
SDVariable positionsUpTo(const Dim& count, const SDVariable& x);
/// The row-major position of each element of x.
SDVariable positionsOf(const SDVariable& x);
/// The positions along one axis of x, with axes of size 1 after them, so that they broadcast against x.
SDVariable positionsAlong(const SDVariable& x, int64_t axis);
/// Any vector, shaped in the same way.
SDVariable linedAlong(const SDVariable& items, const SDVariable& x, int64_t axis);

/// For each element of a matrix, its column less its row: i64[rows, columns].
SDVariable diagonalNumbers(const SDVariable& rows, const SDVariable& columns);
/// The same for the matrices of x.
SDVariable diagonalNumbers(const SDVariable& x);

}  // namespace dodiff
