#include "runtime/training/sparse_gradient.h"

#include "graph/support/fail.h"
#include "graph/tensor/type.h"
#include "graph/threads/parallel.h"

namespace dodiff {

SparseGradient::SparseGradient(DType dtype, const Sizes& table)
    : dtype_(dtype), width_(elementCount(table) / table[0]), positions_(table[0], kAbsent) {}

void SparseGradient::clear() {
  for (const int64_t row : rows_) positions_[row] = kAbsent;
  rows_.clear();
  values_.clear();
}

void SparseGradient::include(std::span<const int64_t> indices) {
  for (const int64_t index : indices) {
    const int64_t row = rowAt(index);
    if (row < 0 || row >= tableRows()) fail("index {} is out of range for a table of {} rows", index, tableRows());
    if (positions_[row] != kAbsent) continue;
    if (rows_.size() == kAbsent) fail("a step cannot use more than {} rows of a table", kAbsent);
    rows_.push_back(row);
    positions_[row] = static_cast<uint32_t>(rows_.size() - 1);
  }
  values_.resize(rows_.size() * rowBytes());
}

/// Each thread owns some rows and goes through all indices, so the order of the sums never changes.
template <class T>
void SparseGradient::addRows(std::span<const int64_t> indices, const T* rows) {
  T* values = reinterpret_cast<T*>(values_.data());
  parallelForRanges(std::ssize(rows_), std::ssize(indices) * width_, [&, width = width_](int64_t begin, int64_t end) {
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      const int64_t position = positions_[rowAt(indices[i])];
      if (position < begin || position >= end) continue;
      T* total = values + (position * width);
      const T* term = rows + (i * width);
#pragma omp simd
      for (int64_t j = 0; j < width; ++j) total[j] += term[j];
    }
  });
}

void SparseGradient::add(std::span<const int64_t> indices, const Tensor& rows) {
  include(indices);
  if (dtype_ == DType::f64) {
    addRows(indices, rows.values<double>().data());
  } else {
    addRows(indices, rows.values<float>().data());
  }
}

void SparseGradient::add(std::span<const Tensor> pairs) {
  for (size_t i = 0; i < pairs.size(); i += 2) add(pairs[i].values<int64_t>(), pairs[i + 1]);
}

}  // namespace dodiff
