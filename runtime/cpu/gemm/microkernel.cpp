#include "runtime/cpu/gemm/microkernel.h"

#include <algorithm>

#include <fmt/format.h>

#include "runtime/cpu/simd/targets.h"
#include "runtime/cpu/simd/work.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gemm/microkernel.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

/// Walks through the memory that the next block needs, a little for each step along the depth.
struct Lookahead {
  const char* address;
  int64_t step;
};

template <int rows, int width>
HWY_INLINE Tile<rows, width> sumProducts(const GemmBlock& block, int64_t firstRow, const float* b, Lookahead& ahead) {
  Tile<rows, width> tile;
  tile.forEach([](Vector& sum, int, int64_t) DODIFF_INLINE { sum = hn::Zero(kFloats); });
  std::array<const float*, rows> a;
  unrolled<rows>([&](int row) DODIFF_INLINE { a[row] = block.a.data + block.a.rows[firstRow + row]; });
  const int64_t stride = block.b.rowStride;
  const auto [start, step] = ahead;
  const char* upcoming = start;
  for (const int64_t k : std::span(block.a.columns, block.depth)) {
    Vectors<width> factors;
    unrolled<width>([&](int i) DODIFF_INLINE { factors[i] = Whole::load(b + (i * kLanes)); });
    tile.forEach([&](Vector& sum, int row, int64_t at)
                     DODIFF_INLINE { sum = hn::MulAdd(splat(a[row][k]), factors[at / kLanes], sum); });
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += step;
    b += stride;
  }
  ahead.address = upcoming;
  return tile;
}

/// Starts to fetch the lines that the tile will be written to, and those of operands that are laid out alike.
template <int rows, int width>
HWY_INLINE void fetchResultLines(const GemmBlock& block, int64_t firstRow, int64_t column) {
  const auto fetch = [&](const float* array) DODIFF_INLINE {
    unrolled<rows>([&](int row) DODIFF_INLINE {
      const float* start = array + block.resultRows[firstRow + row] + block.firstColumn + column;
      for (int64_t i = 0; i < width * kLanes; i += kFloatsPerLine) __builtin_prefetch(start + i);
    });
  };
  fetch(block.result);
  for (const Post& post : block.posts) {
    if (post.span == Post::Span::element) fetch(post.operand);
  }
}

template <class AnyTile>
HWY_INLINE void deliver(AnyTile& tile, const GemmBlock& block, int64_t firstRow, int64_t column) {
  const int64_t* starts = block.resultRows + firstRow;
  column += block.firstColumn;
  if (block.continues) {
    tile.apply(Post::Op::add, [&](int row, int64_t at)
                                  DODIFF_INLINE { return tile.lanes.load(block.result + starts[row] + column + at); });
  }
  tile.finish(block.posts, block.result, starts, column);
}

/// For a tile whose last vector is not whole.
HWY_NOINLINE void deliverPiecewise(const float* sums, int64_t rows, const GemmBlock& block, int64_t firstRow,
                                   int64_t firstColumn) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = firstColumn; column < block.columns; column += kLanes) {
      Tile<1, 1, Partial> piece{{Whole::load(sums + (row * kNr) + column - firstColumn)},
                                {static_cast<size_t>(std::min(kLanes, block.columns - column))}};
      deliver(piece, block, firstRow + row, column);
    }
  }
}

/// Runs over the panels that have `width` vectors, from a column on, and then over what is left.
template <int rows, int width = kPanelVectors>
HWY_NOINLINE void multiplyRows(const GemmBlock& block, int64_t firstRow, int64_t column, Lookahead& ahead) {
  for (; block.columns - column > (width - 1) * kLanes; column += kNr) {
    const float* b = block.b.data + (column / kNr * block.b.panelStride);
    fetchResultLines<rows, width>(block, firstRow, column);
    Tile<rows, width> tile = sumProducts<rows, width>(block, firstRow, b, ahead);
    if (block.columns - column >= width * kLanes) {
      deliver(tile, block, firstRow, column);
    } else {
      std::array<float, rows * kNr> sums;
      tile.forEach([&](Vector& x, int row, int64_t at) DODIFF_INLINE { Whole::store(x, &sums[(row * kNr) + at]); });
      deliverPiecewise(sums.data(), rows, block, firstRow, column);
    }
  }
  if constexpr (width > 1) {
    if (column < block.columns) multiplyRows<rows, width - 1>(block, firstRow, column, ahead);
  }
}

void multiply(const GemmBlock& block) {
  static constexpr std::array kByRows = {multiplyRows<1>, multiplyRows<2>, multiplyRows<3>,
                                         multiplyRows<4>, multiplyRows<5>, multiplyRows<6>};
  Lookahead ahead{reinterpret_cast<const char*>(block.b.data), 0};
  if (!block.upcoming.empty()) {
    const int64_t steps = divideUp(block.rows, kMr) * divideUp(block.columns, kNr) * block.depth;
    ahead = {reinterpret_cast<const char*>(block.upcoming.data()), divideUp(block.upcoming.size_bytes(), steps)};
  }
  for (int64_t row = 0; row < block.rows;) {
    // A tile of few rows would wait for its own sums, so the last two share their rows evenly.
    const int64_t left = block.rows - row;
    const int64_t rows = left <= kMr ? left : std::min(kMr, (left + 1) / 2);
    kByRows[rows - 1](block, row, 0, ahead);
    row += rows;
  }
}

/// Where row 0 of a column lies in packed panels.
HWY_INLINE float* placeOf(int64_t column, int64_t depth, float* packed) {
  return packed + (column / kNr * depth * kNr) + (column % kNr);
}

void packContiguousRows(const float* b, std::span<const int64_t> rows, int64_t columns, float* packed) {
  const int64_t depth = std::ssize(rows);
  const int64_t whole = columns / kNr * kNr;
  for (const int64_t start : rows) {
    for (int64_t column = 0; column < whole; column += kNr) {
      unrolled<kPanelVectors>([&](int i) DODIFF_INLINE {
        Whole::store(Whole::load(b + start + column + (i * kLanes)), packed + (column * depth) + (i * kLanes));
      });
    }
    for (int64_t column = whole; column < columns; column += kLanes) {
      Whole::store(hn::LoadN(kFloats, b + start + column, columns - column), placeOf(column, depth, packed));
    }
    packed += kNr;
  }
}

/// Packs at most one panel. It transposes squares where the columns are contiguous.
void packStridedRows(const float* b, std::span<const int64_t> rows, int64_t columns, int64_t stride, float* panel) {
  const int64_t depth = std::ssize(rows);
  const bool transposes =
      std::ranges::adjacent_find(rows, [](int64_t x, int64_t y) { return y != x + 1; }) == rows.end();
  const int64_t squareRows = transposes ? depth / kLanes * kLanes : 0;
  const int64_t squareColumns = columns / kLanes * kLanes;
  for (int64_t column = 0; column < squareColumns; column += kLanes) {
    const float* from = b + rows[0] + (column * stride);
    for (int64_t row = 0; row < squareRows; row += kLanes) {
      copyTransposed(from + row, stride, panel + (row * kNr) + column, kNr);
    }
  }
  for (int64_t row = squareColumns == columns ? squareRows : 0; row < depth; ++row) {
    float* to = panel + (row * kNr);
    const float* from = b + rows[row];
#pragma GCC unroll 8
    for (int64_t column = row < squareRows ? squareColumns : 0; column < columns; ++column) {
      to[column] = from[column * stride];
    }
    std::fill(to + columns, to + roundUp(columns, kLanes), 0.0F);
  }
}

Panels packPanels(const float* b, std::span<const int64_t> rows, int64_t columns, int64_t stride, float* packed) {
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

void packTiles(const Indexed& a, int64_t rows, int64_t columns, float* packed) {
  // The columns go in bands, whose cache lines serve several tiles.
  constexpr int64_t kBand = 8;
  for (int64_t first = 0; first < columns; first += kBand) {
    const std::span band(a.columns + first, std::min(kBand, columns - first));
    for (int64_t row = 0; row < rows; row += kMr) {
      const std::span starts(a.rows + row, std::min(kMr, rows - row));
      float* to = packed + (row * columns) + (first * kMr);
      bool isContiguous = std::ssize(starts) == kMr;
      for (int64_t i = 1; isContiguous && i < kMr; ++i) isContiguous = starts[i] == starts[0] + i;
      for (const int64_t column : band) {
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

int64_t laneCount() { return kLanes; }
int64_t nr() { return kNr; }
const char* targetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

HWY_EXPORT(laneCount);
HWY_EXPORT(nr);
HWY_EXPORT(targetName);
HWY_EXPORT(multiply);
HWY_EXPORT(packPanels);
HWY_EXPORT(packTiles);

int64_t laneCount() { return HWY_DYNAMIC_DISPATCH(laneCount)(); }
int64_t nr() { return HWY_DYNAMIC_DISPATCH(nr)(); }
void multiply(const GemmBlock& block) { HWY_DYNAMIC_DISPATCH(multiply)(block); }

Panels packPanels(const float* b, std::span<const int64_t> rows, int64_t columns, int64_t columnStride, float* packed) {
  return HWY_DYNAMIC_DISPATCH(packPanels)(b, rows, columns, columnStride, packed);
}

void packTiles(const Indexed& a, int64_t rows, int64_t columns, float* packed) {
  HWY_DYNAMIC_DISPATCH(packTiles)(a, rows, columns, packed);
}

std::string implementationName(std::string_view method, int threads) {
  return fmt::format("{} {}, {} thread{}", method, HWY_DYNAMIC_DISPATCH(targetName)(), threads, threads > 1 ? "s" : "");
}

}  // namespace dodiff::cpu
#endif
