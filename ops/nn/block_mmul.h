#pragma once

#include "ops/nn/packed_bits.h"

namespace dodiff {

/// (x, codes, scales, zero points): x times the transpose of a matrix of few bits. For N columns of the result and G
/// blocks along the depth of x:
///
/// - The codes are u8 [N, G, bytes of a block], with the low bits first. A weight is (code - zero point) * scale.
/// - The scales are [N, G], of the type of x.
/// - The zero points are like the scales, or else are codes, u8 [N, bytes of G codes]. Without them they are mid-range.
///
/// With the attribute `transposed` it is x times that matrix itself, as for the gradient: x has N columns, and the
/// result has the depth.
extern const OpDef kBlockMmul;

/// The attributes of that op.
struct BlockFormat {
  static BlockFormat of(const NodeContext& c);

  int64_t blocks() const { return ((depth - 1) / blockSize) + 1; }
  /// With the padding of the last block.
  int64_t paddedDepth() const { return (Dim(blocks()) * blockSize).number(); }
  int64_t bytesOf(int64_t codes) const { return bytesInRow(codes, bits); }

  int64_t depth = 1;
  int64_t blockSize = 32;
  int64_t bits = 4;
  /// Whether each block of x is rounded to 255 steps of its largest magnitude, so that integers are multiplied.
  bool quantizesInput = false;
  /// It rules out `quantizesInput`.
  bool transposed = false;
};

/// Whether other runtimes have kernels for it: it is a power of two from 16 to 256.
bool isUsualBlockSize(int64_t size);

/// The weights that the node's codes stand for, as [depth, columns].
SDVariable blockWeights(const BuildContext& c);

/// The zero points may be an empty handle.
SDVariable blockMmul(const SDVariable& x, const SDVariable& codes, const SDVariable& scales, const SDVariable& zeros,
                     const BlockFormat& format);

}  // namespace dodiff
