#pragma once

// A convolution as an implicit GEMM. Its matrix A has a row for each window of the image, as im2col would write it. But
// it is never written: the microkernel reads the image through tables of offsets.

#include "ops/nn/convolution.h"
#include "runtime/cpu/gemm/gemm.h"

namespace dodiff::cpu {

/// Whether a padded copy of the image is in proportion to the image and to what the windows read. Strides and dilations
/// far beyond the image can make it any size.
bool hasModestPadding(const Window& window);

/// The im2col matrix of an image, as strides. If there is padding, they lead into a padded copy of the image.
template <class Real>
class Im2colView {
 public:
  Im2colView(const Layout& image, const Convolution& sizes, int threads);

  /// A row for each image of the batch and result, and a column for each tap and channel. Its batch is the groups.
  const Matrices& matrix() const { return matrix_; }
  /// Weights as a matrix with a row for each column of that one, and a column for each filter.
  Matrices matrixOf(const Layout& weights) const;
  size_t scratchBytes() const { return bytes_; }
  /// Makes that copy, if there is one. Returns the address that the matrix's offsets count from.
  const Real* in(const Real* image, std::byte* scratch) const;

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

/// The part of the weights that each group has.
Arrays weightsOfGroups(const Array& weights, int64_t groups);

/// A convolution, as a GEMM for each group. The results have their channels last. `weights` is the layout of one
/// group's.
template <class Real>
class ConvForward {
 public:
  ConvForward(const Convolution& sizes, const Layout& image, const Layout& weights, int maxThreads,
              int64_t epilogueCost);

  /// As `Gemm::prepack`, for the weights of each group.
  Arrays prepack(FragmentBuilder& builder, Arrays weights);

  int threads() const { return gemm_.threads(); }
  size_t scratchBytes() const { return im2col_.scratchBytes() + gemm_.scratchBytes(); }
  /// `weights` has those of each group.
  void run(const Real* image, std::span<std::byte* const> weights, Destination results, std::byte* scratch) const;

 private:
  int64_t filters_;
  Im2colView<Real> im2col_;
  Gemm<Real> gemm_;
};

/// The gradient of its weights, in row-major order. The groups are the batch of one GEMM.
template <class Real>
class ConvBackwardWeights {
 public:
  ConvBackwardWeights(const Convolution& sizes, const Layout& image, const Layout& results, int maxThreads);

  int threads() const { return gemm_.threads(); }
  size_t scratchBytes() const { return bytes_; }
  void run(const Real* image, const Real* results, Real* weights, std::byte* scratch) const;

 private:
  Im2colView<Real> im2col_;
  /// The GEMM has the filters as its columns, so its result is transposed afterwards.
  Layout sums_;
  Gemm<Real> gemm_;
  size_t bytes_;
  ScratchSlice<Real> sumsSlice_;
};

}  // namespace dodiff::cpu
