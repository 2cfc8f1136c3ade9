// B is the transpose of the weights, so K runs along their columns and N along their rows. A block of B comes from one
// *piece* of each of several panels. The loops and the sizes of the blocks are as in gemm.cpp.

#include "runtime/cpu/gemm/transposed_gemm.h"

#include <numeric>

#include "graph/support/machine.h"
#include "graph/threads/denormals.h"
#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/kernel_support/matrices.h"
#include "runtime/kernel_support/scratch.h"

namespace dodiff::cpu {
namespace {

class TransposedGemm {
 public:
  /// The columns of A are contiguous, and C is row-major.
  TransposedGemm(Offsets rowsOfA, PanelReader weights, int maxThreads, int64_t epilogueCost)
      : rowsOfA_(std::move(rowsOfA)),
        weights_(std::move(weights)),
        kc_(evenBlock(k(), 3 * cacheSizes().level1 / int64_t{sizeof(float)} / 8 / kMr, nr_)),
        aRows_(std::min(roundUp(m(), kMr), kRowsInBlock), bytesPerThread_),
        cRows_(std::min(roundUp(m(), kMr), kRowsInBlock), bytesPerThread_),
        aColumns_(kc_, bytesPerThread_),
        piece_(kColumnsInBlock * nr_, bytesPerThread_),
        blockOfB_(kColumnsInBlock * kc_, bytesPerThread_) {
    const double products = Grid::best(1, m(), n(), nr_, 1).cost * static_cast<double>(k() + epilogueCost);
    grid_ = Grid::best(1, m(), n(), nr_,
                       threadsForInstructions(products / static_cast<double>(laneCount<float>()), maxThreads));
  }

  int threads() const { return grid_.threads; }
  size_t scratchBytes() const { return grid_.threads * bytesPerThread_; }
  double flops() const { return 2.0 * static_cast<double>(m()) * static_cast<double>(n() * k()); }

  /// Takes A and the packed weights.
  void run(std::span<std::byte* const> at, const Destination& c, std::byte* scratch) const {
    const FlushDenormals flush;
    parallelFor(grid_.chunks(), grid_.threads, [&](int64_t index, int thread) {
      const Chunk chunk{floats(at[0]), at[1], c, thread, scratch + (thread * bytesPerThread_)};
      std::iota(aColumns_.in(chunk.scratch), aColumns_.in(chunk.scratch) + kc_, 0);
      forEachBlock(grid_.rowsOf(index, m()), kRowsInBlock, kMr,
                   [&](Interval rows) { multiplyRowBlock(chunk, rows, grid_.columnsOf(index, n(), nr_)); });
    });
  }

 private:
  static constexpr int64_t kRowsInBlock = 100 * kMr;
  /// A multiple of NR for every instruction set.
  static constexpr int64_t kColumnsInBlock = 64;

  struct Chunk {
    const float* a;
    const std::byte* packed;
    const Destination& c;
    int thread;
    std::byte* scratch;
  };

  /// A block of B.
  struct Block {
    Interval ks;
    Interval columns;
  };

  int64_t m() const { return rowsOfA_.count(); }
  int64_t n() const { return weights_.rows; }
  int64_t k() const { return weights_.columns; }

  void multiplyRowBlock(const Chunk& chunk, Interval rows, Interval columns) const {
    if (columns.size() == 0) return;
    rowsOfA_.list(rows.begin, rows.size(), 0, aRows_.in(chunk.scratch));
    Offsets(m(), n()).list(rows.begin, rows.size(), 0, cRows_.in(chunk.scratch));
    const auto blockAt = [&](int64_t firstK, int64_t column) {
      return Block{{firstK, std::min(firstK + kc_, k())}, {column, std::min(column + kColumnsInBlock, columns.end)}};
    };
    for (Block block = blockAt(0, columns.begin); block.ks.size() > 0;) {
      const Block next = block.columns.end < columns.end ? blockAt(block.ks.begin, block.columns.end)
                                                         : blockAt(block.ks.end, columns.begin);
      transposeBlock(chunk, block);
      multiplyBlock(chunk, rows, block, next);
      block = next;
    }
  }

  void transposeBlock(const Chunk& chunk, const Block& block) const {
    for (int64_t first = block.ks.begin; first < block.ks.end; first += nr_) {
      const float* piece = weights_.read(chunk.packed, first, block.columns, piece_.in(chunk.scratch));
      float* to = blockOfB_.in(chunk.scratch) + ((first - block.ks.begin) * nr_);
      for (int64_t row = 0; row < block.columns.size(); row += nr_) {
        transposeMatrix(piece + (row * nr_), nr_, std::min(nr_, block.columns.size() - row),
                        std::min(nr_, block.ks.end - first), to + (row * block.ks.size()), nr_);
      }
    }
  }

  /// The rows go in groups, each of which prefetches a piece of the next block.
  void multiplyBlock(const Chunk& chunk, Interval rows, const Block& block, const Block& next) const {
    const bool isLast = block.ks.end == k();
    const int64_t groups = std::min(divideUp(rows.size(), kMr), kc_ / nr_);
    for (int64_t group = 0; group < groups; ++group) {
      const Interval some = share(rows.size(), group, groups, kMr);
      const int64_t upcoming = next.ks.begin + (group * nr_);
      macrokernel<float>(
          {.m = some.size(),
           .k = block.ks.size(),
           .n = block.columns.size(),
           .a = {chunk.a + block.ks.begin, aRows_.in(chunk.scratch) + some.begin, aColumns_.in(chunk.scratch)},
           .b = {blockOfB_.in(chunk.scratch), nr_, block.ks.size() * nr_},
           .c = chunk.c.resultAs<float>(),
           .cRows = cRows_.in(chunk.scratch) + some.begin,
           .firstColumn = block.columns.begin,
           .accumulates = block.ks.begin > 0,
           .postOps = isLast ? chunk.c.postOps : PostOps{},
           .prefetch = upcoming < next.ks.end ? weights_.locate(chunk.packed, upcoming, next.columns)
                                              : std::span<const std::byte>()});
      if (isLast) chunk.c.finishBlock({rows.begin + some.begin, rows.begin + some.end}, block.columns, chunk.thread);
    }
  }

  Offsets rowsOfA_;
  PanelReader weights_;
  int64_t nr_ = nr<float>();
  int64_t kc_;
  Grid grid_;
  size_t bytesPerThread_ = 0;
  ScratchSlice<int64_t> aRows_;
  ScratchSlice<int64_t> cRows_;
  ScratchSlice<int64_t> aColumns_;
  ScratchSlice<float> piece_;
  ScratchSlice<float> blockOfB_;
};

}  // namespace

Arrays lowerTransposedGemm(const LowerContext& c, const EpilogueOps& ops, const Array& packed, PanelReader reader) {
  FragmentBuilder& builder = c.builder();
  const size_t last = c.rank() - 1;
  const Array a = c.operand().layout.strides[last] == 1 ? c.operand() : builder.rowMajor(c.operand());
  const TransposedGemm gemm({a.layout, 0, last}, std::move(reader), builder.threads(), ops.cost());
  const Epilogue epilogue(builder, ops, Layout::rowMajor(c.resultSizes()));
  return epilogue.emit(
      {.implementation = implementationName("transposed " + std::string(c.node().kernel), gemm.threads()),
       .launch = epilogue.launchOf(std::bind_front(&TransposedGemm::run, gemm)),
       .scratchBytes = gemm.scratchBytes(),
       .flops = gemm.flops()},
      {a, packed});
}

}  // namespace dodiff::cpu
