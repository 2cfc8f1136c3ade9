#pragma once

// The microkernel of the integer GEMM, which multiplies u8 by i8 and sums exactly in i32. With VNNI a lane takes four
// products at once. Elsewhere it takes two, of operands widened to 16 bits, since AVX2's product of bytes saturates.

#include "ops/support/window.h"
#include "runtime/epilogue/post_op.h"

namespace dodiff::cpu {

/// K is padded with zeros to a multiple of this.
inline constexpr int64_t kDepthUnit = 4;

/// Reading a weight from memory costs as much as multiplying it by this many rows.
inline constexpr int64_t kRowsOfReading = 8;

/// How many neighbours along K lie together in a panel of B: those of each of its NR columns in turn.
constexpr int64_t integerGroup(bool usesVnni) { return usesVnni ? 4 : 2; }

/// Some rows of A times some panels of B, over all of K. With zero points a0 and b0, the sum of (a - a0)(b - b0) is
/// that of a b, less b0 times the sum of a, less a0 times the sum of b - b0.
struct IntegerBlock {
  int64_t m;
  int64_t k;
  /// It begins at a multiple of NR.
  Interval columns;
  /// As `prepareRows` has left it.
  const std::byte* a;
  int32_t aZero;
  /// Null if all b0 are 0.
  const int32_t* rowSums;
  // These three begin at column 0, and are padded to whole panels.
  const int8_t* b;
  const int32_t* bZeros;
  const int32_t* centredColumnSums;
  /// Element (r, c) of C is `c[cRows[r] + c]`. It gets the bits of an i32, unless `storesFloats`.
  float* c;
  const int64_t* cRows;
  bool storesFloats;
  PostOps postOps;
};

/// Brings `m` rows of `k` bytes into the microkernel's form, and returns where that is: in place, or in `wide`, which
/// has room for twice as many bytes. It writes the rows' sums unless `sums` is null.
const std::byte* prepareRows(const uint8_t* rows, int64_t m, int64_t k, int16_t* wide, int32_t* sums);

void multiplyIntegers(const IntegerBlock& block);

/// Writes `count` rows of a panel of B, less their zero points, as floats. They are whole groups.
void centreRows(const int8_t* rows, int64_t count, const int32_t* zeros, float* centred);

}  // namespace dodiff::cpu
