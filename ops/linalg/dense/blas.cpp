#include "ops/linalg/dense/blas.h"

#include <algorithm>
#include <cmath>

#include "graph/support/machine.h"
#include "graph/support/scoped_value.h"
#include "graph/tensor/limits.h"
#include "graph/threads/parallel.h"
#include "ops/linalg/dense/kernels.h"

namespace dodiff::dense {
namespace {

/// What makes a further thread pay: multiply-adds of a matrix product, or elements that are read once.
constexpr double kLeastMultiplyAdds = 3e5;
constexpr double kLeastElements = 3e4;

/// Where that share of a size ends. Threads then share few cache lines.
int64_t cutAt(int64_t size, double share) {
  constexpr int64_t kUnit = 16;
  return share >= 1 ? size : std::min(size, std::lround(static_cast<double>(size) * share / kUnit) * kUnit);
}

struct Range {
  static Range even(int64_t size, int chunk, int chunks) {
    return {cutAt(size, 1.0 * chunk / chunks), cutAt(size, (chunk + 1.0) / chunks)};
  }
  /// Of the rows of a lower triangle, with equal areas.
  static Range ofTriangle(int64_t size, int chunk, int chunks) {
    return {cutAt(size, std::sqrt(1.0 * chunk / chunks)), cutAt(size, std::sqrt((chunk + 1.0) / chunks))};
  }

  int64_t begin;
  int64_t end;
};

/// Calls `action(begin, end)` for even parts of a size.
void forEachRange(int64_t size, int chunks, const auto& action) {
  if (chunks == 1) return action(0, size);
  parallelFor(chunks, [&](int chunk) {
    const auto [begin, end] = Range::even(size, chunk, chunks);
    if (begin < end) action(begin, end);
  });
}

/// Calls `action(pointer)` with the elements of a vector, without gaps.
template <class T>
void withoutGaps(const Matrix<T>& x, const auto& action) {
  if (x.rowStride == 1) return action(x.data);
  const Scratch<T> copy(x.rows);
  Blas<T>::copy(x, copy);
  action(copy.data);
}

/// Adds to y what each call of `addChunk(chunk, sums)` adds to a vector without gaps.
template <class T>
void sumChunks(int chunks, const Matrix<T>& y, const auto& addChunk) {
  if (chunks == 1 && y.rowStride == 1) return addChunk(0, y.data);
  const auto sums = Scratch<T>::padded(chunks, y.rows);
  parallelFor(chunks, [&](int chunk) {
    std::fill_n(&sums(chunk), y.rows, 0);
    addChunk(chunk, &sums(chunk));
  });
  for (int chunk = 0; chunk < chunks; ++chunk) Blas<T>::axpby(1, sums.row(chunk).transposed(), 1, y);
}

/// y += alpha a x. Each thread takes whole rows or columns of a's memory, so that it finds them in its cache when the
/// next call reads the transpose.
template <class T>
void gemv(T alpha, const Matrix<T>& a, const Matrix<T>& x, const Matrix<T>& y) {
  const Kernels<T>& kernels = Kernels<T>::get();
  const int chunks = chunksFor(a.size(), kLeastElements);
  if (a.columnStride == 1 && (a.rowStride != 1 || a.rows == 1)) {
    withoutGaps(x, [&](const T* elements) {
      forEachRange(a.rows, chunks, [&](int64_t begin, int64_t end) {
        kernels.dotRows(alpha, a.rowRange(begin, end), elements, y.rowRange(begin, end));
      });
    });
    return;
  }
  sumChunks(chunks, y, [&](int chunk, T* sums) {
    const auto [begin, end] = chunks == 1 ? Range{0, a.columns} : Range::even(a.columns, chunk, chunks);
    kernels.addRows(alpha, a.columnRange(begin, end).transposed(), x.rowRange(begin, end), sums);
  });
}

/// Every long factorization has such products at short intervals, so this is also where it can be cancelled.
int chunksOfProduct(double multiplyAdds) {
  if (multiplyAdds > kLeastMultiplyAdds) checkCancelled();
  return chunksFor(multiplyAdds, kLeastMultiplyAdds);
}

/// The rows of the grid of chunks whose blocks of c are closest to squares, and so read the least of a and b.
int gridRows(int chunks, int64_t rows, int64_t columns) {
  const auto reads = [&](int height) { return (rows * (chunks / height)) + (columns * height); };
  int best = 1;
  for (int height = 2; height <= chunks; ++height) {
    if (chunks % height == 0 && reads(height) <= reads(best)) best = height;
  }
  return best;
}

template <class T>
void substitute(const Matrix<T>& a, Triangular form, const Matrix<T>& x) {
  for (int64_t step = 0; step < a.rows; ++step) {
    const int64_t i = form.isLower ? step : a.rows - 1 - step;
    const T solved = form.hasUnitDiagonal ? x(i) : x(i) /= a(i, i);
    const auto [begin, end] = form.isLower ? Range{i + 1, a.rows} : Range{0, i};
    for (int64_t row = begin; row < end; ++row) x(row) -= a(row, i) * solved;
  }
}

template <class T>
void solveRecursively(const Matrix<T>& a, Triangular form, const Matrix<T>& b) {
  constexpr int64_t kMostRowsOfSubstitution = 16;
  if (b.columns == 1 && a.rows <= kMostRowsOfSubstitution) return substitute(a, form, b);
  if (b.columns > 1 && a.rows <= kMostRowsOfSolve) return Kernels<T>::get().solve(a, form, b);
  const int64_t half = halfOf(a.rows);
  const Quarters parts(a, half);
  const Matrix<T> top = b.rowRange(0, half);
  const Matrix<T> bottom = b.rowRange(half, b.rows);
  if (form.isLower) {
    solveRecursively(parts.topLeft, form, top);
    Blas<T>::gemm(-1, parts.bottomLeft, top, 1, bottom);
    solveRecursively(parts.bottomRight, form, bottom);
  } else {
    solveRecursively(parts.bottomRight, form, bottom);
    Blas<T>::gemm(-1, parts.topRight, bottom, 1, top);
    solveRecursively(parts.topLeft, form, top);
  }
}

/// Whether it is the transpose whose rows have no gaps.
template <class T>
bool runsAlongColumns(const Matrix<T>& x) {
  return x.rowStride == 1 && (x.columnStride != 1 || x.columns == 1);
}

}  // namespace

int chunksFor(double work, double leastWork) {
  if (work < 2 * leastWork) return 1;
  return static_cast<int>(std::min<double>(work / leastWork, threadLimit() > 0 ? threadLimit() : defaultThreadCount()));
}

template <class T>
void Blas<T>::gemm(T alpha, View a, View b, T beta, View c) {
  if (c.size() == 0) return;
  if (a.columns == 0) return scale(beta, c);
  if (c.columns == 1 || c.rows == 1) {
    scale(beta, c);
    return c.columns == 1 ? gemv(alpha, a, b, c) : gemv(alpha, b.transposed(), a.transposed(), c.transposed());
  }
  if (c.columnStride != 1) return gemm(alpha, b.transposed(), a.transposed(), beta, c.transposed());

  const int chunks = chunksOfProduct(static_cast<double>(c.size()) * a.columns);
  if (chunks == 1) return Kernels<T>::get().multiply({alpha, a, b, beta, c});
  const int height = gridRows(chunks, c.rows, c.columns);
  parallelFor(chunks, [&](int chunk) {
    const auto [top, bottom] = Range::even(c.rows, chunk % height, height);
    const auto [left, right] = Range::even(c.columns, chunk / height, chunks / height);
    if (top == bottom || left == right) return;
    Kernels<T>::get().multiply({alpha, a.rowRange(top, bottom), b.columnRange(left, right), beta,
                                c.block(top, left, bottom - top, right - left)});
  });
}

template <class T>
void Blas<T>::gemmt(T alpha, View a, View b, View c) {
  if (a.size() == 0) return;
  const int chunks = chunksOfProduct(0.5 * c.size() * a.columns);
  parallelFor(chunks, [&](int chunk) {
    const auto [top, bottom] = Range::ofTriangle(c.rows, chunk, chunks);
    if (top == bottom) return;
    Kernels<T>::get().multiply(
        {alpha, a.rowRange(top, bottom), b.columnRange(0, bottom), 1, c.block(top, 0, bottom - top, bottom), top});
  });
}

template <class T>
void Blas<T>::symv(T alpha, View a, View x, T beta, View y) {
  scale(beta, y);
  const int chunks = chunksFor(0.5 * a.size(), kLeastElements);
  withoutGaps(x, [&](const T* elements) {
    sumChunks(chunks, y, [&](int chunk, T* sums) {
      const auto [top, bottom] = Range::ofTriangle(a.rows, chunk, chunks);
      Kernels<T>::get().addSymmetricRows(alpha, a.block(top, 0, bottom - top, bottom), elements, sums);
    });
  });
}

template <class T>
void Blas<T>::trsm(View a, Triangular form, View b) {
  if (b.size() == 0) return;
  // Threads that have columns of their own never wait for each other. With few columns they share the products.
  constexpr double kLeastColumns = 32;
  const int chunks =
      std::min(chunksFor(0.5 * a.size() * b.columns, kLeastMultiplyAdds / 2), chunksFor(b.columns, kLeastColumns));
  if (chunks == 1) return solveRecursively(a, form, b);
  forEachRange(b.columns, chunks, [&](int64_t begin, int64_t end) {
    const ScopedValue alone(threadLimit(), 1);
    solveRecursively(a, form, b.columnRange(begin, end));
  });
}

template <class T>
void Blas<T>::trmm(T alpha, View a, Triangular form, View b) {
  const Scratch<T> full(a.rows, a.rows);
  copy(a, full);
  for (int64_t i = 0; i < a.rows; ++i) {
    std::fill(form.isLower ? &full(i, i) + 1 : &full(i), form.isLower ? &full(i) + a.rows : &full(i, i), 0);
    if (form.hasUnitDiagonal) full(i, i) = 1;
  }
  const bool isFlipped = runsAlongColumns(b);
  const Scratch<T> memory(isFlipped ? b.columns : b.rows, isFlipped ? b.rows : b.columns);
  const Matrix<T> old = isFlipped ? memory.transposed() : Matrix<T>(memory);
  copy(b, old);
  gemm(alpha, full, old, 0, b);
}

template <class T>
void Blas<T>::axpby(T alpha, View x, T beta, View y) {
  if (y.size() == 0) return;
  if (runsAlongColumns(y) && y.rows > 1) return axpby(alpha, x.transposed(), beta, y.transposed());
  if (y.columns == 1 || (y.rows == 1 && (x.columnStride != 1 || y.columnStride != 1))) {
    const Matrix<T> from = y.rows == 1 ? x.transposed() : x;
    const Matrix<T> to = y.rows == 1 ? y.transposed() : y;
    for (int64_t i = 0; i < to.rows; ++i) to(i) = beta == 0 ? alpha * from(i) : (alpha * from(i)) + (beta * to(i));
    return;
  }
  forEachRange(y.rows, chunksFor(y.size(), kLeastElements), [&](int64_t begin, int64_t end) {
    Kernels<T>::get().combine(alpha, x.rowRange(begin, end), beta, y.rowRange(begin, end));
  });
}

template <class T>
void Blas<T>::scale(T factor, View x) {
  if (factor == 0) return fill(x, 0);
  if (factor != 1) axpby(factor, x, 0, x);
}

template <class T>
void Blas<T>::swap(View x, View y) {
  if (runsAlongColumns(x) && x.rows > 1) return swap(x.transposed(), y.transposed());
  for (int64_t row = 0; row < x.rows; ++row) {
    if (x.columnStride == 1 && y.columnStride == 1 && x.columns > 1) {
      Kernels<T>::get().swap(std::span(&x(row), x.columns), &y(row));
      continue;
    }
    for (int64_t i = 0; i < x.columns; ++i) std::swap(x(row, i), y(row, i));
  }
}

template <class T>
void Blas<T>::fill(View x, T value) {
  const Matrix<T> rows = runsAlongColumns(x) ? x.transposed() : x;
  for (int64_t row = 0; row < rows.rows && rows.columns > 0; ++row) std::fill_n(&rows(row), rows.columns, value);
}

template <class T>
void Blas<T>::setIdentity(View x) {
  fill(x, 0);
  for (int64_t i = 0; i < std::min(x.rows, x.columns); ++i) x(i, i) = 1;
}

template <class T>
void Blas<T>::symmetrize(View a, View lower) {
  constexpr int64_t kStrip = 32;
  const int chunks = chunksFor(a.size(), kLeastElements);
  parallelFor(chunks, [&](int chunk) {
    const auto [begin, end] = Range::ofTriangle(a.rows, chunk, chunks);
    for (int64_t top = begin; top < end; top += kStrip) {
      const int64_t bottom = std::min(top + kStrip, end);
      const Matrix<T> strip = lower.block(top, 0, bottom - top, bottom);
      Kernels<T>::get().combine(0.5, a.block(top, 0, strip.rows, bottom), 0, strip);
      Kernels<T>::get().combine(0.5, a.transposed().block(top, 0, strip.rows, bottom), 1, strip);
      for (int64_t i = top; i < bottom; ++i) std::fill(&lower(i, i) + 1, &lower(i) + a.rows, 0);
    }
  });
}

template <class T>
T Blas<T>::norm(View x) {
  T squares = 0;
  withoutGaps(x, [&](T* elements) {
    Kernels<T>::get().dotRows(1, Matrix<T>::rowMajor(elements, 1, x.rows), elements,
                              Matrix<T>::rowMajor(&squares, 1, 1));
  });
  constexpr T kLeastExact = std::numeric_limits<T>::min() / (kEpsilon<T> * kEpsilon<T>);
  if (std::isnan(squares) || (squares > kLeastExact && std::isfinite(squares)) || x.rows == 0)
    return std::sqrt(squares);
  const T most = std::abs(x(largest(x)));
  if (most == 0 || std::isinf(most)) return most;
  double scaled = 0;
  for (int64_t i = 0; i < x.rows; ++i) scaled += (x(i) / most) * (x(i) / most);
  return most * std::sqrt(scaled);
}

template <class T>
int64_t Blas<T>::largest(View x) {
  int64_t position = 0;
  withoutGaps(x, [&](const T* elements) { position = Kernels<T>::get().largest(std::span(elements, x.rows)); });
  return position;
}

template <class T>
bool Blas<T>::isFinite(View x) {
  const Matrix<T> rows = runsAlongColumns(x) ? x.transposed() : x;
  for (int64_t row = 0; row < rows.rows; ++row) {
    if (!std::ranges::all_of(std::span(&rows(row), rows.columns), [](T y) { return std::isfinite(y); })) return false;
  }
  return true;
}

template struct Blas<float>;
template struct Blas<double>;

}  // namespace dodiff::dense
