#include "runtime/cpu/quantized/integer_microkernel.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/simd/integer_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/quantized/integer_microkernel.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<int32_t, Floats> kInts;
using Ints = hn::Vec<decltype(kInts)>;

#if HWY_TARGET == HWY_AVX3_DL
constexpr int64_t kGroup = 4;

HWY_INLINE auto loadGroups(const int8_t* b) { return hn::LoadU(hn::Repartition<int8_t, Floats>(), b); }
HWY_INLINE Ints addProducts(Ints a, auto b, Ints sums) {
  return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(hn::Repartition<uint8_t, Floats>(), a), b, sums);
}
#else
constexpr int64_t kGroup = 2;
constexpr hn::Repartition<int16_t, Floats> kShorts;

HWY_INLINE auto loadGroups(const int8_t* b) {
  return hn::PromoteTo(kShorts, hn::LoadU(hn::Rebind<int8_t, decltype(kShorts)>(), b));
}
HWY_INLINE Ints addProducts(Ints a, auto b, Ints sums) {
  return sums + hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, a), b);
}
#endif

template <int rows>
HWY_NOINLINE void multiplyTile(const IntegerBlock& block, int64_t firstRow, int64_t column) {
  // In either form a group of A takes the bytes of an i32.
  const int64_t rowBytes = block.k / kGroup * int64_t{sizeof(int32_t)};
  std::array<Ints, size_t{rows} * kPanelVectors> sums;
  unrolled<kPanelVectors>([&](int i) DODIFF_INLINE {
    const Ints start = hn::Set(kInts, -block.aZero) * hn::LoadU(kInts, block.centredColumnSums + column + (i * kLanes));
    unrolled<rows>([&](int row) DODIFF_INLINE { sums[(row * kPanelVectors) + i] = start; });
  });
  const std::byte* a = block.a + (firstRow * rowBytes);
  const int8_t* b = block.b + (column * block.k);
  for (const std::byte* end = a + rowBytes; a < end; a += sizeof(int32_t), b += kGroup * kNr) {
    std::array<decltype(loadGroups(b)), kPanelVectors> factors;
    unrolled<kPanelVectors>([&](int i) DODIFF_INLINE { factors[i] = loadGroups(b + (i * kGroup * kLanes)); });
    unrolled<rows>([&](int row) DODIFF_INLINE {
      int32_t group = 0;
      std::memcpy(&group, a + (row * rowBytes), sizeof(group));
      unrolled<kPanelVectors>([&](int i) DODIFF_INLINE {
        Ints& sum = sums[(row * kPanelVectors) + i];
        sum = addProducts(hn::Set(kInts, group), factors[i], sum);
      });
    });
  }

  Tile<rows, kPanelVectors> tile;
  tile.forEach([&](Vector& x, int row, int64_t at) DODIFF_INLINE {
    Ints sum = sums[((row * kNr) + at) / kLanes];
    if (block.rowSums != nullptr)
      sum -= hn::Set(kInts, block.rowSums[firstRow + row]) * hn::LoadU(kInts, block.bZeros + column + at);
    x = block.storesFloats ? hn::ConvertTo(kFloats, sum) : hn::BitCast(kFloats, sum);
  });
  tile.storeUpTo(block.columns.end, block.postOps, block.c, block.cRows + firstRow, column);
}

void multiplyIntegers(const IntegerBlock& block) {
  static constexpr std::array kByRows = {multiplyTile<1>, multiplyTile<2>, multiplyTile<3>,
                                         multiplyTile<4>, multiplyTile<5>, multiplyTile<6>};
  for (int64_t column = block.columns.begin; column < block.columns.end; column += kNr) {
    for (int64_t row = 0; row < block.m; row += kMr) kByRows[std::min(kMr, block.m - row) - 1](block, row, column);
  }
}

const std::byte* prepareRows(const uint8_t* rows, int64_t m, int64_t k, int16_t* wide, int32_t* sums) {
  for (int64_t row = 0; sums != nullptr && row < m; ++row)
    sums[row] = std::accumulate(rows + (row * k), rows + ((row + 1) * k), 0);
  if (kGroup == sizeof(int32_t)) return reinterpret_cast<const std::byte*>(rows);
#pragma omp simd
  for (int64_t i = 0; i < m * k; ++i) wide[i] = rows[i];
  return reinterpret_cast<const std::byte*>(wide);
}

int64_t integerGroup() { return kGroup; }
const char* integerTarget() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(integerGroup);
HWY_EXPORT(integerTarget);
HWY_EXPORT(prepareRows);
HWY_EXPORT(multiplyIntegers);

int64_t integerGroup() { return HWY_DYNAMIC_DISPATCH(integerGroup)(); }
const char* integerTarget() { return HWY_DYNAMIC_DISPATCH(integerTarget)(); }

const std::byte* prepareRows(const uint8_t* rows, int64_t m, int64_t k, int16_t* wide, int32_t* sums) {
  return HWY_DYNAMIC_DISPATCH(prepareRows)(rows, m, k, wide, sums);
}

void multiplyIntegers(const IntegerBlock& block) { HWY_DYNAMIC_DISPATCH(multiplyIntegers)(block); }

}  // namespace dodiff::cpu
#endif
