#pragma once

// Views of matrices, and temporary memory for them.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

namespace dodiff::dense {

/// One of the two strides is 1. A vector is one column, and so is a number.
template <class T>
struct Matrix {
  static Matrix rowMajor(T* data, int64_t rows, int64_t columns) { return {data, rows, columns, columns, 1}; }

  T& operator()(int64_t row, int64_t column = 0) const { return data[(row * rowStride) + (column * columnStride)]; }
  Matrix block(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {data + (row * rowStride) + (column * columnStride), height, width, rowStride, columnStride};
  }
  Matrix rowRange(int64_t begin, int64_t end) const { return block(begin, 0, end - begin, columns); }
  Matrix columnRange(int64_t begin, int64_t end) const { return block(0, begin, rows, end - begin); }
  Matrix row(int64_t index) const { return rowRange(index, index + 1); }
  Matrix column(int64_t index) const { return columnRange(index, index + 1); }
  Matrix transposed() const { return {data, columns, rows, columnStride, rowStride}; }
  int64_t size() const { return rows * columns; }

  T* data;
  int64_t rows;
  int64_t columns;
  int64_t rowStride;
  int64_t columnStride;
};

/// A square matrix, cut after its first `half` rows and columns.
template <class T>
struct Quarters {
  Quarters(const Matrix<T>& a, int64_t half)
      : topLeft(a.block(0, 0, half, half)),
        topRight(a.block(0, half, half, a.rows - half)),
        bottomLeft(a.block(half, 0, a.rows - half, half)),
        bottomRight(a.block(half, half, a.rows - half, a.rows - half)) {}

  Matrix<T> topLeft;
  Matrix<T> topRight;
  Matrix<T> bottomLeft;
  Matrix<T> bottomRight;
};

/// Where a recursive algorithm cuts a size of at least 2: near the middle, and after whole vectors.
constexpr int64_t halfOf(int64_t size) {
  const int64_t unit = size > 48 ? 32 : size > 12 ? 8 : 1;
  return (size + unit) / (2 * unit) * unit;
}

/// A batch of row-major matrices.
template <class T>
struct Stack {
  Matrix<T> operator[](int64_t index) const {
    return Matrix<T>::rowMajor(data + ((items == nullptr ? index : items[index]) * rows * columns), rows, columns);
  }
  Stack range(int64_t begin, int64_t end) const {
    if (items == nullptr) return {data + (begin * rows * columns), end - begin, rows, columns};
    return {data, end - begin, rows, columns, items + begin};
  }

  T* data;
  int64_t count;
  int64_t rows;
  int64_t columns;
  /// For an operand that is broadcast: which stored matrix each item is.
  const int64_t* items = nullptr;
};

/// Uninitialized, aligned memory for a local variable. Each thread keeps small blocks for the next one, so a loop
/// over matrices does not allocate.
class ScratchBlock {
 public:
  explicit ScratchBlock(size_t bytes);
  ~ScratchBlock();
  ScratchBlock(const ScratchBlock&) = delete;
  ScratchBlock& operator=(const ScratchBlock&) = delete;

  void* data() const { return data_; }

 private:
  void* data_;
};

/// A row-major matrix in such memory.
template <class T>
class Scratch : public Matrix<T> {
 public:
  explicit Scratch(int64_t rows, int64_t columns = 1) : Scratch(rows, columns, columns) {}
  /// With rows that begin at cache lines, and that fall into different sets of the cache.
  static Scratch padded(int64_t rows, int64_t columns) {
    constexpr int64_t kLine = 64 / sizeof(T);
    return {rows, columns, ((columns + kLine - 1) / kLine | 1) * kLine};
  }

 private:
  Scratch(int64_t rows, int64_t columns, int64_t stride)
      : Matrix<T>{nullptr, rows, columns, stride, 1}, memory_(rows * stride * sizeof(T)) {
    this->data = static_cast<T*>(memory_.data());
  }

  ScratchBlock memory_;
};

template <class T>
inline constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
template <class T>
inline constexpr T kEpsilon = std::numeric_limits<T>::epsilon();

/// How to read a square matrix as a triangular one.
struct Triangular {
  Triangular transposed() const { return {!isLower, hasUnitDiagonal}; }

  bool isLower;
  bool hasUnitDiagonal = false;
};

inline constexpr Triangular kLower{true};
inline constexpr Triangular kUnitLower{true, true};
inline constexpr Triangular kUpper{false};

enum class Transposed : bool { no, yes };

}  // namespace dodiff::dense
