#include "runtime/jit/packing.h"

#include <algorithm>
#include <cstring>

#include "graph/tensor/dispatch.h"

namespace dodiff::jit {
namespace {

/// Strides count elements.
template <class T>
struct StridedMatrix {
  T* at(int64_t row, int64_t column) const { return data + (row * rowStride) + (column * columnStride); }
  StridedMatrix from(int64_t row, int64_t column) const { return {at(row, column), rowStride, columnStride}; }

  T* data;
  int64_t rowStride;
  int64_t columnStride;
};

template <class T>
void copyEach(StridedMatrix<const T> source, StridedMatrix<T> target, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column)
      std::memcpy(target.at(row, column), source.at(row, column), sizeof(T));
  }
}

/// Transposes 4x4 elements in registers. The source's columns are contiguous.
template <class T>
void transposeSquare(StridedMatrix<const T> source, StridedMatrix<T> target) {
  using Quad [[gnu::vector_size(4 * sizeof(T))]] = T;
  const auto column = [&](int64_t index) {
    Quad quad;
    std::memcpy(&quad, source.at(0, index), sizeof(quad));
    return quad;
  };
  const auto zipLow = [](Quad a, Quad b) -> Quad { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto zipHigh = [](Quad a, Quad b) -> Quad { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const auto writeTwoRows = [&](int64_t row, Quad evenColumns, Quad oddColumns) {
    const Quad first = zipLow(evenColumns, oddColumns);
    const Quad second = zipHigh(evenColumns, oddColumns);
    std::memcpy(target.at(row, 0), &first, sizeof(first));
    std::memcpy(target.at(row + 1, 0), &second, sizeof(second));
  };
  const Quad a = column(0);
  const Quad b = column(1);
  const Quad c = column(2);
  const Quad d = column(3);
  writeTwoRows(0, zipLow(a, c), zipLow(b, d));
  writeTwoRows(2, zipHigh(a, c), zipHigh(b, d));
}

template <class T>
void copyBlock(const Stream& input, const std::byte* from, int64_t rows, int64_t columns, std::byte* to) {
  const StridedMatrix<const T> source{reinterpret_cast<const T*>(from), input.rowStride(), input.columnStride()};
  const StridedMatrix<T> target{reinterpret_cast<T*>(to), columns, 1};
  // Every CPU has 128-bit vectors.
  constexpr bool kFitsVector = sizeof(T) <= sizeof(float);
  const int64_t squareRows = kFitsVector && source.rowStride == 1 ? rows / 4 * 4 : 0;
  const int64_t squareColumns = columns / 4 * 4;
  for (int64_t column = 0; column < squareColumns; column += 4) {
    for (int64_t row = 0; row < squareRows; row += 4) {
      if constexpr (kFitsVector) transposeSquare(source.from(row, column), target.from(row, column));
    }
  }
  copyEach(source.from(0, squareColumns), target.from(0, squareColumns), squareRows, columns - squareColumns);
  copyEach(source.from(squareRows, 0), target.from(squareRows, 0), rows - squareRows, columns);
}

}  // namespace

bool needsPacking(const Stream& stream, const Blocking& blocking) {
  const bool repeatsRow = !stream.reduceOp && stream.rowStride() == 0 && stream.columnStride() != 0;
  return stream.isStrided() || (repeatsRow && blocking.rowsPerLine > 1);
}

size_t packedBytes(const Stream& input, const Blocking& blocking) {
  return (input.rowStride() == 0 ? blocking.rowsPerLine : blocking.rows) * blocking.columns * input.elementBytes();
}

Cursor packBlock(const Stream& input, const Blocking& blocking, const std::byte* source, BlockSize extent,
                 std::byte* buffer) {
  const bool rowsRepeat = input.rowStride() == 0;
  const int64_t columns = std::min(extent.columns, blocking.columns);
  dispatchWidth(input.dtype,
                [&]<class T>() { copyBlock<T>(input, source, rowsRepeat ? 1 : extent.rows, columns, buffer); });
  const int64_t lineBytes = extent.columns * input.elementBytes();
  for (int64_t filled = columns * input.elementBytes(); filled < lineBytes; filled *= 2) {
    std::memcpy(buffer + filled, buffer, std::min(filled, lineBytes - filled));
  }
  return {buffer, rowsRepeat ? 0 : lineBytes};
}

}  // namespace dodiff::jit
