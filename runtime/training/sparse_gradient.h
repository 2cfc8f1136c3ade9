#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <dodiff/tensor.h>

namespace dodiff {

class StoredVariable;

/// The gradient of an embedding table, as the rows that a step has used, each once. All other rows are 0. It keeps
/// 4 bytes for each row of the table, and nothing but the constructor takes time in proportion to those.
class SparseGradient {
 public:
  /// For f32 or f64, and a table that has elements.
  SparseGradient(DType dtype, const Sizes& table);

  void clear();
  /// Makes these rows, which may repeat or count from the end, part of the gradient. New ones start at 0.
  void include(std::span<const int64_t> indices);
  /// Adds row i of `rows` to the row `indices[i]`, in order, as a scatter does.
  void add(std::span<const int64_t> indices, const Tensor& rows);
  /// The same for each pair of tensors, as `GradientValues::sparse` lists them.
  void add(std::span<const Tensor> pairs);

  DType dataType() const { return dtype_; }
  int64_t tableRows() const { return std::ssize(positions_); }
  /// The elements in a row.
  int64_t width() const { return width_; }
  size_t rowBytes() const { return static_cast<size_t>(width_) * byteSize(dtype_); }

  /// The rows that it holds, in the order of their first use.
  std::span<const int64_t> rows() const { return rows_; }
  /// Their contents, in memory that is borrowed until the next change.
  Tensor values() { return Tensor::borrowMutableBytes(dtype_, {std::ssize(rows_), width_}, values_); }
  /// The contents of a row of the table. Null if it holds none.
  const std::byte* find(int64_t row) const {
    return positions_[row] == kAbsent ? nullptr : values_.data() + (positions_[row] * rowBytes());
  }

 private:
  static constexpr uint32_t kAbsent = UINT32_MAX;

  template <class T>
  void addRows(std::span<const int64_t> indices, const T* rows);
  int64_t rowAt(int64_t index) const { return index < 0 ? index + tableRows() : index; }

  DType dtype_;
  int64_t width_;
  /// For each row of the table, its place in `rows_`.
  std::vector<uint32_t> positions_;
  std::vector<int64_t> rows_;
  std::vector<std::byte> values_;
};

/// Where the first half of a step leaves a gradient or a new running statistic. Just one of the two is set.
struct StepResult {
  std::shared_ptr<StoredVariable> dense;
  std::shared_ptr<SparseGradient> sparse;
};

}  // namespace dodiff
