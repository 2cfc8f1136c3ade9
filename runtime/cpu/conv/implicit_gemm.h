#pragma once

// A convolution is a product whose left operand is a view of the padded image, with a row for each window.

#include "ops/nn/convolution.h"
#include "runtime/cpu/gemm/gemm.h"

namespace dodiff::cpu {

/// The windows of an image. If they reach beyond it, they lie in a copy with zeros around it.
class Windows {
 public:
  Windows(const Layout& image, const Window& window, int threads);

  /// A row for each image of the batch and result, and a column for each tap and channel.
  const Matrices& matrix() const { return matrix_; }
  /// Weights as a matrix with a row for each column of that one, and a column for each filter.
  Matrices matrixOf(const Layout& weights) const;
  size_t scratchBytes() const { return bytes_; }
  /// Returns what the matrix is relative to.
  const float* in(const float* image, std::byte* scratch) const;

 private:
  /// The axes of the weights. Channels and taps are nested as they are in the image.
  std::vector<size_t> order_;
  Matrices matrix_;
  int64_t start_ = 0;
  size_t bytes_ = 0;
  int threads_ = 1;
  Launch copy_;
};

/// Weights with the filters innermost.
Layout filtersLast(const Sizes& sizes);

/// The results of a convolution without groups, with their channels last.
class ConvForward {
 public:
  ConvForward(const Convolution& sizes, const Layout& image, const Layout& weights, int maxThreads);

  /// As `Gemm::prepare`.
  Array prepare(ScheduleBuilder& builder, const Array& weights) { return gemm_.prepare(builder, weights); }

  int threads() const { return gemm_.threads(); }
  size_t scratchBytes() const { return windows_.scratchBytes() + gemm_.scratchBytes(); }
  void run(const float* image, const float* weights, float* results, std::span<const Post> posts,
           std::byte* scratch) const;

 private:
  Windows windows_;
  Gemm gemm_;
};

/// The gradient of its weights, in row-major order.
class ConvBackwardWeights {
 public:
  ConvBackwardWeights(const Convolution& sizes, const Layout& image, const Layout& results, int maxThreads);

  int threads() const { return gemm_.threads(); }
  size_t scratchBytes() const { return bytes_; }
  void run(const float* image, const float* results, float* weights, std::byte* scratch) const;

 private:
  Windows windows_;
  /// The product has the filters as its columns, so it is transposed afterwards.
  Layout sums_;
  Gemm gemm_;
  Launch transpose_;
  size_t bytes_;
  ScratchSlice<float> sumRoom_;
};

}  // namespace dodiff::cpu
