#include "runtime/lower/own_or_onednn.h"

#include <algorithm>

#include "ops/nn/convolution.h"
#include "ops/support/known_ops.h"
#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/kernel_support/matrices.h"
#include "runtime/onednn/convolution.h"

namespace dodiff {
namespace {

/// One GEMM of a batch.
struct GemmSizes {
  double flops() const { return 2.0 * static_cast<double>(m) * static_cast<double>(n * k); }

  int64_t m;
  int64_t n;
  int64_t k;
};

/// A size below this leaves much of our microkernel's tile empty, or does not repay storing it. oneDNN generates code
/// for the exact size.
constexpr int64_t kThin = 32;

bool runsOnAvx2() {
  constexpr int64_t kLanesOfAvx2 = 8;
  return cpu::laneCount<float>() == kLanesOfAvx2;
}

/// With AVX2, whole models run faster with all shapes that are not thin on our GEMM. With AVX-512 they do not.
bool isAheadInGeneral(const GemmSizes& gemm) { return runsOnAvx2() && gemm.n >= kThin && gemm.k >= kThin; }

/// A call of oneDNN costs a microsecond or more. M counts as at least `kThin`, so that small and large batches choose
/// the same side for large weights, and share one packed copy of them.
bool isTiny(const GemmSizes& gemm) {
  constexpr double kSmallFlops = 1 << 20;
  constexpr double kSmallFlopsIfThin = 1 << 16;
  if (gemm.n < kThin) return gemm.flops() <= kSmallFlopsIfThin;
  return GemmSizes{std::max(gemm.m, kThin), gemm.n, gemm.k}.flops() <= kSmallFlops;
}

/// Only our GEMM can give threads a share of K.
bool wantsSplitK(const GemmSizes& gemm) {
  constexpr int64_t kLeastRatio = 16;
  return std::min(gemm.m, gemm.n) >= kThin && gemm.k >= kLeastRatio * std::max(gemm.m, gemm.n);
}

bool beatsOneDnn(const GemmSizes& gemm) { return isAheadInGeneral(gemm) || isTiny(gemm) || wantsSplitK(gemm); }

GemmSizes gemmOf(const BoundNode& node) {
  const GemmProblem problem = GemmProblem::ofMatmul(Layout::rowMajor(node.sizes(0)), Layout::rowMajor(node.sizes(1)),
                                                    Layout::rowMajor(node.resultSizes()));
  return {problem.m(), problem.n(), problem.k()};
}

}  // namespace

bool gemmBeatsOneDnn(const BoundNode& node) { return beatsOneDnn(gemmOf(node)); }

/// Beyond 3x3, oneDNN falls back on a general kernel that spends a whole vector on each channel.
bool depthwiseBeatsOneDnn(const BoundNode& convolution) { return !onednn::hasDepthwiseKernel(convolution); }

bool gainsFromBf16(const BoundNode& node) {
  if (node.node().is(kMmul)) {
    const GemmSizes gemm = gemmOf(node);
    return !isTiny(gemm) && gemm.n >= kThin && gemm.k >= kThin;
  }
  const Convolution sizes = Convolution::of(node);
  return !node.attr<bool>("exact") && std::min(sizes.channels, sizes.filters) >= kThin / 2;
}

bool implicitGemmBeatsOneDnn(const BoundNode& convolution) {
  const Node& node = convolution.node();
  const Convolution sizes = Convolution::of(convolution);
  if (sizes.groups > 1) return false;
  const int64_t pixels = sizes.batch * elementCount(listOf(sizes.window, &Slide::results));
  const int64_t taps = elementCount(listOf(sizes.window, &Slide::kernel));
  GemmSizes gemm{pixels, sizes.filters, taps * sizes.channels};
  if (node.is(kDeconv)) gemm = {pixels, sizes.channels, taps * sizes.filters};
  if (node.is(kConvWeights)) gemm = {taps * sizes.channels, sizes.filters, pixels};
  // For the weights' gradient, oneDNN has only an older, slower kernel on AVX2. One full panel is enough to beat it.
  if (node.is(kConvWeights) && taps > 1 && runsOnAvx2() && gemm.n >= cpu::nr<float>()) return true;
  if (taps == 1 || gemm.n < kThin) return beatsOneDnn(gemm);

  // We read a picture's few channels in any layout, where oneDNN needs a copy with the channels last.
  constexpr int64_t kMostColours = 4;
  const bool isFirstLayer = sizes.channels <= kMostColours;
  // We split oneDNN's convolutions among threads by pixels only, so each thread has to read or write all the weights.
  const bool weightsOutweighImage = pixels < sizes.filters;
  return isFirstLayer || weightsOutweighImage || beatsOneDnn(gemm);
}

}  // namespace dodiff
