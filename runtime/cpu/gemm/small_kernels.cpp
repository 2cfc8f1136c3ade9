#include "runtime/cpu/gemm/small_kernels.h"

#include <algorithm>

#include "graph/support/compiled_targets.h"
#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/simd/real.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/small_kernels.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

/// Computes one row of tiles, in each matrix.
template <class Real, int rows>
HWY_NOINLINE void multiplyTiles(const SmallBlock<Real>& given, Interval matrices, int64_t firstRow) {
  // No store can change a copy, so it stays in registers.
  const SmallBlock<Real> block = given;
  for (int64_t matrix = matrices.begin; matrix < matrices.end; ++matrix) {
    const Real* firstOfA = block.a.data + block.a.starts[matrix] + (firstRow * block.a.rowStride);
    std::array<int64_t, rows> cRows;
    unrolled<rows>([&](int row)
                       DODIFF_INLINE { cRows[row] = block.c.starts[matrix] + ((firstRow + row) * block.c.rowStride); });
    forEachVector<Real>(
        block.columns.begin, block.columns.end, [&]<class Lanes>(int64_t column, Lanes lanes) DODIFF_INLINE {
          Tile<Real, rows, 1, Lanes> tile{zeros<Real, rows>(), lanes};
          const Real* a = firstOfA;
          const Real* b = block.b.data + block.b.starts[matrix] + column;
          for (int64_t k = 0; k < block.k; ++k, a += block.a.columnStride, b += block.b.rowStride) {
            const VectorOf<Real> factors = lanes.load(b);
            tile.forEach([&](VectorOf<Real>& sum, int row, int64_t)
                             DODIFF_INLINE { sum = hn::MulAdd(splat(a[row * block.a.rowStride]), factors, sum); });
          }
          tile.store(block.postOps, block.c.data, cRows.data(), column);
        });
  }
}

template <class Real>
void multiplyByRows(const SmallBlock<Real>& block) {
  static constexpr std::array kByRows = {multiplyTiles<Real, 1>, multiplyTiles<Real, 2>, multiplyTiles<Real, 3>,
                                         multiplyTiles<Real, 4>, multiplyTiles<Real, 5>, multiplyTiles<Real, 6>,
                                         multiplyTiles<Real, 7>, multiplyTiles<Real, 8>};
  static_assert(kByRows.size() == kRowsInSmallTile);
  // Matrices of one row of tiles share a call. Others take turns, so that each B stays in the cache.
  const int64_t atOnce = block.rows.size() <= kRowsInSmallTile ? block.count : 1;
  for (int64_t matrix = 0; matrix < block.count; matrix += atOnce) {
    forEachRowOfTiles<kRowsInSmallTile>(block.rows.size(), [&](int64_t row, int64_t rows) {
      kByRows[rows - 1](block, {matrix, matrix + atOnce}, block.rows.begin + row);
    });
  }
}

/// In every lane, the dot product of this part of a and b.
template <class Real>
HWY_INLINE VectorOf<Real> dotProduct(const Real* a, const Real* b, Interval ks) {
  constexpr int kChains = 4;
  constexpr int64_t kStep = kChains * kLanesOf<Real>;
  auto sums = zeros<Real, kChains>();
  for (; ks.size() >= kStep; ks.begin += kStep) {
    unrolled<kChains>([&](int i) DODIFF_INLINE {
      const int64_t at = ks.begin + (i * kLanesOf<Real>);
      sums[i] = hn::MulAdd(Whole::load(a + at), Whole::load(b + at), sums[i]);
    });
  }
  VectorOf<Real> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  forEachVector<Real>(ks.begin, ks.end, [&](int64_t at, auto lanes) DODIFF_INLINE {
    sum = hn::MulAdd(lanes.load(a + at), lanes.load(b + at), sum);
  });
  return hn::SumOfLanes(kTag<Real>, sum);
}

/// In lane i, the dot product of this part of a and `b + i * stride`. Only the first `count` lanes are valid.
template <class Real>
HWY_INLINE VectorOf<Real> dotProducts(const Real* a, const Real* b, int64_t stride, int64_t count, Interval ks) {
  if (4 * count <= kLanesOf<Real>) {
    VectorOf<Real> products = hn::Zero(kTag<Real>);
    for (int64_t i = 0; i < count; ++i) {
      products = hn::IfThenElse(hn::FirstN(kTag<Real>, i), products, dotProduct(a, b + (i * stride), ks));
    }
    return products;
  }
  // The last column also fills the spare lanes.
  std::array<const Real*, kLanesOf<Real>> columns;
  unrolled<kLanesOf<Real>>([&](int64_t i) DODIFF_INLINE { columns[i] = b + (std::min(i, count - 1) * stride); });
  auto sums = zeros<Real, kLanesOf<Real>>();
  forEachVector<Real>(ks.begin, ks.end, [&](int64_t at, auto lanes) DODIFF_INLINE {
    const VectorOf<Real> factors = lanes.load(a + at);
    unrolled<kLanesOf<Real>>(
        [&](int i) DODIFF_INLINE { sums[i] = hn::MulAdd(lanes.load(columns[i] + at), factors, sums[i]); });
  });
  return sumEach<Real>(sums);
}

template <class Real>
void multiplyByColumns(const SmallBlock<Real>& given) {
  // Long sums are added up in parts, which keeps their rounding error small.
  constexpr int64_t kTermsInPart = 512 * kLanesOf<Real>;
  const SmallBlock<Real> block = given;
  for (int64_t matrix = 0; matrix < block.count; ++matrix) {
    for (int64_t column = block.columns.begin; column < block.columns.end; column += kLanesOf<Real>) {
      const int64_t count = std::min(kLanesOf<Real>, block.columns.end - column);
      const Real* b = block.b.data + block.b.starts[matrix] + (column * block.b.columnStride);
      for (int64_t row = block.rows.begin; row < block.rows.end; ++row) {
        const Real* a = block.a.data + block.a.starts[matrix] + (row * block.a.rowStride);
        Tile<Real, 1, 1, Partial> tile{zeros<Real, 1>(), {static_cast<size_t>(count)}};
        for (int64_t k = 0; k < block.k; k += kTermsInPart) {
          tile.values[0] += dotProducts(a, b, block.b.columnStride, count, {k, std::min(k + kTermsInPart, block.k)});
        }
        const int64_t start = block.c.starts[matrix] + (row * block.c.rowStride);
        tile.store(block.postOps, block.c.data, &start, column);
      }
    }
  }
}

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

template <class Real>
void multiplyByRows(const SmallBlock<Real>& block) {
  HWY_EXPORT_T(Table, multiplyByRows<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(block);
}
DODIFF_FOR_EACH_REAL(multiplyByRows);

template <class Real>
void multiplyByColumns(const SmallBlock<Real>& block) {
  HWY_EXPORT_T(Table, multiplyByColumns<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(block);
}
DODIFF_FOR_EACH_REAL(multiplyByColumns);

}  // namespace dodiff::cpu
#endif
