#include "runtime/cpu/quantized/block_microkernel.h"

#include <algorithm>

#include "graph/support/compiled_targets.h"
#include "runtime/cpu/simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/quantized/block_microkernel.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/quantized/byte_products.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<uint32_t, Floats> kWords;
using Words = hn::Vec<decltype(kWords)>;

/// Weights come from memory, and the hardware's prefetcher stops at each page.
HWY_INLINE Words loadWords(const uint32_t* from) {
  constexpr int64_t kWordsAhead = 1024;
  __builtin_prefetch(from + kWordsAhead);
  return hn::LoadU(kWords, from);
}

struct Scaling {
  Vector scale;
  Vector zero;
};

/// `row` points behind a block's codes.
HWY_INLINE Scaling scalingAt(const BlockPanels& format, const uint32_t* row) {
  return {hn::BitCast(kFloats, loadWords(row)),
          format.commonZero ? splat(*format.commonZero) : hn::BitCast(kFloats, loadWords(row + kNr))};
}

/// Adds four products of unsigned codes and signed bytes to each lane.
template <int bits, bool usesVnni>
HWY_INLINE Ints addProducts(Words codes, Ints bytes, Ints sums) {
  if constexpr (bits == 8 || usesVnni) return addProductsOfBytes<usesVnni>(hn::BitCast(kInts, codes), bytes, sums);
  // Two products with 4-bit codes cannot saturate.
  const auto pairs = hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(hn::Repartition<uint8_t, Floats>(), codes),
                                                hn::BitCast(hn::Repartition<int8_t, Floats>(), bytes));
  return sums + hn::WidenMulPairwiseAdd(kInts, pairs, hn::Set(kShorts, 1));
}

/// Code `index` of each word, less its zero point.
template <int bits>
HWY_INLINE Vector centredCodes(Words words, int index, Vector zero) {
  const Words codes = hn::ShiftRightSame(words, shiftOfCode(index)) & hn::Set(kWords, (1U << bits) - 1);
  return hn::ConvertTo(kFloats, hn::BitCast(kInts, codes)) - zero;
}

template <int rows, int bits, bool usesVnni>
HWY_INLINE Tile<float, rows, kPanelVectors> multiplyPanel(const RoundedRows& x, const BlockPanels& format,
                                                          const uint32_t* words) {
  const int64_t depth = format.blocks * format.blockSize;
  const Words lowBits = hn::Set(kWords, 0x01010101U * ((1U << bits) - 1));
  Tile<float, rows, kPanelVectors> tile;
  tile.forEach([](Vector& sum, int, int64_t) DODIFF_INLINE { sum = hn::Zero(kFloats); });
  const int8_t* bytes = x.codes;
  for (int64_t block = 0; block < format.blocks; ++block) {
    std::array<Ints, size_t{rows} * kPanelVectors> sums;
    unrolled<rows * kPanelVectors>([&](int i) DODIFF_INLINE { sums[i] = hn::Zero(kInts); });
    for (const int8_t* end = bytes + format.blockSize; bytes < end; bytes += 32 / bits, words += kNr) {
      unrolled<kPanelVectors * 8 / bits>([&](int index) DODIFF_INLINE {
        const int i = index % kPanelVectors;
        const int half = index / kPanelVectors;
        const Words word =
            half == 0 ? loadWords(words + (i * kLanes)) : hn::ShiftRight<4>(hn::LoadU(kWords, words + (i * kLanes)));
        unrolled<rows>([&](int row) DODIFF_INLINE {
          Ints& sum = sums[(row * kPanelVectors) + i];
          sum = addProducts<bits, usesVnni>(word & lowBits,
                                            splatBytes(bytes + (row * depth) + (half * sizeof(int32_t))), sum);
        });
      });
    }
    tile.forEach([&](Vector& total, int row, int64_t at) DODIFF_INLINE {
      const auto [scale, zero] = scalingAt(format, words + at);
      const int64_t own = (row * format.blocks) + block;
      const Vector sum = hn::ConvertTo(kFloats, sums[((row * kNr) + at) / kLanes]);
      total = hn::MulAdd(hn::NegMulAdd(zero, splat(x.sums[own]), sum), scale * splat(x.steps[own]), total);
    });
    words += (format.commonZero ? 1 : 2) * kNr;
  }
  return tile;
}

template <int rows, int bits, bool usesVnni>
HWY_NOINLINE void multiplyTile(const RoundedRows& x, const BlockPanels& format, const uint32_t* panel, Interval columns,
                               const PostOps& postOps, float* c, const int64_t* cRows) {
  multiplyPanel<rows, bits, usesVnni>(x, format, panel).storeUpTo(columns.end, postOps, c, cRows, columns.begin);
}

template <int bits, bool usesVnni>
constexpr std::array kByRows = {multiplyTile<1, bits, usesVnni>, multiplyTile<2, bits, usesVnni>,
                                multiplyTile<3, bits, usesVnni>};

void multiplyRounded(const RoundedRows& rows, int64_t m, const BlockPanels& format, const uint32_t* panels,
                     Interval columns, const PostOps& postOps, float* c, const int64_t* cRows) {
  static constexpr std::array kByBitsAndVnni = {kByRows<4, false>, kByRows<4, kMayHaveVnni>, kByRows<8, false>,
                                                kByRows<8, kMayHaveVnni>};
  const auto& byRows = kByBitsAndVnni[(format.bits == 8 ? 2 : 0) + (hasVnni() ? 1 : 0)];
  for (; columns.begin < columns.end; columns.begin += kNr) {
    const uint32_t* panel = panels + (columns.begin * format.blocks * format.rowsInBlock());
    for (int64_t row = 0; row < m; row += kRowsInTile) {
      const int64_t block = row * format.blocks;
      const RoundedRows some{rows.codes + (block * format.blockSize), rows.steps + block, rows.sums + block};
      byRows[std::min(kRowsInTile, m - row) - 1](some, format, panel, columns, postOps, c, cRows + row);
    }
  }
}

template <int rows, int bits>
HWY_NOINLINE void multiplyFloats(const float* x, const BlockPanels& format, const uint32_t* words, Interval columns,
                                 const PostOps& postOps, float* c, const int64_t* cRows) {
  const int64_t depth = format.blocks * format.blockSize;
  Tile<float, rows, kPanelVectors> tile;
  tile.forEach([](Vector& total, int, int64_t) DODIFF_INLINE { total = hn::Zero(kFloats); });
  for (int64_t block = 0; block < format.blocks; ++block) {
    std::array<Scaling, kPanelVectors> scalings;
    unrolled<kPanelVectors>([&](int i) DODIFF_INLINE {
      scalings[i] = scalingAt(format, words + (format.wordsOfCodes() * kNr) + (i * kLanes));
    });
    Tile<float, rows, kPanelVectors> sums;
    sums.forEach([](Vector& sum, int, int64_t) DODIFF_INLINE { sum = hn::Zero(kFloats); });
    for (const float* end = x + format.blockSize; x < end; x += 32 / bits, words += kNr) {
      std::array<Words, kPanelVectors> codes;
      unrolled<kPanelVectors>([&](int i) DODIFF_INLINE { codes[i] = loadWords(words + (i * kLanes)); });
      unrolled<32 / bits>([&](int k) DODIFF_INLINE {
        sums.forEach([&](Vector& sum, int row, int64_t at) DODIFF_INLINE {
          const Vector weights = centredCodes<bits>(codes[at / kLanes], k, scalings[at / kLanes].zero);
          sum = hn::MulAdd(weights, splat(x[(row * depth) + k]), sum);
        });
      });
    }
    tile.forEach([&](Vector& total, int row, int64_t at) DODIFF_INLINE {
      total = hn::MulAdd(sums.values[((row * kNr) + at) / kLanes], scalings[at / kLanes].scale, total);
    });
    words += (format.commonZero ? 1 : 2) * kNr;
  }
  tile.storeUpTo(columns.end, postOps, c, cRows, columns.begin);
}

void multiplyFewRows(const float* x, int64_t m, const BlockPanels& format, const uint32_t* panels, Interval columns,
                     const PostOps& postOps, float* c, const int64_t* cRows) {
  static constexpr std::array kOf4Bits = {multiplyFloats<1, 4>, multiplyFloats<2, 4>, multiplyFloats<3, 4>};
  static constexpr std::array kOf8Bits = {multiplyFloats<1, 8>, multiplyFloats<2, 8>, multiplyFloats<3, 8>};
  const auto multiply = (format.bits == 4 ? kOf4Bits : kOf8Bits)[m - 1];
  for (; columns.begin < columns.end; columns.begin += kNr)
    multiply(x, format, panels + (columns.begin * format.blocks * format.rowsInBlock()), columns, postOps, c, cRows);
}

void roundBlocks(const float* x, int64_t count, int64_t blockSize, const RoundedRows& rounded) {
  // A block has a multiple of this many numbers.
  const hn::CappedTag<float, 8> floats;
  const hn::Rebind<int8_t, decltype(floats)> bytes;
  const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  const auto most = hn::Set(floats, INT8_MAX);
  for (int64_t block = 0; block < count; ++block, x += blockSize) {
    auto largest = hn::Zero(floats);
    auto nanUnlessFinite = hn::Zero(floats);
    for (int64_t i = 0; i < blockSize; i += lanes) {
      const auto some = hn::LoadU(floats, x + i);
      largest = hn::Max(largest, hn::Abs(some));
      nanUnlessFinite += some * hn::Zero(floats);
    }
    const float step = (hn::ReduceMax(floats, largest) / INT8_MAX) + hn::ReduceSum(floats, nanUnlessFinite);
    const auto divisor = hn::Set(floats, step == 0 ? 1 : step);
    auto sum = hn::Zero(floats);
    for (int64_t i = 0; i < blockSize; i += lanes) {
      const auto steps = hn::Min(hn::Max(hn::Round(hn::LoadU(floats, x + i) / divisor), hn::Neg(most)), most);
      hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(steps)), bytes, rounded.codes + (block * blockSize) + i);
      sum += steps;
    }
    rounded.steps[block] = step;
    rounded.sums[block] = hn::ReduceSum(floats, sum);
  }
}

/// Expands these rows of words of one block.
template <int bits>
HWY_INLINE void expandWords(const BlockPanels& format, const uint32_t* block, Interval words, float* weights) {
  for (int64_t at = 0; at < kNr; at += kLanes) {
    const Scaling scaling = scalingAt(format, block + (format.wordsOfCodes() * kNr) + at);
    for (int64_t row = 0; row < words.size(); ++row) {
      const Words word = loadWords(block + ((words.begin + row) * kNr) + at);
      unrolled<32 / bits>([&](int i) DODIFF_INLINE {
        Whole::store(centredCodes<bits>(word, i, scaling.zero) * scaling.scale,
                     weights + (((row * 32 / bits) + i) * kNr) + at);
      });
    }
  }
}

void expandRows(const BlockPanels& format, const uint32_t* panel, Interval rows, float* weights) {
  const int64_t perBlock = format.wordsOfCodes();
  const uint32_t* block = panel + (rows.begin / format.blockSize * format.rowsInBlock() * kNr);
  int64_t first = rows.begin / format.codesInWord() % perBlock;
  for (int64_t left = divideUp(rows.size(), format.codesInWord()); left > 0; first = 0) {
    const Interval words{first, std::min(first + left, perBlock)};
    format.bits == 4 ? expandWords<4>(format, block, words, weights) : expandWords<8>(format, block, words, weights);
    block += format.rowsInBlock() * kNr;
    weights += words.size() * format.codesInWord() * kNr;
    left -= words.size();
  }
}

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(roundBlocks);
HWY_EXPORT(multiplyRounded);
HWY_EXPORT(multiplyFewRows);
HWY_EXPORT(expandRows);

void multiplyFewRows(const float* x, int64_t m, const BlockPanels& format, const uint32_t* panels, Interval columns,
                     const PostOps& postOps, float* c, const int64_t* cRows) {
  HWY_DYNAMIC_DISPATCH(multiplyFewRows)(x, m, format, panels, columns, postOps, c, cRows);
}

void roundBlocks(const float* x, int64_t count, int64_t blockSize, const RoundedRows& rounded) {
  HWY_DYNAMIC_DISPATCH(roundBlocks)(x, count, blockSize, rounded);
}

void multiplyRounded(const RoundedRows& rows, int64_t m, const BlockPanels& format, const uint32_t* panels,
                     Interval columns, const PostOps& postOps, float* c, const int64_t* cRows) {
  HWY_DYNAMIC_DISPATCH(multiplyRounded)(rows, m, format, panels, columns, postOps, c, cRows);
}

void expandRows(const BlockPanels& format, const uint32_t* panel, Interval rows, float* weights) {
  HWY_DYNAMIC_DISPATCH(expandRows)(format, panel, rows, weights);
}

}  // namespace dodiff::cpu
#endif
