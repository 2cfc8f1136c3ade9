#pragma once

#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/gemm/transposed_gemm.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/matrices.h"
#include "runtime/kernel_support/scratch.h"

namespace dodiff::cpu {

/// The GEMM driver: cuts a problem of any size into chunks for threads and blocks for the caches, packs them where that
/// pays, and calls the microkernel. It is immutable once B is prepared.
template <class Real>
class Gemm {
 public:
  /// `epilogueCost` is that of `EpilogueOps`.
  Gemm(GemmProblem problem, int maxThreads, int64_t epilogueCost = 0);

  /// Emits a step that packs B, if B is the same in each run or is f16, bf16 or i8. Such a B stays so. Returns what
  /// `run` then takes as B.
  Array prepack(FragmentBuilder& builder, const Array& b);
  /// For a B that `prepack` has packed.
  PanelReader panelReader() const
    requires std::is_same_v<Real, float>;

  int threads() const { return static_cast<int>(grid_.threads * slices_); }
  size_t scratchBytes() const { return (threads() * bytesPerThread_) + partialSumBytes(); }
  void run(const Real* a, const Real* b, const Destination& c, std::byte* scratch) const;

 private:
  struct Chunk;

  void cutForThreads(int maxThreads, int64_t epilogueCost);
  size_t partialSumBytes() const;
  bool isBNarrow() const { return typeOfB_ != dtypeOf<Real>(); }
  void multiplyRowBlock(const Chunk& chunk, Interval rows, Interval ks, Interval columns) const;
  void sumSlices(const Real* partials, const Destination& c) const;
  IndirectMatrix<Real> blockOfA(const Chunk& chunk, int64_t rowCount, Interval ks) const;
  Panels blockOfB(const Chunk& chunk, int64_t rowCount, Interval ks, Interval columns) const;
  std::span<const std::byte> prepackedBlock(const void* packed, int64_t firstK, Interval columns) const;
  void packAllOfB(const Real* b, std::byte* packed) const;
  template <class T>
  void copyPanels(std::byte* b, std::byte* packed, bool unpacks) const;

  GemmProblem problem_;
  int64_t nr_ = nr<Real>();
  bool packsA_;
  /// The leading columns of B that need no packing.
  int64_t columnsInPlace_;
  bool isPrepacked_ = false;
  DType typeOfB_ = dtypeOf<Real>();
  /// The sizes of a block of B.
  int64_t kc_;
  int64_t nc_;

  /// K is split into this many slices, each with a grid of its own. Their partial sums are added at the end.
  int64_t slices_ = 1;
  Sizes sliceStarts_;
  Grid grid_;

  size_t bytesPerThread_ = 0;
  // The offset tables of one block.
  ScratchSlice<int64_t> aRows_;
  ScratchSlice<int64_t> aColumns_;
  ScratchSlice<int64_t> bRows_;
  ScratchSlice<int64_t> cRows_;
  ScratchSlice<int64_t> packedARows_;
  ScratchSlice<Real> packedA_;
  ScratchSlice<Real> packedB_;
};

}  // namespace dodiff::cpu
