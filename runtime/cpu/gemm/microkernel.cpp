#include "runtime/cpu/gemm/microkernel.h"

#include <algorithm>

#include "graph/support/compiled_targets.h"
#include "runtime/cpu/simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/microkernel.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE auto loadWidened(const T* from) {
  const auto elements = Whole::load(from);
  if constexpr (sizeof(T) >= sizeof(float)) {
    return elements;
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(kTag<int32_t>, elements));
  } else {
    return hn::PromoteTo(kFloats, elements);
  }
}

/// Calls `action` with the address as one of f16, bf16 or i8.
HWY_INLINE auto withNarrowType(const void* address, DType dtype, const auto& action) {
  if (dtype == DType::f16) return action(static_cast<const hwy::float16_t*>(address));
  if (dtype == DType::bf16) return action(static_cast<const hwy::bfloat16_t*>(address));
  return action(static_cast<const int8_t*>(address));
}

template <class Real, int rows, int width, class T>
HWY_INLINE Tile<Real, rows, width> microkernel(const GemmBlock<Real>& block, int64_t firstRow, const T* b,
                                               Prefetcher& prefetcher) {
  Tile<Real, rows, width> tile;
  tile.forEach([](VectorOf<Real>& sum, int, int64_t) DODIFF_INLINE { sum = hn::Zero(kTag<Real>); });
  std::array<const Real*, rows> a;
  unrolled<rows>([&](int row) DODIFF_INLINE { a[row] = block.a.data + block.a.rows[firstRow + row]; });
  const int64_t stride = block.b.rowStride;
  Prefetcher upcoming = prefetcher;
  for (const int64_t offset : std::span(block.a.columns, block.k)) {
    VectorsOf<Real, width> factors;
    unrolled<width>([&](int i) DODIFF_INLINE { factors[i] = loadWidened(b + (i * kLanesOf<Real>)); });
    tile.forEach([&](VectorOf<Real>& sum, int row, int64_t at)
                     DODIFF_INLINE { sum = hn::MulAdd(splat(a[row][offset]), factors[at / kLanesOf<Real>], sum); });
    upcoming.advance();
    b += stride;
  }
  prefetcher = upcoming;
  return tile;
}

/// Prefetches the cache lines that the tile will be written to, and those of operands that are laid out alike.
template <class Real, int rows, int width>
HWY_INLINE void prefetchResult(const GemmBlock<Real>& block, int64_t firstRow, int64_t column) {
  const auto fetch = [&](const Real* array) DODIFF_INLINE {
    unrolled<rows>([&](int row) DODIFF_INLINE {
      const Real* start = array + block.cRows[firstRow + row] + block.firstColumn + column;
      for (int64_t i = 0; i < width * kLanesOf<Real>; i += kPerLine<Real>) __builtin_prefetch(start + i);
    });
  };
  fetch(block.c);
  for (size_t i = 0; i < block.postOps.ops.size(); ++i) {
    if (block.postOps.ops[i].broadcast == PostOp::Broadcast::perElement) fetch(block.postOps.template operand<Real>(i));
  }
}

template <class Real, class AnyTile>
HWY_INLINE void storeTile(AnyTile& tile, const GemmBlock<Real>& block, int64_t firstRow, int64_t column) {
  const int64_t* starts = block.cRows + firstRow;
  column += block.firstColumn;
  if (block.accumulates) {
    tile.forEach([&](VectorOf<Real>& x, int row, int64_t at)
                     DODIFF_INLINE { x += tile.lanes.load(block.c + starts[row] + column + at); });
  }
  tile.store(block.postOps, block.c, starts, column);
}

/// For a tile whose last vector is not whole.
template <class Real, int rows>
HWY_NOINLINE void storeEdgeTile(const Real* sums, const GemmBlock<Real>& block, int64_t firstRow, int64_t firstColumn) {
  for (int64_t column = firstColumn; column < block.n; column += kLanesOf<Real>, sums += kLanesOf<Real>) {
    Tile<Real, rows, 1, Partial> piece{.lanes = {static_cast<size_t>(std::min(kLanesOf<Real>, block.n - column))}};
    unrolled<rows>([&](int row) DODIFF_INLINE { piece.values[row] = Whole::load(sums + (row * kNrOf<Real>)); });
    storeTile(piece, block, firstRow, column);
  }
}

template <class Real, int rows, int width>
HWY_INLINE void storeAnyTile(Tile<Real, rows, width>& tile, const GemmBlock<Real>& block, int64_t firstRow,
                             int64_t column) {
  if (block.n - column >= width * kLanesOf<Real>) return storeTile(tile, block, firstRow, column);
  std::array<Real, rows * kNrOf<Real>> sums;
  tile.forEach([&](VectorOf<Real>& x, int row, int64_t at)
                   DODIFF_INLINE { Whole::store(x, &sums[(kNrOf<Real> * row) + at]); });
  storeEdgeTile<Real, rows>(sums.data(), block, firstRow, column);
}

/// Computes one row of tiles from a column on: those that are `width` vectors wide, then a narrower one at the edge.
template <class Real, int rows, int width = kPanelVectors>
HWY_NOINLINE void multiplyRows(const GemmBlock<Real>& block, int64_t firstRow, int64_t column, Prefetcher& prefetcher) {
  for (; block.n - column > (width - 1) * kLanesOf<Real>; column += kNrOf<Real>) {
    const Real* b = static_cast<const Real*>(block.b.data) + (column / kNrOf<Real> * block.b.panelStride);
    prefetchResult<Real, rows, width>(block, firstRow, column);
    Tile<Real, rows, width> tile = microkernel<Real, rows, width>(block, firstRow, b, prefetcher);
    storeAnyTile(tile, block, firstRow, column);
  }
  if constexpr (width > 1) {
    if (column < block.n) multiplyRows<Real, rows, width - 1>(block, firstRow, column, prefetcher);
  }
}

/// The same for a narrow B, which it widens in registers.
template <int rows>
HWY_NOINLINE void multiplyNarrow(const GemmBlock<float>& block, int64_t firstRow, int64_t column,
                                 Prefetcher& prefetcher) {
  for (; column < block.n; column += kNr) {
    auto tile = withNarrowType(block.b.data, *block.b.narrowType, [&](const auto* b) DODIFF_INLINE {
      return microkernel<float, rows, kPanelVectors>(block, firstRow, b + (column / kNr * block.b.panelStride),
                                                     prefetcher);
    });
    storeAnyTile(tile, block, firstRow, column);
  }
}

void widenPanels(const void* from, DType dtype, int64_t count, float* to) {
  withNarrowType(from, dtype, [&](const auto* elements) DODIFF_INLINE {
    for (int64_t i = 0; i < count; i += kLanes) Whole::store(loadWidened(elements + i), to + i);
  });
}

/// The function for a row of tiles, for each number of rows from 1 on.
template <class Real>
HWY_INLINE const auto& kernelsByRows(const Panels& b) {
  if constexpr (std::is_same_v<Real, float>) {
    static constexpr std::array kNarrow = {multiplyNarrow<1>, multiplyNarrow<2>, multiplyNarrow<3>,
                                           multiplyNarrow<4>, multiplyNarrow<5>, multiplyNarrow<6>};
    if (b.narrowType) return kNarrow;
  }
  static constexpr std::array kPlain = {multiplyRows<Real, 1>, multiplyRows<Real, 2>, multiplyRows<Real, 3>,
                                        multiplyRows<Real, 4>, multiplyRows<Real, 5>, multiplyRows<Real, 6>};
  return kPlain;
}

template <class Real>
void macrokernel(const GemmBlock<Real>& block) {
  const auto& byRows = kernelsByRows<Real>(block.b);
  Prefetcher prefetcher{block.b.data, 0};
  const int64_t tiles = divideUp(block.m, kMr) * divideUp(block.n, kNrOf<Real>);
  if (!block.prefetch.empty()) {
    prefetcher = {block.prefetch.data(), divideUp(block.prefetch.size_bytes(), tiles * block.k)};
  }
  forEachRowOfTiles(block.m, [&](int64_t row, int64_t rows) { byRows[rows - 1](block, row, 0, prefetcher); });
}

/// Where row 0 of a column lies in packed panels.
template <class Real>
HWY_INLINE Real* placeOf(int64_t column, int64_t k, Real* packed) {
  return packed + (column / kNrOf<Real> * kNrOf<Real> * k) + (column % kNrOf<Real>);
}

template <class Real>
void packContiguousRows(const Real* b, std::span<const int64_t> rows, int64_t columns, Real* packed) {
  const int64_t k = std::ssize(rows);
  const int64_t whole = columns / kNrOf<Real> * kNrOf<Real>;
  // The rows of a block are too short for the hardware's prefetcher.
  constexpr int64_t kRowsAhead = 12;
  for (int64_t row = 0; row < k; ++row) {
    const int64_t start = rows[row];
    for (int64_t column = 0; row + kRowsAhead < k && column < columns; column += kPerLine<Real>) {
      __builtin_prefetch(b + rows[row + kRowsAhead] + column);
    }
    for (int64_t column = 0; column < whole; column += kNrOf<Real>) {
      unrolled<kPanelVectors>([&](int i) DODIFF_INLINE {
        Whole::store(Whole::load(b + start + column + (i * kLanesOf<Real>)),
                     packed + (column * k) + (i * kLanesOf<Real>));
      });
    }
    for (int64_t column = whole; column < columns; column += kLanesOf<Real>) {
      Whole::store(hn::LoadN(kTag<Real>, b + start + column, columns - column), placeOf(column, k, packed));
    }
    packed += kNrOf<Real>;
  }
}

/// Packs at most one panel. Where B is column-major, it transposes squares in registers.
template <class Real>
void packStridedRows(const Real* b, std::span<const int64_t> rows, int64_t columns, int64_t stride, Real* panel) {
  const int64_t k = std::ssize(rows);
  const bool transposes =
      std::ranges::adjacent_find(rows, [](int64_t x, int64_t y) { return y != x + 1; }) == rows.end();
  const int64_t squareRows = transposes ? k / kLanesOf<Real> * kLanesOf<Real> : 0;
  const int64_t squareColumns = columns / kLanesOf<Real> * kLanesOf<Real>;
  for (int64_t column = 0; column < squareColumns; column += kLanesOf<Real>) {
    const Real* from = b + rows[0] + (column * stride);
    for (int64_t row = 0; row < squareRows; row += kLanesOf<Real>) {
      copyTransposed(from + row, stride, panel + (kNrOf<Real> * row) + column, kNrOf<Real>);
    }
  }
  for (int64_t row = squareColumns == columns ? squareRows : 0; row < k; ++row) {
    Real* to = panel + (row * kNrOf<Real>);
    const Real* from = b + rows[row];
#pragma GCC unroll 8
    for (int64_t column = row < squareRows ? squareColumns : 0; column < columns; ++column) {
      to[column] = from[column * stride];
    }
    std::fill(to + columns, to + roundUp(columns, kLanesOf<Real>), Real{0});
  }
}

template <class Real>
Panels packB(const Real* b, std::span<const int64_t> rows, int64_t columns, int64_t stride, Real* packed) {
  if (stride == 1) {
    packContiguousRows(b, rows, columns, packed);
  } else {
    for (int64_t column = 0; column < columns; column += kNrOf<Real>) {
      packStridedRows(b + (column * stride), rows, std::min(kNrOf<Real>, columns - column), stride,
                      placeOf(column, std::ssize(rows), packed));
    }
  }
  return {packed, kNrOf<Real>, std::ssize(rows) * kNrOf<Real>};
}

template <class Real>
void packA(const IndirectMatrix<Real>& a, int64_t rows, int64_t columns, Real* packed) {
  // A few columns at a time, so that their cache lines serve several panels before they are evicted.
  constexpr int64_t kColumnsAtOnce = 8;
  for (int64_t first = 0; first < columns; first += kColumnsAtOnce) {
    const std::span group(a.columns + first, std::min(kColumnsAtOnce, columns - first));
    for (int64_t row = 0; row < rows; row += kMr) {
      const std::span starts(a.rows + row, std::min(kMr, rows - row));
      Real* to = packed + (row * columns) + (first * kMr);
      bool isContiguous = std::ssize(starts) == kMr;
      for (int64_t i = 1; isContiguous && i < kMr; ++i) isContiguous = starts[i] == starts[0] + i;
      for (const int64_t column : group) {
        if (isContiguous) {
          hwy::CopyBytes<kMr * sizeof(Real)>(a.data + starts[0] + column, to);
        } else {
          for (size_t i = 0; i < starts.size(); ++i) to[i] = a.data[starts[i] + column];
        }
        to += kMr;
      }
    }
  }
}

template <class Real>
void transposeMatrix(const Real* from, int64_t fromStride, int64_t rows, int64_t columns, Real* to, int64_t toStride) {
  // Blocks of whole cache lines, on both sides.
  constexpr int64_t kRowsAtOnce = 4 * kPerLine<Real>;
  const int64_t squareRows = rows / kLanesOf<Real> * kLanesOf<Real>;
  const int64_t squareColumns = columns / kLanesOf<Real> * kLanesOf<Real>;
  for (int64_t first = 0; first < squareRows; first += kRowsAtOnce) {
    for (int64_t column = 0; column < squareColumns; column += kLanesOf<Real>) {
      for (int64_t row = first; row < std::min(first + kRowsAtOnce, squareRows); row += kLanesOf<Real>) {
        copyTransposed(from + (row * fromStride) + column, fromStride, to + (column * toStride) + row, toStride);
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < squareRows ? squareColumns : 0; column < columns; ++column) {
      to[(column * toStride) + row] = from[(row * fromStride) + column];
    }
  }
}

template <class Real>
void sumRows(const Real* terms, std::span<const int64_t> starts, Interval columns, const PostOps& postOps, Real* c,
             int64_t start) {
  for (int64_t column = 0; column < columns.size(); column += kLanesOf<Real>) {
    Tile<Real, 1, 1, Partial> sum{{hn::Zero(kTag<Real>)},
                                  {static_cast<size_t>(std::min(kLanesOf<Real>, columns.size() - column))}};
    for (const int64_t from : starts) sum.values[0] += sum.lanes.load(terms + from + column);
    sum.store(postOps, c, &start, columns.begin + column);
  }
}

template <class Real>
int64_t nr() {
  return kNrOf<Real>;
}

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

template <class Real>
int64_t nr() {
  HWY_EXPORT_T(Table, nr<Real>);
  return HWY_DYNAMIC_DISPATCH_T(Table)();
}
DODIFF_FOR_EACH_REAL(nr);

template <class Real>
void macrokernel(const GemmBlock<Real>& block) {
  HWY_EXPORT_T(Table, macrokernel<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(block);
}
DODIFF_FOR_EACH_REAL(macrokernel);

template <class Real>
Panels packB(const Real* b, std::span<const int64_t> rows, int64_t columns, int64_t columnStride, Real* packed) {
  HWY_EXPORT_T(Table, packB<Real>);
  return HWY_DYNAMIC_DISPATCH_T(Table)(b, rows, columns, columnStride, packed);
}
DODIFF_FOR_EACH_REAL(packB);

HWY_EXPORT(widenPanels);
void widenPanels(const void* from, DType dtype, int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(widenPanels)(from, dtype, count, to);
}

template <class Real>
void packA(const IndirectMatrix<Real>& a, int64_t rows, int64_t columns, Real* packed) {
  HWY_EXPORT_T(Table, packA<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(a, rows, columns, packed);
}
DODIFF_FOR_EACH_REAL(packA);

template <class Real>
void transposeMatrix(const Real* from, int64_t fromStride, int64_t rows, int64_t columns, Real* to, int64_t toStride) {
  HWY_EXPORT_T(Table, transposeMatrix<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(from, fromStride, rows, columns, to, toStride);
}
DODIFF_FOR_EACH_REAL(transposeMatrix);

template <class Real>
void sumRows(const Real* terms, std::span<const int64_t> starts, Interval columns, const PostOps& postOps, Real* c,
             int64_t start) {
  HWY_EXPORT_T(Table, sumRows<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(terms, starts, columns, postOps, c, start);
}
DODIFF_FOR_EACH_REAL(sumRows);

}  // namespace dodiff::cpu
#endif
