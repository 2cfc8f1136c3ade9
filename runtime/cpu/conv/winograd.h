#pragma once

// Winograd's algorithm for convolutions by 3x3 filters. Images have their channels last. Each `run` returns false if
// it met a value that is not finite, or filters that need exact taps. The result must then be computed directly.

#include "ops/nn/convolution.h"
#include "runtime/cpu/conv/winograd_transforms.h"
#include "runtime/cpu/gemm/gemm.h"

namespace dodiff::cpu {

/// Whether the method applies, and saves more than its transforms cost.
bool suitsWinograd(Winograd method, const Convolution& sizes);

class WinogradForward {
 public:
  WinogradForward(Winograd method, const Convolution& sizes, const Layout& weights, int maxThreads);

  /// Emits a step that transforms the weights, unless each run would use the outcome only once. Returns what `run`
  /// then takes as the filters.
  Array prepack(FragmentBuilder& builder, const Array& weights);

  int threads() const { return grid_.threads; }
  size_t scratchBytes() const { return grid_.threads * bytesPerThread_; }
  bool run(const float* image, const float* filters, const Destination& results, std::byte* scratch) const;

 private:
  bool transformPanel(const float* weights, Interval filters, float* to, std::byte* scratch) const;
  void multiplyPanel(int64_t tiles, int64_t filters, const float* panel, std::span<const float> nextPanel,
                     std::byte* scratch) const;
  bool runChunk(int chunk, const float* image, const float* filters, const Destination& results,
                std::byte* scratch) const;
  void finishTiles(Interval tiles, Interval filters, const Destination& results, int thread) const;
  int64_t panelFloats() const { return points_ * filterPoints_.pointStride; }
  int64_t panelCount() const { return divideUp(results_.channels, nr_); }

  int64_t points_;
  Tiling image_;
  Tiling results_;
  int64_t tileCount_;
  Matrices weights_;
  int64_t nr_ = nr<float>();
  Grid grid_;
  int64_t blockTiles_;
  bool isPrepacked_ = false;

  TransformedTiles imagePoints_;
  TransformedTiles filterPoints_;
  TransformedTiles resultPoints_;
  Sizes imageRows_;
  Sizes imageColumns_;
  Sizes resultRows_;

  size_t bytesPerThread_ = 0;
  ScratchSlice<int64_t> tapRows_;
  ScratchSlice<float> taps_;
  ScratchSlice<float> imageSlice_;
  ScratchSlice<float> resultSlice_;
  ScratchSlice<float> filterSlice_;
};

/// With F(4x4) only. Even with F(2x2), a tap's gradient would be computed from the inputs of its neighbours.
class WinogradBackwardWeights {
 public:
  WinogradBackwardWeights(const Convolution& sizes, int maxThreads);

  int threads() const { return grid_.threads; }
  size_t scratchBytes() const { return grid_.threads * bytesPerThread_; }
  /// The weights are row-major.
  bool run(const float* image, const float* results, float* weights, std::byte* scratch) const;

 private:
  void sumBlock(const float* image, const float* results, Interval filters, Interval channels,
                std::byte* scratch) const;

  Tiling image_;
  Tiling results_;
  int64_t tileCount_;
  int64_t nr_ = nr<float>();
  Grid grid_;

  TransformedTiles tilePoints_;
  TransformedTiles sumPoints_;
  Sizes filterRows_;
  Sizes tileColumns_;
  Sizes sumRows_;

  size_t bytesPerThread_ = 0;
  ScratchSlice<float> tileSlice_;
  ScratchSlice<float> sumSlice_;
};

}  // namespace dodiff::cpu
