#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "graph/tensor/layout.h"

namespace dodiff {

/// Maps one index, which runs over several axes of an array in row-major order, to an offset in elements.
class Offsets {
 public:
  Offsets(int64_t count = 1, int64_t step = 0) : layout_{{count}, {step}}, count_(count) {}
  /// The axes of `layout` from `begin` up to `end`.
  Offsets(const Layout& layout, size_t begin, size_t end);

  int64_t count() const { return count_; }
  /// Along the innermost axis.
  int64_t step() const { return layout_.strides.back(); }
  bool isLinear() const { return layout_.rank() == 1; }
  bool isContiguous() const { return count_ == 1 || (isLinear() && step() == 1); }
  /// Whether all indices have the same offset.
  bool isConstant() const { return count_ == 1 || (isLinear() && step() == 0); }
  int64_t operator[](int64_t index) const;
  /// Writes the offsets of `count` indices, from `first` on, each increased by `base`.
  void list(int64_t first, int64_t count, int64_t base, int64_t* offsets) const;
  /// The two factors of an index that counts through groups of `size`: which group, and where within it. Absent unless
  /// the offsets within a group are evenly spaced.
  std::optional<std::pair<Offsets, Offsets>> inGroupsOf(int64_t size) const;
  /// How many neighbours share each offset.
  int64_t repeats() const { return step() == 0 ? layout_.sizes.back() : 1; }

  std::string toString() const;

 private:
  Layout layout_;
  int64_t count_;
};

/// A batch of matrices, whose element (i, r, c) lies at `batch[i] + rows[r] + columns[c]`.
struct Matrices {
  /// The rows are the axes from `firstRow` up to `firstColumn`.
  static Matrices of(const Layout& layout, size_t firstRow, size_t firstColumn) {
    return {{layout, 0, firstRow}, {layout, firstRow, firstColumn}, {layout, firstColumn, layout.rank()}};
  }
  Matrices transposed() const { return {batch, columns, rows}; }

  Offsets batch;
  Offsets rows;
  Offsets columns;
};

/// The sizes and strides of the GEMM `c = a * b`: M rows, N columns, and sums over K. None of the three is 0. The
/// columns of b lie along one axis, and those of c are contiguous.
struct GemmProblem {
  /// For a matmul of these operands, whose batch axes broadcast. If the whole batch shares b, all its rows form one
  /// matrix.
  static GemmProblem ofMatmul(const Layout& a, const Layout& b, const Layout& c);

  int64_t batch() const { return c.batch.count(); }
  int64_t m() const { return c.rows.count(); }
  int64_t n() const { return c.columns.count(); }
  int64_t k() const { return a.columns.count(); }
  double flops() const;
  /// The problem cᵀ = bᵀ * aᵀ, if it has this form. If the whole batch shares a, and b is a column, it is one matrix.
  std::optional<GemmProblem> transposed() const;

  Matrices a;
  Matrices b;
  Matrices c;
};

/// The layout for a matmul's result. Where b interleaves its matrices, as the heads of an attention do, so does the
/// result. Joining the heads is then free.
Layout matmulResultLayout(const Sizes& sizes, const Layout& b);

}  // namespace dodiff
