#include "ops/linalg/dense/kernels.h"

#include <cmath>

#include "graph/support/compiled_targets.h"
#include "graph/support/machine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/linalg/dense/kernels.cpp"
#include <hwy/foreach_target.h>

#include "ops/linalg/dense/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::dense::HWY_NAMESPACE {
namespace {

// The microkernel's tile is MR rows by NR columns, and fills three quarters of the registers.
constexpr int64_t kMr = 6;
constexpr int kPanelVectors = HWY_REGISTERS >= 32 ? 4 : 2;
template <class T>
constexpr int64_t kNr = kPanelVectors * kLanes<T>;

/// The first rows of a column-major matrix, as far as they fit into a square. The rest is 0.
template <class T>
HWY_NOINLINE void loadRows(const Matrix<T>& x, T* to, int64_t toStride) {
  Square<T> square;
  DODIFF_UNROLLED for (int64_t i = 0; i < kLanes<T>; ++i) {
    square[i] = i < x.columns ? load(&x(0, i), x.rows) : splat<T>(0);
  }
  transpose<T>(square);
  DODIFF_UNROLLED for (int64_t i = 0; i < kLanes<T>; ++i) {
    if (i < x.rows) store(square[i], to + (i * toStride));
  }
}

template <class T>
HWY_INLINE void combineVector(T alpha, Vector<T> x, T beta, T* y, int64_t count) {
  store(beta == 0 ? splat(alpha) * x : hn::MulAdd(splat(alpha), x, splat(beta) * load(y, count)), y, count);
}

template <class T>
HWY_INLINE void combineRow(T alpha, const T* x, T beta, T* y, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) combineVector(alpha, load(x + i), beta, y + i, kLanes<T>);
  if (i < count) combineVector(alpha, load(x + i, count - i), beta, y + i, count - i);
}

template <class T>
void combine(T alpha, const Matrix<T>& x, T beta, const Matrix<T>& y) {
  if (x.columnStride == 1) {
    for (int64_t row = 0; row < y.rows; ++row) combineRow(alpha, &x(row), beta, &y(row), y.columns);
    return;
  }
  // Blocks of columns keep what is read of x in the cache.
  constexpr int64_t kBlock = 64;
  HWY_ALIGN std::array<T, kLanes<T> * kBlock> rows;
  for (int64_t first = 0; first < y.columns; first += kBlock) {
    const int64_t width = std::min(kBlock, y.columns - first);
    for (int64_t row = 0; row < y.rows; row += kLanes<T>) {
      const int64_t height = std::min(kLanes<T>, y.rows - row);
      for (int64_t i = 0; i < width; i += kLanes<T>)
        loadRows(x.block(row, first + i, height, width - i), &rows[i], kBlock);
      for (int64_t i = 0; i < height; ++i) combineRow(alpha, &rows[i * kBlock], beta, &y(row + i, first), width);
    }
  }
}

/// Packs b into row-major panels of NR columns, and fills up the last vector with zeros.
template <class T>
HWY_NOINLINE void pack(const Matrix<T>& source, T* panels) {
  const Matrix<T> b = source;
  const auto at = [&](int64_t row, uint64_t column) {
    return panels + (((column / kNr<T> * b.rows) + row) * kNr<T>)+(column % kNr<T>);
  };
  if (b.columnStride == 1) {
    for (int64_t row = 0; row < b.rows; ++row) {
      for (int64_t i = 0; i < b.columns; i += kLanes<T>) store(load(&b(row) + i, b.columns - i), at(row, i));
    }
    return;
  }
  for (int64_t i = 0; i < b.columns; i += kLanes<T>) {
    for (int64_t row = 0; row < b.rows; row += kLanes<T>) {
      loadRows(b.block(row, i, b.rows - row, b.columns - i), at(row, i), kNr<T>);
    }
  }
}

template <class T, int width>
using Tile = std::array<std::array<Vector<T>, width>, kMr>;

/// The microkernel: up to MR rows of a, times a panel. Rows that a lacks repeat its last.
template <class T, int width>
HWY_INLINE Tile<T, width> multiplyTile(const Matrix<T>& a, const T* panel, int64_t panelStride) {
  Tile<T, width> sums;
  std::array<const T*, kMr> rows;
  DODIFF_UNROLLED for (int64_t r = 0; r < kMr; ++r) {
    rows[r] = a.data + (std::min(r, a.rows - 1) * a.rowStride);
    DODIFF_UNROLLED for (int v = 0; v < width; ++v) sums[r][v] = splat<T>(0);
  }
  for (int64_t k = 0, at = 0; k < a.columns; ++k, at += a.columnStride) {
    std::array<Vector<T>, width> b;
    DODIFF_UNROLLED for (int v = 0; v < width; ++v) b[v] = load(panel + (k * panelStride) + (v * kLanes<T>));
    DODIFF_UNROLLED for (int64_t r = 0; r < kMr; ++r) {
      const Vector<T> factor = splat(rows[r][at]);
      DODIFF_UNROLLED for (int v = 0; v < width; ++v) sums[r][v] = hn::MulAdd(factor, b[v], sums[r][v]);
    }
  }
  return sums;
}

/// A product of one tile, whose b is a panel.
template <class T, int width = kPanelVectors>
HWY_NOINLINE void updateTile(const Product<T>& p) {
  constexpr int64_t kColumns = width * kLanes<T>;
  if constexpr (width > 1) {
    if (p.c.columns <= kColumns - kLanes<T>) return updateTile<T, width - 1>(p);
  }
  for (int64_t r = 0; r < p.c.rows; ++r) {
    DODIFF_UNROLLED for (int v = 0; v < width; ++v) __builtin_prefetch(&p.c(r) + (v * kLanes<T>), 1);
    __builtin_prefetch(&p.c(r) + p.c.columns - 1, 1);
  }
  const Tile<T, width> sums = multiplyTile<T, width>(p.a, p.b.data, kNr<T>);
  const T alpha = p.alpha;
  const T beta = p.beta;
  const Matrix<T> c = p.c;
  if (c.rows == kMr && c.columns == kColumns && p.lastDiagonal >= kColumns - 1) {
    DODIFF_UNROLLED for (int64_t r = 0; r < kMr; ++r) {
      DODIFF_UNROLLED for (int v = 0; v < width; ++v) {
        combineVector(alpha, sums[r][v], beta, &c(r) + (v * kLanes<T>), kLanes<T>);
      }
    }
    return;
  }
  HWY_ALIGN std::array<T, kMr * kColumns> spilled;
  DODIFF_UNROLLED for (int64_t r = 0; r < kMr; ++r) {
    DODIFF_UNROLLED for (int v = 0; v < width; ++v) store(sums[r][v], &spilled[(r * kColumns) + (v * kLanes<T>)]);
  }
  for (int64_t r = 0; r < c.rows; ++r) {
    combineRow(alpha, &spilled[r * kColumns], beta, &c(r), std::min(c.columns, r + p.lastDiagonal + 1));
  }
}

/// The macrokernel: a product whose b has been packed.
template <class T>
void multiplyByPanels(const Product<T>& p, T* panels) {
  for (int64_t row = 0; row < p.c.rows; row += kMr) {
    const int64_t height = std::min(kMr, p.c.rows - row);
    const int64_t end = std::min(p.c.columns, row + height + p.lastDiagonal);
    for (int64_t column = 0; column < end; column += kNr<T>) {
      const int64_t width = std::min(kNr<T>, end - column);
      updateTile<T>({p.alpha,
                     p.a.rowRange(row, row + height),
                     {panels + (column * p.a.columns), p.a.columns, width, kNr<T>, 1},
                     p.beta,
                     p.c.block(row, column, height, width),
                     p.lastDiagonal + row - column});
    }
  }
}

/// A product whose b fits into the level-2 cache. The microkernel reads a in place, unless each of its steps would
/// then be on another page.
template <class T>
void multiplyBlock(const Product<T>& p) {
  const Scratch<T> panels(p.b.rows, (p.b.columns + kNr<T> - 1) / kNr<T> * kNr<T>);
  pack(p.b, panels.data);
  constexpr int64_t kMc = 8 * kMr;
  if (p.a.columnStride <= 2 * kMc) return multiplyByPanels(p, panels.data);
  const auto copy = Scratch<T>::padded(p.a.columns, kMc);
  for (int64_t row = 0; row < p.c.rows; row += kMc) {
    const int64_t end = std::min(row + kMc, p.c.rows);
    const Matrix<T> columns = copy.columnRange(0, end - row);
    combine<T>(1, p.a.rowRange(row, end).transposed(), 0, columns);
    multiplyByPanels<T>({p.alpha, columns.transposed(), p.b, p.beta, p.c.rowRange(row, end), p.lastDiagonal + row},
                        panels.data);
  }
}

/// The size of equal parts of `size`, in whole units, that are no larger than `most`.
constexpr int64_t evenPart(int64_t size, int64_t most, int64_t unit) {
  if (size <= most) return size;
  const int64_t units = (size + unit - 1) / unit;
  const int64_t parts = (size + most - 1) / most;
  return (units + parts - 1) / parts * unit;
}

template <class T>
void multiply(const Product<T>& p) {
  static const int64_t elementsOfBlock = std::min<int64_t>(cacheSizes().level2 / 2, 1 << 20) / sizeof(T);
  const int64_t kc = evenPart(p.b.rows, 256, 8);
  const int64_t nc = p.b.size() <= elementsOfBlock ? p.b.columns : evenPart(p.b.columns, elementsOfBlock / kc, kNr<T>);
  for (int64_t column = 0; column < p.b.columns; column += nc) {
    const int64_t width = std::min(nc, p.b.columns - column);
    const int64_t row = std::max<int64_t>(column - p.lastDiagonal, 0);
    for (int64_t k = 0; k < p.b.rows; k += kc) {
      const int64_t depth = std::min(kc, p.b.rows - k);
      multiplyBlock<T>({p.alpha, p.a.block(row, k, p.a.rows - row, depth), p.b.block(k, column, depth, width),
                        k == 0 ? p.beta : 1, p.c.block(row, column, p.c.rows - row, width),
                        p.lastDiagonal + row - column});
    }
  }
}

/// Forward substitution in a panel. The microkernel gives what the rows above a tile add to it.
template <class T, int width = kPanelVectors>
HWY_NOINLINE void solvePanel(const Matrix<T> lower, bool hasUnitDiagonal, const Matrix<T> x) {
  if constexpr (width > 1) {
    if (x.columns <= (width - 1) * kLanes<T>) return solvePanel<T, width - 1>(lower, hasUnitDiagonal, x);
  }
  for (int64_t first = 0; first < x.rows; first += kMr) {
    const int64_t height = std::min(kMr, x.rows - first);
    Tile<T, width> sums = multiplyTile<T, width>(lower.block(first, 0, height, first), x.data, x.rowStride);
    const Matrix<T> corner = lower.block(first, first, height, height);
    DODIFF_UNROLLED for (int64_t r = 0; r < kMr; ++r) {
      if (r >= height) break;
      DODIFF_UNROLLED for (int v = 0; v < width; ++v) {
        T* const at = &x(first + r) + (v * kLanes<T>);
        sums[r][v] = load(at) - sums[r][v];
        if (!hasUnitDiagonal) sums[r][v] /= splat(corner(r, r));
        store(sums[r][v], at);
      }
      DODIFF_UNROLLED for (int64_t below = r + 1; below < kMr; ++below) {
        const Vector<T> factor = splat(corner(std::min(below, height - 1), r));
        DODIFF_UNROLLED for (int v = 0; v < width; ++v) sums[below][v] = hn::MulAdd(factor, sums[r][v], sums[below][v]);
      }
    }
  }
}

template <class T>
void solve(const Matrix<T>& a, Triangular form, const Matrix<T>& b) {
  HWY_ALIGN std::array<T, kMostRowsOfSolve * kNr<T>> panel;
  const int64_t last = a.rows - 1;
  for (int64_t column = 0; column < b.columns; column += kNr<T>) {
    const Matrix<T> part = b.columnRange(column, std::min(column + kNr<T>, b.columns));
    const Matrix<T> x{panel.data(), part.rows, part.columns, kNr<T>, 1};
    pack(part, x.data);
    if (form.isLower) {
      solvePanel(a, form.hasUnitDiagonal, x);
    } else {
      // Read from its end, an upper triangle is a lower one.
      solvePanel<T>({&a(last, last), a.rows, a.rows, -a.rowStride, -a.columnStride}, form.hasUnitDiagonal,
                    {&x(last), x.rows, x.columns, -x.rowStride, 1});
    }
    b.columnStride == 1 ? combine<T>(1, x, 0, part) : combine<T>(1, x.transposed(), 0, part.transposed());
  }
}

/// One pass over `height` rows, which takes their dot products with x, or adds multiples of them to y, or does both.
template <class T, int height, bool takesDots, bool addsMultiples>
struct RowPass {
  HWY_INLINE void run(const Matrix<T>& a, const T* x, T* y) {
    const T* const first = a.data;
    const int64_t stride = a.rowStride;
    const int64_t columns = a.columns;
    DODIFF_UNROLLED for (int r = 0; r < height; ++r) dots[r] = splat<T>(0);
    int64_t i = 0;
    for (; i + kLanes<T> <= columns; i += kLanes<T>) step(first, stride, x, y, i, kLanes<T>);
    if (i < columns) step(first, stride, x, y, i, columns - i);
  }

  HWY_INLINE void step(const T* first, int64_t stride, const T* x, T* y, int64_t i, int64_t count) {
    const Vector<T> ofX = takesDots ? load(x + i, count) : splat<T>(0);
    Vector<T> ofY = addsMultiples ? load(y + i, count) : splat<T>(0);
    DODIFF_UNROLLED for (int r = 0; r < height; ++r) {
      const Vector<T> ofRow = load(first + (r * stride) + i, count);
      if constexpr (takesDots) dots[r] = hn::MulAdd(ofRow, ofX, dots[r]);
      if (addsMultiples) ofY = hn::MulAdd(ofRow, factors[r], ofY);
    }
    if constexpr (addsMultiples) store(ofY, y + i, count);
  }

  HWY_INLINE T dot(int row) const { return hn::ReduceSum(kTag<T>, dots[row]); }

  std::array<Vector<T>, height> factors;
  std::array<Vector<T>, height> dots;
};

constexpr int kRowsOfPass = 8;

template <class T, int height = kRowsOfPass>
void dotRows(T alpha, const Matrix<T>& a, const T* x, const Matrix<T>& y) {
  int64_t row = 0;
  for (; row + height <= a.rows; row += height) {
    RowPass<T, height, true, false> pass;
    pass.run(a.rowRange(row, row + height), x, nullptr);
    DODIFF_UNROLLED for (int r = 0; r < height; ++r) y(row + r) += alpha * pass.dot(r);
  }
  if constexpr (height > 1) {
    if (row < a.rows) dotRows<T, height / 2>(alpha, a.rowRange(row, a.rows), x, y.rowRange(row, a.rows));
  }
}

template <class T, int height = kRowsOfPass>
void addRows(T alpha, const Matrix<T>& a, const Matrix<T>& x, T* y) {
  int64_t row = 0;
  for (; row + height <= a.rows; row += height) {
    RowPass<T, height, false, true> pass;
    DODIFF_UNROLLED for (int r = 0; r < height; ++r) pass.factors[r] = splat(alpha * x(row + r));
    pass.run(a.rowRange(row, row + height), nullptr, y);
  }
  if constexpr (height > 1) {
    if (row < a.rows) addRows<T, height / 2>(alpha, a.rowRange(row, a.rows), x.rowRange(row, a.rows), y);
  }
}

template <class T, int height = 4>
void addSymmetricRows(T alpha, const Matrix<T>& a, const T* x, T* y) {
  int64_t row = 0;
  for (; row + height <= a.rows; row += height) {
    const int64_t diagonal = a.columns - a.rows + row;
    RowPass<T, height, true, true> pass;
    DODIFF_UNROLLED for (int r = 0; r < height; ++r) pass.factors[r] = splat(alpha * x[diagonal + r]);
    pass.run(a.block(row, 0, height, diagonal), x, y);
    DODIFF_UNROLLED for (int r = 0; r < height; ++r) {
      T sum = pass.dot(r);
      DODIFF_UNROLLED for (int i = 0; i < height; ++i) {
        sum += (&a(row + std::max(r, i)))[diagonal + std::min(r, i)] * x[diagonal + i];
      }
      y[diagonal + r] += alpha * sum;
    }
  }
  if constexpr (height > 1) addSymmetricRows<T, 1>(alpha, a.rowRange(row, a.rows), x, y);
}

template <class T>
int64_t largest(std::span<const T> x) {
  const auto size = std::ssize(x);
  Vector<T> most = splat<T>(0);
  for (int64_t i = 0; i < size; i += kLanes<T>) most = hn::Max(hn::Abs(load(&x[i], size - i)), most);
  most = hn::MaxOfLanes(kTag<T>, most);
  for (int64_t i = 0; i < size; i += kLanes<T>) {
    const int64_t lane = hn::FindFirstTrue(kTag<T>, hn::Abs(load(&x[i], size - i)) == most);
    if (lane >= 0) return i + lane < size ? i + lane : 0;
  }
  return 0;
}

template <class T>
void divide(std::span<T> x, T divisor) {
  const auto size = std::ssize(x);
  for (int64_t i = 0; i < size; i += kLanes<T>) store(load(&x[i], size - i) / splat(divisor), &x[i], size - i);
}

template <class T>
void swap(std::span<T> x, T* y) {
  const auto size = std::ssize(x);
  for (int64_t i = 0; i < size; i += kLanes<T>) {
    const Vector<T> kept = load(&x[i], size - i);
    store(load(y + i, size - i), &x[i], size - i);
    store(kept, y + i, size - i);
  }
}

template <class T>
constexpr Kernels<T> kKernels{multiply<T>,         solve<T>,   combine<T>, dotRows<T>, addRows<T>,
                              addSymmetricRows<T>, largest<T>, divide<T>,  swap<T>};

const Kernels<float>& kernelsInF32() { return kKernels<float>; }
const Kernels<double>& kernelsInF64() { return kKernels<double>; }

}  // namespace
}  // namespace dodiff::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::dense {

HWY_EXPORT(kernelsInF32);
HWY_EXPORT(kernelsInF64);

template <>
const Kernels<float>& Kernels<float>::get() {
  return HWY_DYNAMIC_DISPATCH(kernelsInF32)();
}

template <>
const Kernels<double>& Kernels<double>::get() {
  return HWY_DYNAMIC_DISPATCH(kernelsInF64)();
}

}  // namespace dodiff::dense
#endif
