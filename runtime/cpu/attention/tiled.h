#pragma once

// The kernel of `tiled_attention`. A thread takes a block of queries, and sweeps along the keys: GEMMs make tiles, JIT
// loops map and reduce them, and GEMMs multiply them into the results. It holds the scores of that block alone.

#include <optional>
#include <span>
#include <vector>

#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/jit/backend.h"
#include "runtime/jit/iteration_space.h"
#include "runtime/kernel_support/matrices.h"
#include "runtime/kernel_support/scratch.h"

namespace dodiff::cpu {

/// A `TileProgram` with sizes and strides. None of the sizes is 0.
struct TiledProblem {
  /// One of the kernel's operands, with a matrix for each head.
  struct Matrix {
    size_t operand = 0;
    Matrices matrices;
    double scale = 1;
  };

  /// Where a loop finds or leaves a value.
  struct Place {
    enum class Kind : uint8_t {
      operand,    ///< [queries, keys], with contiguous or repeated columns.
      tile,       ///< One tile in scratch memory.
      strip,      ///< The tiles of all keys.
      reduction,  ///< A number for each query.
    };

    Kind kind;
    DType dtype;
    /// For an operand, and for a reduction that is a result.
    std::optional<Matrix> array;
    std::optional<jit::ReduceOp> reduceOp;
  };

  struct Product {
    /// [queries, features] and [features, keys].
    Matrix left;
    Matrix right;
    size_t tile;
  };

  struct Loop {
    std::shared_ptr<const jit::CompiledProgram> code;
    std::vector<size_t> places;
    size_t inputCount;
  };

  struct Sum {
    size_t tile;
    Matrix matrix;
    bool isOverQueries;
    /// Its columns are contiguous.
    Matrix result;
  };

  struct Sweep {
    std::vector<Product> products;
    std::vector<Loop> loops;
    std::vector<Sum> sums;
  };

  double flops() const;

  int64_t heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  std::vector<Place> places;
  std::vector<Sweep> sweeps;
  /// Each query's first and last key that counts, or empty. All matrices then have contiguous rows or columns.
  std::vector<Matrix> visibleKeys;
};

/// It is immutable.
template <class Real>
class TiledAttention {
 public:
  TiledAttention(TiledProblem problem, int maxThreads);

  int threads() const { return threads_; }
  size_t scratchBytes() const { return sharedBytes_ + (threads_ * bytesPerThread_); }
  void run(std::span<std::byte* const> operands, std::byte* scratch) const;

 private:
  class Worker;

  /// The microkernel and the packing take tables of offsets.
  struct GemmPlan {
    /// Of a product's left operand, or of a sum's result.
    std::vector<int64_t> rows;
    std::vector<int64_t> columns;
    std::vector<int64_t> rowsOfB;
    ScratchSlice<Real> packedB;
    /// For a sum over queries: the results of all parts of a head but the first, which has the real ones.
    ScratchSlice<Real> partialSums;
    std::vector<int64_t> partialRows;
  };
  struct SweepPlan {
    std::vector<GemmPlan> products;
    std::vector<GemmPlan> sums;
  };

  GemmPlan planOf(const TiledProblem::Product& product);
  GemmPlan planOf(const TiledProblem::Sum& sum);
  void addPartialSums(Interval rows, std::span<std::byte* const> operands, std::byte* scratch) const;

  TiledProblem problem_;
  int64_t nr_ = nr<Real>();
  int64_t queryBlock_;
  int64_t keyBlock_;
  int64_t tileStride_;
  /// With few heads, several threads share one. Part p of it has every `parts_`-th block of queries, from the p-th on.
  int64_t parts_;
  int threads_;
  std::vector<int64_t> consecutive_;
  std::vector<int64_t> tileRows_;
  std::shared_ptr<const jit::CompiledProgram> scale_;
  std::shared_ptr<const jit::CompiledProgram> magnitudes_;

  size_t sharedBytes_ = 0;
  size_t bytesPerThread_ = 0;
  std::vector<SweepPlan> sweeps_;
  std::vector<ScratchSlice<std::byte>> buffers_;
  ScratchSlice<Real> largest_;
  ScratchSlice<jit::Cursor> cursors_;
  ScratchSlice<std::byte> jitScratch_;
};

}  // namespace dodiff::cpu
