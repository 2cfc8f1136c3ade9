#include "runtime/cpu/quantized/integer_microkernel.h"

#include <algorithm>
#include <numeric>

#include "graph/support/compiled_targets.h"
#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/quantized/integer_microkernel.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/quantized/byte_products.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

template <bool usesVnni>
HWY_INLINE Ints loadGroups(const int8_t* b) {
  if constexpr (usesVnni) return hn::BitCast(kInts, hn::LoadU(hn::Repartition<int8_t, Floats>(), b));
  return hn::BitCast(kInts, hn::PromoteTo(kShorts, hn::LoadU(hn::Rebind<int8_t, decltype(kShorts)>(), b)));
}

template <bool usesVnni>
HWY_INLINE Ints addProducts(Ints a, Ints b, Ints sums) {
  if constexpr (usesVnni) return addProductsOfBytes<true>(a, b, sums);
  return sums + hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, a), hn::BitCast(kShorts, b));
}

template <int rows, bool usesVnni>
HWY_NOINLINE void multiplyTile(const IntegerBlock& block, int64_t firstRow, int64_t column, Prefetcher& prefetcher) {
  constexpr int64_t kGroup = integerGroup(usesVnni);
  // In either form a group of A takes the bytes of an i32.
  const int64_t rowBytes = block.k / kGroup * int64_t{sizeof(int32_t)};
  std::array<Ints, size_t{rows} * kPanelVectors> sums;
  unrolled<kPanelVectors>([&](int i) DODIFF_INLINE {
    const Ints start = hn::Set(kInts, -block.aZero) * hn::LoadU(kInts, block.centredColumnSums + column + (i * kLanes));
    unrolled<rows>([&](int row) DODIFF_INLINE { sums[(row * kPanelVectors) + i] = start; });
  });
  const std::byte* a = block.a + (firstRow * rowBytes);
  const int8_t* b = block.b + (column * block.k);
  Prefetcher upcoming = prefetcher;
  for (const std::byte* end = a + rowBytes; a < end; a += sizeof(int32_t), b += kGroup * kNr) {
    std::array<Ints, kPanelVectors> factors;
    unrolled<kPanelVectors>([&](int i) DODIFF_INLINE { factors[i] = loadGroups<usesVnni>(b + (i * kGroup * kLanes)); });
    unrolled<rows>([&](int row) DODIFF_INLINE {
      const Ints group = splatBytes(a + (row * rowBytes));
      unrolled<kPanelVectors>([&](int i) DODIFF_INLINE {
        Ints& sum = sums[(row * kPanelVectors) + i];
        sum = addProducts<usesVnni>(group, factors[i], sum);
      });
    });
    upcoming.advance();
  }
  prefetcher = upcoming;

  Tile<float, rows, kPanelVectors> tile;
  tile.forEach([&](Vector& x, int row, int64_t at) DODIFF_INLINE {
    Ints sum = sums[((row * kNr) + at) / kLanes];
    if (block.rowSums != nullptr)
      sum -= hn::Set(kInts, block.rowSums[firstRow + row]) * hn::LoadU(kInts, block.bZeros + column + at);
    x = block.storesFloats ? hn::ConvertTo(kFloats, sum) : hn::BitCast(kFloats, sum);
  });
  tile.storeUpTo(block.columns.end, block.postOps, block.c, block.cRows + firstRow, column);
}

template <bool usesVnni>
constexpr std::array kByRows = {multiplyTile<1, usesVnni>, multiplyTile<2, usesVnni>, multiplyTile<3, usesVnni>,
                                multiplyTile<4, usesVnni>, multiplyTile<5, usesVnni>, multiplyTile<6, usesVnni>};

void multiplyIntegers(const IntegerBlock& block) {
  static constexpr std::array kByVnni = {kByRows<false>, kByRows<kMayHaveVnni>};
  const auto& byRows = kByVnni[hasVnni() ? 1 : 0];
  const int64_t step = divideUp(kNr * integerGroup(hasVnni()), divideUp(block.m, kMr));
  for (int64_t column = block.columns.begin; column < block.columns.end; column += kNr) {
    Prefetcher prefetcher{block.b + ((column + kNr) * block.k), step};
    forEachRowOfTiles(block.m, [&](int64_t row, int64_t rows) { byRows[rows - 1](block, row, column, prefetcher); });
  }
}

const std::byte* prepareRows(const uint8_t* rows, int64_t m, int64_t k, int16_t* wide, int32_t* sums) {
  for (int64_t row = 0; sums != nullptr && row < m; ++row)
    sums[row] = std::accumulate(rows + (row * k), rows + ((row + 1) * k), 0);
  if (hasVnni()) return reinterpret_cast<const std::byte*>(rows);
#pragma omp simd
  for (int64_t i = 0; i < m * k; ++i) wide[i] = rows[i];
  return reinterpret_cast<const std::byte*>(wide);
}

template <class Group>
HWY_INLINE void centreGroups(const int8_t* rows, int64_t count, const int32_t* zeros, float* centred) {
  const hn::Rebind<Group, Floats> groups;
  for (int64_t row = 0; row < count; row += sizeof(Group)) {
    for (int64_t at = 0; at < kNr; at += kLanes) {
      const auto stored = hn::LoadU(groups, reinterpret_cast<const Group*>(rows + (row * kNr)) + at);
      Ints bytes;
      if constexpr (std::is_same_v<Group, int32_t>) {
        bytes = stored;
      } else {
        bytes = hn::PromoteTo(kInts, stored);
      }
      unrolled<sizeof(Group)>([&](int i) DODIFF_INLINE {
        const Ints code = hn::ShiftRight<24>(hn::ShiftLeftSame(bytes, 24 - (8 * i)));
        Whole::store(hn::ConvertTo(kFloats, code - hn::LoadU(kInts, zeros + at)), centred + ((row + i) * kNr) + at);
      });
    }
  }
}

void centreRows(const int8_t* rows, int64_t count, const int32_t* zeros, float* centred) {
  hasVnni() ? centreGroups<int32_t>(rows, count, zeros, centred) : centreGroups<int16_t>(rows, count, zeros, centred);
}

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(prepareRows);
HWY_EXPORT(multiplyIntegers);

const std::byte* prepareRows(const uint8_t* rows, int64_t m, int64_t k, int16_t* wide, int32_t* sums) {
  return HWY_DYNAMIC_DISPATCH(prepareRows)(rows, m, k, wide, sums);
}

void multiplyIntegers(const IntegerBlock& block) { HWY_DYNAMIC_DISPATCH(multiplyIntegers)(block); }

HWY_EXPORT(centreRows);
void centreRows(const int8_t* rows, int64_t count, const int32_t* zeros, float* centred) {
  HWY_DYNAMIC_DISPATCH(centreRows)(rows, count, zeros, centred);
}

}  // namespace dodiff::cpu
#endif
