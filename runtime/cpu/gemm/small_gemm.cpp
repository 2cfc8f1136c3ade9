#include "runtime/cpu/gemm/small_gemm.h"

#include "runtime/cpu/simd/isa.h"

namespace dodiff::cpu {
namespace {

constexpr int64_t kMostMatricesInBlock = 128;
constexpr int64_t kResultsInBlock = 1 << 12;
/// Up to this K, a tile takes longer to store than to compute.
constexpr int64_t kShortK = 8;

/// `vectors` is the width of C.
bool suitsRows(const GemmProblem& problem, int64_t vectors) {
  // Beyond this, `Gemm` sums in blocks and can split K.
  constexpr int64_t kMostK = 512;
  // Up to this many steps along K, in all tiles, the wider tiles of `Gemm` do not repay its setup.
  constexpr int64_t kFewSteps = 192;
  if (!problem.b.columns.isContiguous() || problem.k() > kMostK) return false;
  return vectors == 1 || problem.k() <= kShortK ||
         divideUp(problem.m(), kRowsInSmallTile) * vectors * problem.k() <= kFewSteps;
}

/// Each vector of dot products ends in a horizontal sum. Few of them cost less than transposing B.
bool suitsColumns(const GemmProblem& problem, int64_t vectors) {
  constexpr int64_t kFewRows = 4;
  constexpr int64_t kFewVectors = 16;
  if (problem.b.columns.isContiguous() && problem.k() <= kShortK) return false;
  return problem.a.columns.isContiguous() && problem.b.rows.isContiguous() &&
         (problem.m() <= kFewRows || problem.m() * vectors <= kFewVectors);
}

}  // namespace

template <class Real>
std::optional<SmallGemm<Real>> SmallGemm<Real>::of(const GemmProblem& problem, int maxThreads, int64_t epilogueCost) {
  for (const Matrices* each : {&problem.a, &problem.b, &problem.c}) {
    if (!each->rows.isLinear() || !each->columns.isLinear()) return std::nullopt;
  }
  const int64_t vectors = divideUp(problem.n(), laneCount<Real>());
  const bool takesColumns = suitsColumns(problem, vectors);
  if (!takesColumns && !suitsRows(problem, vectors)) return std::nullopt;

  // In multiply-adds, for one vector of C. Dot products load an operand for each, mostly from beyond the level-1 cache.
  constexpr int64_t kCostOfStoring = 8;
  constexpr int64_t kCostOfDotTerm = 4;
  const int64_t cost = (problem.k() * (takesColumns ? kCostOfDotTerm : 1)) + kCostOfStoring + epilogueCost;
  const double instructions = static_cast<double>(problem.batch() * problem.m() * vectors) * static_cast<double>(cost);
  return SmallGemm(problem, takesColumns ? multiplyByColumns<Real> : multiplyByRows<Real>,
                   threadsForInstructions(instructions, maxThreads));
}

template <class Real>
SmallGemm<Real>::SmallGemm(GemmProblem problem, Multiply multiply, int threads)
    : problem_(std::move(problem)), multiply_(multiply) {
  const int64_t tilesDown = divideUp(problem_.m(), kRowsInSmallTile);
  const int64_t tilesAcross = divideUp(problem_.n(), kPerLine<Real>);
  const int64_t most = std::max({problem_.batch(), tilesDown, tilesAcross});
  threads_ = static_cast<int>(std::min<int64_t>(threads, most));
  // The outermost index that gives the threads about equal shares, or else the one with the most values.
  const auto isEnough = [&](int64_t count) {
    return count % threads_ == 0 || count >= std::min<int64_t>(most, 8L * threads_);
  };
  split_ = isEnough(problem_.batch()) ? Split::batch : isEnough(tilesDown) ? Split::rows : Split::columns;
  const int64_t wholeMatrices = split_ == Split::rows ? 1 : kResultsInBlock / (problem_.m() * problem_.n());
  matricesInBlock_ = std::clamp<int64_t>(wholeMatrices, 1, kMostMatricesInBlock);
  rowsInBlock_ = roundUp(divideUp(kResultsInBlock, problem_.n()), kRowsInSmallTile);
}

template <class Real>
void SmallGemm<Real>::run(const Real* a, const Real* b, const Destination& c, std::byte* /*scratch*/) const {
  const DenormalMode<Real> denormals;
  parallelFor(threads_, [&](int chunk) {
    const auto shareOf = [&](Split index, int64_t count, int64_t unit) {
      return index == split_ ? share(count, chunk, threads_, unit) : Interval{0, count};
    };
    const Interval rows = shareOf(Split::rows, problem_.m(), kRowsInSmallTile);
    const Interval columns = shareOf(Split::columns, problem_.n(), kPerLine<Real>);
    forEachBlock(shareOf(Split::batch, problem_.batch(), 1), matricesInBlock_, 1, [&](Interval matrices) {
      using Starts = std::array<int64_t, kMostMatricesInBlock>;
      std::array<Starts, 3> starts;
      const auto strided = [&]<class T>(T* data, const Matrices& all, Starts& own) {
        all.batch.list(matrices.begin, matrices.size(), 0, own.data());
        return StridedBatch<T>{data, own.data(), all.rows.step(), all.columns.step()};
      };
      SmallBlock<Real> block{.count = matrices.size(),
                             .columns = columns,
                             .k = problem_.k(),
                             .a = strided(a, problem_.a, starts[0]),
                             .b = strided(b, problem_.b, starts[1]),
                             .c = strided(c.resultAs<Real>(), problem_.c, starts[2]),
                             .postOps = c.postOps};
      forEachBlock(rows, rowsInBlock_, kRowsInSmallTile, [&](Interval some) {
        block.rows = some;
        multiply_(block);
        c.finishBlock({(matrices.begin * problem_.m()) + some.begin, ((matrices.end - 1) * problem_.m()) + some.end},
                      columns, chunk);
      });
    });
  });
}

template class SmallGemm<float>;
template class SmallGemm<double>;

}  // namespace dodiff::cpu
