#pragma once

// The kernels of `SmallGemm`. They read both operands in place, through strides.

#include "ops/support/window.h"
#include "runtime/epilogue/post_op.h"

namespace dodiff::cpu {

/// The most rows in a tile of `multiplyByRows`. That many sums hide the latency of the multiply-adds.
inline constexpr int64_t kRowsInSmallTile = 8;

/// Element (r, c) of matrix i is `data[starts[i] + r * rowStride + c * columnStride]`.
template <class T>
struct StridedBatch {
  T* data;
  const int64_t* starts;
  int64_t rowStride;
  int64_t columnStride;
};

/// The same rows and columns of `count` products A * B. The rows of C are contiguous.
template <class Real>
struct SmallBlock {
  int64_t count;
  Interval rows;
  Interval columns;
  int64_t k;
  StridedBatch<const Real> a;
  StridedBatch<const Real> b;
  StridedBatch<Real> c;
  PostOps postOps;
};

/// Adds up multiples of B's rows, which have to be contiguous. Its tiles are one vector wide.
template <class Real>
void multiplyByRows(const SmallBlock<Real>& block);

/// Takes dot products, so A's rows and B's columns have to be contiguous.
template <class Real>
void multiplyByColumns(const SmallBlock<Real>& block);

}  // namespace dodiff::cpu
