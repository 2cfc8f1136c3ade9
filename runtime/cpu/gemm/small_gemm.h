#pragma once

#include <optional>

#include "runtime/cpu/gemm/small_kernels.h"
#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/matrices.h"

namespace dodiff::cpu {

/// A GEMM that packs nothing and has no tables of offsets, for the problems that do not repay those: small matrices,
/// batches of them, a C that is one vector wide, and few rows against a column-major B. It is immutable.
template <class Real>
class SmallGemm {
 public:
  /// Absent where `Gemm` is faster. `epilogueCost` is that of `EpilogueOps`.
  static std::optional<SmallGemm> of(const GemmProblem& problem, int maxThreads, int64_t epilogueCost);

  int threads() const { return threads_; }
  size_t scratchBytes() const { return 0; }
  void run(const Real* a, const Real* b, const Destination& c, std::byte* scratch) const;

 private:
  using Multiply = void (*)(const SmallBlock<Real>&);
  /// What the threads share out.
  enum class Split : uint8_t { batch, rows, columns };

  SmallGemm(GemmProblem problem, Multiply multiply, int threads);

  GemmProblem problem_;
  Multiply multiply_;
  int threads_;
  Split split_;
  /// The size of a block, after which the epilogue's loop runs. It has several matrices only if they are whole.
  int64_t matricesInBlock_;
  int64_t rowsInBlock_;
};

}  // namespace dodiff::cpu
