#include "runtime/cpu/quantized/block_microkernel.h"

#include <algorithm>
#include <cstring>

#include "runtime/cpu/simd/integer_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/quantized/block_microkernel.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<int32_t, Floats> kInts;
constexpr hn::Rebind<uint32_t, Floats> kWords;
using Ints = hn::Vec<decltype(kInts)>;
using Words = hn::Vec<decltype(kWords)>;

/// A tile has sums of both integers and floats, so it has half the rows of the GEMM's.
constexpr int64_t kRowsInTile = kMr / 2;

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
template <int bits>
HWY_INLINE Ints addProducts(Words codes, int32_t bytes, Ints sums) {
  const auto a = hn::BitCast(hn::Repartition<uint8_t, Floats>(), codes);
  const auto b = hn::BitCast(hn::Repartition<int8_t, Floats>(), hn::Set(kInts, bytes));
  if constexpr (bits == 8 || HWY_TARGET == HWY_AVX3_DL) {
    return hn::SumOfMulQuadAccumulate(kInts, a, b, sums);
  } else {
    // Two products with 4-bit codes cannot saturate.
    const hn::Repartition<int16_t, Floats> shorts;
    return sums + hn::WidenMulPairwiseAdd(kInts, hn::SatWidenMulPairwiseAdd(shorts, a, b), hn::Set(shorts, 1));
  }
}

template <int rows, int bits>
HWY_INLINE Tile<rows, kPanelVectors> multiplyPanel(const RoundedRows& x, const BlockPanels& format,
                                                   const uint32_t* words) {
  const int64_t depth = format.blocks * format.blockSize;
  const Words lowBits = hn::Set(kWords, 0x01010101U * ((1U << bits) - 1));
  Tile<rows, kPanelVectors> tile;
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
          int32_t four = 0;
          std::memcpy(&four, bytes + (row * depth) + (half * sizeof(four)), sizeof(four));
          Ints& sum = sums[(row * kPanelVectors) + i];
          sum = addProducts<bits>(word & lowBits, four, sum);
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

template <int rows, int bits>
HWY_NOINLINE void multiplyTile(const RoundedRows& x, const BlockPanels& format, const uint32_t* panel, Interval columns,
                               const PostOps& postOps, float* c, const int64_t* cRows) {
  multiplyPanel<rows, bits>(x, format, panel).storeUpTo(columns.end, postOps, c, cRows, columns.begin);
}

void multiplyRounded(const RoundedRows& rows, int64_t m, const BlockPanels& format, const uint32_t* panels,
                     Interval columns, const PostOps& postOps, float* c, const int64_t* cRows) {
  static constexpr std::array kOf4Bits = {multiplyTile<1, 4>, multiplyTile<2, 4>, multiplyTile<3, 4>};
  static constexpr std::array kOf8Bits = {multiplyTile<1, 8>, multiplyTile<2, 8>, multiplyTile<3, 8>};
  const auto& byRows = format.bits == 4 ? kOf4Bits : kOf8Bits;
  for (; columns.begin < columns.end; columns.begin += kNr) {
    const uint32_t* panel = panels + (columns.begin * format.blocks * format.rowsInBlock());
    for (int64_t row = 0; row < m; row += kRowsInTile) {
      const int64_t block = row * format.blocks;
      const RoundedRows some{rows.codes + (block * format.blockSize), rows.steps + block, rows.sums + block};
      byRows[std::min(kRowsInTile, m - row) - 1](some, format, panel, columns, postOps, c, cRows + row);
    }
  }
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

template <int bits>
HWY_INLINE void expandBlock(const BlockPanels& format, const uint32_t* words, float* weights) {
  const Words lowBits = hn::Set(kWords, (1U << bits) - 1);
  for (int64_t at = 0; at < kNr; at += kLanes) {
    const Scaling scaling = scalingAt(format, words + (format.wordsOfCodes() * kNr) + at);
    for (int64_t row = 0; row < format.wordsOfCodes(); ++row) {
      const Words word = loadWords(words + (row * kNr) + at);
      unrolled<32 / bits>([&](int i) DODIFF_INLINE {
        const Ints codes = hn::BitCast(kInts, hn::ShiftRightSame(word, (i % 4 * 8) + (i / 4 * 4)) & lowBits);
        Whole::store((hn::ConvertTo(kFloats, codes) - scaling.zero) * scaling.scale,
                     weights + (((row * 32 / bits) + i) * kNr) + at);
      });
    }
  }
}

void expandBlocks(const BlockPanels& format, const uint32_t* panel, Interval blocks, float* weights) {
  for (int64_t block = blocks.begin; block < blocks.end; ++block, weights += format.blockSize * kNr) {
    const uint32_t* words = panel + (block * format.rowsInBlock() * kNr);
    format.bits == 4 ? expandBlock<4>(format, words, weights) : expandBlock<8>(format, words, weights);
  }
}

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(roundBlocks);
HWY_EXPORT(multiplyRounded);
HWY_EXPORT(expandBlocks);

void roundBlocks(const float* x, int64_t count, int64_t blockSize, const RoundedRows& rounded) {
  HWY_DYNAMIC_DISPATCH(roundBlocks)(x, count, blockSize, rounded);
}

void multiplyRounded(const RoundedRows& rows, int64_t m, const BlockPanels& format, const uint32_t* panels,
                     Interval columns, const PostOps& postOps, float* c, const int64_t* cRows) {
  HWY_DYNAMIC_DISPATCH(multiplyRounded)(rows, m, format, panels, columns, postOps, c, cRows);
}

void expandBlocks(const BlockPanels& format, const uint32_t* panel, Interval blocks, float* weights) {
  HWY_DYNAMIC_DISPATCH(expandBlocks)(format, panel, blocks, weights);
}

}  // namespace dodiff::cpu
#endif
