#include "runtime/cpu/gemm/microkernel.h"

#include <algorithm>

#include "runtime/cpu/simd/compiled_targets.h"
#include "runtime/cpu/simd/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/microkernel.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE Vector loadAsFloats(const T* from) {
  const auto elements = Whole::load(from);
  if constexpr (std::is_same_v<T, float>) {
    return elements;
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::Rebind<int32_t, Floats>(), elements));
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

template <int rows, int width, class T>
HWY_INLINE Tile<rows, width> microkernel(const GemmBlock& block, int64_t firstRow, const T* b, Prefetcher& prefetcher) {
  Tile<rows, width> tile;
  tile.forEach([](Vector& sum, int, int64_t) DODIFF_INLINE { sum = hn::Zero(kFloats); });
  std::array<const float*, rows> a;
  unrolled<rows>([&](int row) DODIFF_INLINE { a[row] = block.a.data + block.a.rows[firstRow + row]; });
  const int64_t stride = block.b.rowStride;
  Prefetcher upcoming = prefetcher;
  for (const int64_t offset : std::span(block.a.columns, block.k)) {
    Vectors<width> factors;
    unrolled<width>([&](int i) DODIFF_INLINE { factors[i] = loadAsFloats(b + (i * kLanes)); });
    tile.forEach([&](Vector& sum, int row, int64_t at)
                     DODIFF_INLINE { sum = hn::MulAdd(splat(a[row][offset]), factors[at / kLanes], sum); });
    upcoming.advance();
    b += stride;
  }
  prefetcher = upcoming;
  return tile;
}

/// Prefetches the cache lines that the tile will be written to, and those of operands that are laid out alike.
template <int rows, int width>
HWY_INLINE void prefetchResult(const GemmBlock& block, int64_t firstRow, int64_t column) {
  const auto fetch = [&](const float* array) DODIFF_INLINE {
    unrolled<rows>([&](int row) DODIFF_INLINE {
      const float* start = array + block.cRows[firstRow + row] + block.firstColumn + column;
      for (int64_t i = 0; i < width * kLanes; i += kFloatsPerLine) __builtin_prefetch(start + i);
    });
  };
  fetch(block.c);
  for (size_t i = 0; i < block.postOps.ops.size(); ++i) {
    if (block.postOps.ops[i].broadcast == PostOp::Broadcast::perElement) fetch(block.postOps.operand(i));
  }
}

template <class AnyTile>
HWY_INLINE void storeTile(AnyTile& tile, const GemmBlock& block, int64_t firstRow, int64_t column) {
  const int64_t* starts = block.cRows + firstRow;
  column += block.firstColumn;
  if (block.accumulates) {
    tile.forEach([&](Vector& x, int row, int64_t at)
                     DODIFF_INLINE { x += tile.lanes.load(block.c + starts[row] + column + at); });
  }
  tile.store(block.postOps, block.c, starts, column);
}

/// For a tile whose last vector is not whole.
HWY_NOINLINE void storeEdgeTile(const float* sums, int64_t rows, const GemmBlock& block, int64_t firstRow,
                                int64_t firstColumn) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = firstColumn; column < block.n; column += kLanes) {
      Tile<1, 1, Partial> piece{{Whole::load(sums + (row * kNr) + column - firstColumn)},
                                {static_cast<size_t>(std::min(kLanes, block.n - column))}};
      storeTile(piece, block, firstRow + row, column);
    }
  }
}

template <int rows, int width>
HWY_INLINE void storeAnyTile(Tile<rows, width>& tile, const GemmBlock& block, int64_t firstRow, int64_t column) {
  if (block.n - column >= width * kLanes) return storeTile(tile, block, firstRow, column);
  std::array<float, rows * kNr> sums;
  tile.forEach([&](Vector& x, int row, int64_t at) DODIFF_INLINE { Whole::store(x, &sums[(row * kNr) + at]); });
  storeEdgeTile(sums.data(), rows, block, firstRow, column);
}

/// Computes one row of tiles from a column on: those that are `width` vectors wide, then a narrower one at the edge.
template <int rows, int width = kPanelVectors>
HWY_NOINLINE void multiplyRows(const GemmBlock& block, int64_t firstRow, int64_t column, Prefetcher& prefetcher) {
  for (; block.n - column > (width - 1) * kLanes; column += kNr) {
    const float* b = static_cast<const float*>(block.b.data) + (column / kNr * block.b.panelStride);
    prefetchResult<rows, width>(block, firstRow, column);
    Tile<rows, width> tile = microkernel<rows, width>(block, firstRow, b, prefetcher);
    storeAnyTile(tile, block, firstRow, column);
  }
  if constexpr (width > 1) {
    if (column < block.n) multiplyRows<rows, width - 1>(block, firstRow, column, prefetcher);
  }
}

/// The same for a narrow B, which it widens in registers.
template <int rows>
HWY_NOINLINE void multiplyNarrow(const GemmBlock& block, int64_t firstRow, int64_t column, Prefetcher& prefetcher) {
  for (; column < block.n; column += kNr) {
    Tile<rows, kPanelVectors> tile = withNarrowType(block.b.data, block.b.dtype, [&](const auto* b) DODIFF_INLINE {
      return microkernel<rows, kPanelVectors>(block, firstRow, b + (column / kNr * block.b.panelStride), prefetcher);
    });
    storeAnyTile(tile, block, firstRow, column);
  }
}

void widenPanels(const void* from, DType dtype, int64_t count, float* to) {
  withNarrowType(from, dtype, [&](const auto* elements) DODIFF_INLINE {
    for (int64_t i = 0; i < count; i += kLanes) Whole::store(loadAsFloats(elements + i), to + i);
  });
}

void macrokernel(const GemmBlock& block) {
  static constexpr std::array kNarrowByRows = {multiplyNarrow<1>, multiplyNarrow<2>, multiplyNarrow<3>,
                                               multiplyNarrow<4>, multiplyNarrow<5>, multiplyNarrow<6>};
  static constexpr std::array kByRows = {multiplyRows<1>, multiplyRows<2>, multiplyRows<3>,
                                         multiplyRows<4>, multiplyRows<5>, multiplyRows<6>};
  const auto& byRows = block.b.dtype == DType::f32 ? kByRows : kNarrowByRows;
  Prefetcher prefetcher{block.b.data, 0};
  const int64_t tiles = divideUp(block.m, kMr) * divideUp(block.n, kNr);
  if (!block.prefetch.empty()) {
    prefetcher = {block.prefetch.data(), divideUp(block.prefetch.size_bytes(), tiles * block.k)};
  }
  forEachRowOfTiles(block.m, [&](int64_t row, int64_t rows) { byRows[rows - 1](block, row, 0, prefetcher); });
}

/// Where row 0 of a column lies in packed panels.
HWY_INLINE float* placeOf(int64_t column, int64_t k, float* packed) {
  return packed + (column / kNr * k * kNr) + (column % kNr);
}

void packContiguousRows(const float* b, std::span<const int64_t> rows, int64_t columns, float* packed) {
  const int64_t k = std::ssize(rows);
  const int64_t whole = columns / kNr * kNr;
  // The rows of a block are too short for the hardware's prefetcher.
  constexpr int64_t kRowsAhead = 12;
  for (int64_t row = 0; row < k; ++row) {
    const int64_t start = rows[row];
    for (int64_t column = 0; row + kRowsAhead < k && column < columns; column += kFloatsPerLine) {
      __builtin_prefetch(b + rows[row + kRowsAhead] + column);
    }
    for (int64_t column = 0; column < whole; column += kNr) {
      unrolled<kPanelVectors>([&](int i) DODIFF_INLINE {
        Whole::store(Whole::load(b + start + column + (i * kLanes)), packed + (column * k) + (i * kLanes));
      });
    }
    for (int64_t column = whole; column < columns; column += kLanes) {
      Whole::store(hn::LoadN(kFloats, b + start + column, columns - column), placeOf(column, k, packed));
    }
    packed += kNr;
  }
}

/// Packs at most one panel. Where B is column-major, it transposes squares in registers.
void packStridedRows(const float* b, std::span<const int64_t> rows, int64_t columns, int64_t stride, float* panel) {
  const int64_t k = std::ssize(rows);
  const bool transposes =
      std::ranges::adjacent_find(rows, [](int64_t x, int64_t y) { return y != x + 1; }) == rows.end();
  const int64_t squareRows = transposes ? k / kLanes * kLanes : 0;
  const int64_t squareColumns = columns / kLanes * kLanes;
  for (int64_t column = 0; column < squareColumns; column += kLanes) {
    const float* from = b + rows[0] + (column * stride);
    for (int64_t row = 0; row < squareRows; row += kLanes) {
      copyTransposed(from + row, stride, panel + (row * kNr) + column, kNr);
    }
  }
  for (int64_t row = squareColumns == columns ? squareRows : 0; row < k; ++row) {
    float* to = panel + (row * kNr);
    const float* from = b + rows[row];
#pragma GCC unroll 8
    for (int64_t column = row < squareRows ? squareColumns : 0; column < columns; ++column) {
      to[column] = from[column * stride];
    }
    std::fill(to + columns, to + roundUp(columns, kLanes), 0.0F);
  }
}

Panels packB(const float* b, std::span<const int64_t> rows, int64_t columns, int64_t stride, float* packed) {
  if (stride == 1) {
    packContiguousRows(b, rows, columns, packed);
  } else {
    for (int64_t column = 0; column < columns; column += kNr) {
      packStridedRows(b + (column * stride), rows, std::min(kNr, columns - column), stride,
                      placeOf(column, std::ssize(rows), packed));
    }
  }
  return {packed, kNr, std::ssize(rows) * kNr};
}

void packA(const IndirectMatrix& a, int64_t rows, int64_t columns, float* packed) {
  // A few columns at a time, so that their cache lines serve several panels before they are evicted.
  constexpr int64_t kColumnsAtOnce = 8;
  for (int64_t first = 0; first < columns; first += kColumnsAtOnce) {
    const std::span group(a.columns + first, std::min(kColumnsAtOnce, columns - first));
    for (int64_t row = 0; row < rows; row += kMr) {
      const std::span starts(a.rows + row, std::min(kMr, rows - row));
      float* to = packed + (row * columns) + (first * kMr);
      bool isContiguous = std::ssize(starts) == kMr;
      for (int64_t i = 1; isContiguous && i < kMr; ++i) isContiguous = starts[i] == starts[0] + i;
      for (const int64_t column : group) {
        if (isContiguous) {
          hwy::CopyBytes<kMr * sizeof(float)>(a.data + starts[0] + column, to);
        } else {
          for (size_t i = 0; i < starts.size(); ++i) to[i] = a.data[starts[i] + column];
        }
        to += kMr;
      }
    }
  }
}

void transposeMatrix(const float* from, int64_t fromStride, int64_t rows, int64_t columns, float* to,
                     int64_t toStride) {
  // Blocks of whole cache lines, on both sides.
  constexpr int64_t kRowsAtOnce = 4 * kFloatsPerLine;
  const int64_t squareRows = rows / kLanes * kLanes;
  const int64_t squareColumns = columns / kLanes * kLanes;
  for (int64_t first = 0; first < squareRows; first += kRowsAtOnce) {
    for (int64_t column = 0; column < squareColumns; column += kLanes) {
      for (int64_t row = first; row < std::min(first + kRowsAtOnce, squareRows); row += kLanes) {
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

void sumRows(const float* terms, std::span<const int64_t> starts, Interval columns, const PostOps& postOps, float* c,
             int64_t start) {
  for (int64_t column = 0; column < columns.size(); column += kLanes) {
    Tile<1, 1, Partial> sum{{hn::Zero(kFloats)}, {static_cast<size_t>(std::min(kLanes, columns.size() - column))}};
    for (const int64_t from : starts) sum.values[0] += sum.lanes.load(terms + from + column);
    sum.store(postOps, c, &start, columns.begin + column);
  }
}

int64_t nr() { return kNr; }

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(nr);
HWY_EXPORT(sumRows);
HWY_EXPORT(macrokernel);
HWY_EXPORT(packB);
HWY_EXPORT(widenPanels);
HWY_EXPORT(packA);
HWY_EXPORT(transposeMatrix);

int64_t nr() { return HWY_DYNAMIC_DISPATCH(nr)(); }
void macrokernel(const GemmBlock& block) { HWY_DYNAMIC_DISPATCH(macrokernel)(block); }

Panels packB(const float* b, std::span<const int64_t> rows, int64_t columns, int64_t columnStride, float* packed) {
  return HWY_DYNAMIC_DISPATCH(packB)(b, rows, columns, columnStride, packed);
}

void widenPanels(const void* from, DType dtype, int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(widenPanels)(from, dtype, count, to);
}

void packA(const IndirectMatrix& a, int64_t rows, int64_t columns, float* packed) {
  HWY_DYNAMIC_DISPATCH(packA)(a, rows, columns, packed);
}

void transposeMatrix(const float* from, int64_t fromStride, int64_t rows, int64_t columns, float* to,
                     int64_t toStride) {
  HWY_DYNAMIC_DISPATCH(transposeMatrix)(from, fromStride, rows, columns, to, toStride);
}

void sumRows(const float* terms, std::span<const int64_t> starts, Interval columns, const PostOps& postOps, float* c,
             int64_t start) {
  HWY_DYNAMIC_DISPATCH(sumRows)(terms, starts, columns, postOps, c, start);
}

}  // namespace dodiff::cpu
#endif
