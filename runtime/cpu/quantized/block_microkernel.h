#pragma once

// The microkernels for weights of 4 or 8 bits in blocks.

#include <optional>

#include "runtime/cpu/gemm/microkernel.h"

namespace dodiff::cpu {

/// How such weights are packed: in panels of NR columns, each of which has one block after the other. A block has rows
/// of 32-bit words with one for each column: some of codes, one of scales and, if there are any, one of zero points as
/// floats. The low bits of a word's bytes have four codes that follow each other. With 4 bits, the high bits have the
/// next four.
struct BlockPanels {
  int64_t codesInWord() const { return 32 / bits; }
  int64_t wordsOfCodes() const { return blockSize / codesInWord(); }
  int64_t rowsInBlock() const { return wordsOfCodes() + (commonZero ? 1 : 2); }

  int64_t blocks;
  int64_t blockSize;
  int64_t bits;
  std::optional<float> commonZero;
};

/// Where code `index` begins in its word.
constexpr int shiftOfCode(int index) { return (index % 4 * 8) + (index / 4 * 4); }

/// A tile has the sums of one block beside the totals, so it has half the rows of the GEMM's.
inline constexpr int64_t kRowsInTile = kMr / 2;

/// Rows of an input whose blocks are rounded to i8. Each array is row-major.
struct RoundedRows {
  int8_t* codes;
  /// For each block: what a code of 1 stands for, and the sum of the codes.
  float* steps;
  float* sums;
};

/// Rounds `count` blocks. The step of one that is not finite is NaN.
void roundBlocks(const float* x, int64_t count, int64_t blockSize, const RoundedRows& rounded);

/// Multiplies `m` rows by the panels for these columns. Element (r, c) of the result is `c[cRows[r] + c]`.
void multiplyRounded(const RoundedRows& rows, int64_t m, const BlockPanels& format, const uint32_t* panels,
                     Interval columns, const PostOps& postOps, float* c, const int64_t* cRows);

/// The same for up to `kRowsInTile` rows of floats, which are padded to whole blocks.
void multiplyFewRows(const float* x, int64_t m, const BlockPanels& format, const uint32_t* panels, Interval columns,
                     const PostOps& postOps, float* c, const int64_t* cRows);

/// Writes some rows of one panel as a panel of floats. They begin with a word, and their last word is written whole.
void expandRows(const BlockPanels& format, const uint32_t* panel, Interval rows, float* weights);

}  // namespace dodiff::cpu
