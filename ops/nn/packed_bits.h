#pragma once

// Integers of 2 or 4 bits are stored as u8 arrays, packed along the last axis with the low bits first. Each row is
// padded to whole bytes.

#include "graph/op_def.h"

namespace dodiff {

/// (bytes), with the attributes of `Packing`. Gives each integer a byte of its own.
extern const OpDef kUnpackBits;

struct Packing {
  static Packing of(const Node& unpack);

  int64_t bits = 4;
  /// The integers in a row.
  int64_t length = 0;
  /// u8, or i8 for two's complement.
  DType to = DType::u8;
};

/// The bytes that hold a row of that many integers.
int64_t bytesInRow(int64_t length, int64_t bits);

SDVariable unpackBits(const SDVariable& bytes, const Packing& packing);
Tensor unpackBits(const Tensor& bytes, const Packing& packing);
/// Takes the low bits of an i8 or u8 array that has an axis.
Tensor packBits(const Tensor& integers, int64_t bits);

/// The node that has unpacked x from 4 bits, or null.
const Node* unpackingOfFourBits(const SDVariable& x);
/// Whether x is unpacked from 4 bits, and has at most been rearranged or padded since.
bool hasFourBits(const SDVariable& x);

}  // namespace dodiff
