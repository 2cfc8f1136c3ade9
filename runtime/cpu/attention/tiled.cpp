#include "runtime/cpu/attention/tiled.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/support/lists.h"
#include "passes/fusion/tiled_attention.h"
#include "runtime/cpu/attention/online_softmax.h"
#include "runtime/cpu/attention/operands.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/jit/expr.h"

namespace dodiff::cpu {
namespace {

using Kind = TiledProblem::Place::Kind;

constexpr int64_t kMaxKeyBlock = 256;
/// Magnitudes are gathered for this many columns at a time.
constexpr int64_t kMagnitudeColumns = 256;

/// Small blocks follow the edge of a causal mask closely. Once a head's keys and values leave the cache, larger ones
/// read them less often.
int64_t maxQueryBlock(int64_t keys) { return (keys <= 1024 ? 8 : 16) * kMr; }

/// Enough to give all threads the same, or else several each.
int64_t partsOfHead(int64_t heads, int64_t blocks, int64_t threads) {
  return std::min({threads / std::gcd(heads, threads), divideUp(4 * threads, heads), blocks});
}

template <class Real>
jit::Program mapProgram(const jit::Access& result, jit::Opcode write, jit::Expr (*formula)(jit::Expr, jit::Expr)) {
  const auto width = std::is_same_v<Real, float> ? jit::Width::bits32 : jit::Width::bits64;
  jit::ProgramBuilder b(width, {{.bytes = sizeof(Real)}, {.bytes = sizeof(Real), .rate = jit::Rate::perRow}, result});
  b.write(write, 2, formula(b.load(0), b.load(1)));
  return b.finish();
}

/// It keeps a NaN in either.
template <class Real>
Real combine(jit::ReduceOp op, Real a, Real b) {
  if (op == jit::ReduceOp::sum || std::isnan(b)) return a + b;
  return op == jit::ReduceOp::max ? std::max(a, b) : std::min(a, b);
}

}  // namespace

double TiledProblem::flops() const {
  int64_t depth = 0;
  for (const Sweep& sweep : sweeps) {
    for (const Product& product : sweep.products) depth += product.left.matrices.columns.count();
    for (const Sum& sum : sweep.sums) depth += sum.matrix.matrices.columns.count();
  }
  return 2.0 * static_cast<double>(heads * queries) * static_cast<double>(keys * depth);
}

/// One part of one head, on one thread.
template <class Real>
class TiledAttention<Real>::Worker {
 public:
  Worker(const TiledAttention& kernel, std::span<std::byte* const> operands, std::byte* shared, int thread,
         int64_t item)
      : kernel_(kernel),
        problem_(kernel.problem_),
        operands_(operands),
        shared_(shared),
        scratch_(shared + kernel.sharedBytes_ + (thread * kernel.bytesPerThread_)),
        head_(item / kernel.parts_),
        part_(item % kernel.parts_) {}

  void run() {
    forEachGemm(
        [&](const Product& product, const GemmPlan& plan) {
          pack(product.right, plan, {0, std::ssize(plan.rowsOfB)}, product.left.scale);
        },
        [&](const Sum& sum, const GemmPlan& plan) {
          if (!sum.isOverQueries) pack(sum.matrix, plan, {0, problem_.keys});
        });
    const int64_t block = kernel_.queryBlock_;
    for (int64_t first = part_ * block; first < problem_.queries; first += kernel_.parts_ * block) {
      queries_ = {first, std::min(first + block, problem_.queries)};
      visible_ = visibleKeys();
      for (size_t i = 0; i < problem_.sweeps.size(); ++i) sweep(problem_.sweeps[i], kernel_.sweeps_[i]);
      storeReductions();
    }
  }

 private:
  using Matrix = TiledProblem::Matrix;
  using Product = TiledProblem::Product;
  using Sum = TiledProblem::Sum;

  void forEachGemm(const auto& onProduct, const auto& onSum) const {
    for (size_t i = 0; i < problem_.sweeps.size(); ++i) {
      const auto& [products, sums] = kernel_.sweeps_[i];
      for (size_t j = 0; j < products.size(); ++j) onProduct(problem_.sweeps[i].products[j], products[j]);
      for (size_t j = 0; j < sums.size(); ++j) onSum(problem_.sweeps[i].sums[j], sums[j]);
    }
  }

  Real* dataOf(const Matrix& matrix) const {
    return reals<Real>(operands_[matrix.operand]) + matrix.matrices.batch[head_];
  }

  void runMap(const jit::CompiledProgram& code, jit::Cursor from, Real factor, Real* to, int64_t rows,
              int64_t columns) const {
    std::array cursors = {from, cursorAt(&factor, 0), cursorAt(to, 0)};
    code.run(cursors.data(), rows, columns, kernel_.jitScratch_.in(scratch_));
  }

  void pack(const Matrix& b, const GemmPlan& plan, Interval rows, double otherScale = 1) const {
    Real* packed = plan.packedB.in(scratch_);
    const Offsets& columns = b.matrices.columns;
    packB<Real>(dataOf(b), std::span(plan.rowsOfB).subspan(rows.begin, rows.size()), columns.count(), columns.step(),
                packed);
    const auto scale = static_cast<Real>(b.scale * otherScale);
    if (scale == 1) return;
    runMap(*kernel_.scale_, cursorAt(packed, 0), scale, packed, 1, rows.size() * roundUp(columns.count(), kernel_.nr_));
  }

  /// The largest magnitude in the head's matrix, or infinity if it has a NaN.
  double magnitudeOf(const Matrix& matrix) const {
    const Matrices& all = matrix.matrices;
    const auto [rows, columns] =
        all.columns.isContiguous() ? std::tie(all.rows, all.columns) : std::tie(all.columns, all.rows);
    const std::span largest(kernel_.largest_.in(scratch_), kMagnitudeColumns);
    std::ranges::fill(largest, 0);
    for (int64_t first = 0; first < columns.count(); first += kMagnitudeColumns) {
      runMap(*kernel_.magnitudes_, cursorAt(dataOf(matrix) + first, rows.step()), static_cast<Real>(matrix.scale),
             largest.data(), rows.count(), std::min(kMagnitudeColumns, columns.count() - first));
    }
    double result = 0;
    for (const double x : largest.first(std::min(kMagnitudeColumns, columns.count()))) {
      result = std::isnan(x) ? HUGE_VAL : std::max(result, x);
    }
    return result;
  }

  /// Whether hidden keys add nothing. One that is NaN or huge reaches the results in spite of its mask.
  bool maySkipKeys() {
    if (maySkipKeys_) return *maySkipKeys_;
    bool isTame = true;
    forEachGemm(
        [&](const Product& product, const GemmPlan& plan) {
          const auto depth = static_cast<double>(plan.columns.size());
          isTame = isTame && magnitudeOf(product.left) * magnitudeOf(product.right) * depth < kScoreBound / 2;
        },
        [&](const Sum& sum, const GemmPlan& /*plan*/) { isTame = isTame && std::isfinite(magnitudeOf(sum.matrix)); });
    return maySkipKeys_.emplace(isTame);
  }

  /// They start with a panel, and end with a vector or with the last key.
  Interval visibleKeys() {
    const Interval all{0, problem_.keys};
    if (problem_.visibleKeys.empty()) return all;
    const auto extreme = [&](const Matrix& bounds, jit::ReduceOp op) {
      const int64_t step = bounds.matrices.rows.step();
      const Real* data = dataOf(bounds);
      Real found = data[queries_.begin * step];
      for (int64_t query = queries_.begin; query < queries_.end; ++query)
        found = combine(op, found, data[query * step]);
      return static_cast<int64_t>(std::min(found, static_cast<Real>(all.end - 1)));
    };
    const int64_t first = extreme(problem_.visibleKeys[0], jit::ReduceOp::min);
    const int64_t last = extreme(problem_.visibleKeys[1], jit::ReduceOp::max);
    const Interval visible{first - (first % kernel_.nr_), std::min(roundUp(last + 1, laneCount<Real>()), all.end)};
    return visible != all && visible.size() > 0 && maySkipKeys() ? visible : all;
  }

  void sweep(const TiledProblem::Sweep& sweep, const SweepPlan& plan) {
    for (size_t i = 0; i < sweep.sums.size(); ++i) {
      if (sweep.sums[i].isOverQueries) beginSumOverQueries(sweep.sums[i], plan.sums[i]);
    }
    for (int64_t first = visible_.begin; first < visible_.end; first += kernel_.keyBlock_) {
      keys_ = {first, std::min(first + kernel_.keyBlock_, visible_.end)};
      for (size_t i = 0; i < sweep.products.size(); ++i) multiply(sweep.products[i], plan.products[i]);
      for (const TiledProblem::Loop& loop : sweep.loops) runLoop(loop);
      for (size_t i = 0; i < sweep.sums.size(); ++i) {
        if (sweep.sums[i].isOverQueries) {
          sumOverQueries(sweep.sums[i], plan.sums[i]);
        } else {
          sumOverKeys(sweep.sums[i], plan.sums[i]);
        }
      }
    }
  }

  bool isFirstTile() const { return keys_.begin == visible_.begin; }
  bool isFirstBlock() const { return queries_.begin == part_ * kernel_.queryBlock_; }

  jit::Cursor cursorOf(size_t index) const {
    const TiledProblem::Place& place = problem_.places[index];
    const auto bytes = static_cast<int64_t>(byteSize(place.dtype));
    if (place.kind == Kind::operand) {
      const auto& [batch, rows, columns] = place.array->matrices;
      const int64_t start = batch[head_] + (queries_.begin * rows.step()) + (keys_.begin * columns.step());
      return {operands_[place.array->operand] + (start * bytes), rows.step() * bytes};
    }
    std::byte* buffer = kernel_.buffers_[index].in(scratch_);
    if (place.kind == Kind::reduction) return {buffer, bytes};
    const int64_t tile = place.kind == Kind::strip ? (keys_.begin - visible_.begin) / kernel_.keyBlock_ : 0;
    return {buffer + (tile * kernel_.queryBlock_ * kernel_.tileStride_ * bytes), kernel_.tileStride_ * bytes};
  }
  Real* realsOf(size_t place) const { return reals<Real>(cursorOf(place).address); }

  /// What the next tile reads of packed keys or values, which have `perKey` elements for each key. Those of a long
  /// sequence do not stay in the level-2 cache.
  std::span<const std::byte> nextTileOf(const Real* packed, int64_t perKey) const {
    const int64_t keys = std::min(kernel_.keyBlock_, visible_.end - keys_.end);
    return std::as_bytes(std::span(packed + (keys_.end * perKey), keys * perKey));
  }

  /// It computes whole vectors, since the panels and the tiles are padded to them.
  void multiply(const Product& product, const GemmPlan& plan) const {
    const int64_t depth = std::ssize(plan.columns);
    macrokernel<Real>({.m = queries_.size(),
                       .k = depth,
                       .n = roundUp(keys_.size(), laneCount<Real>()),
                       .a = {dataOf(product.left), &plan.rows[queries_.begin], plan.columns.data()},
                       .b = {plan.packedB.in(scratch_) + (keys_.begin * depth), kernel_.nr_, depth * kernel_.nr_},
                       .c = realsOf(product.tile),
                       .cRows = kernel_.tileRows_.data(),
                       .prefetch = nextTileOf(plan.packedB.in(scratch_), depth)});
  }

  /// A reduction's buffer has the totals, and behind them the results for a further tile.
  void runLoop(const TiledProblem::Loop& loop) const {
    const int64_t behind = kernel_.queryBlock_;
    const auto isPartial = [&](size_t i) {
      return i >= loop.inputCount && problem_.places[loop.places[i]].reduceOp && !isFirstTile();
    };
    jit::Cursor* cursors = kernel_.cursors_.in(scratch_);
    for (size_t i = 0; i < loop.places.size(); ++i) {
      cursors[i] = isPartial(i) ? cursorAt(realsOf(loop.places[i]) + behind, 1) : cursorOf(loop.places[i]);
    }
    loop.code->run(cursors, queries_.size(), keys_.size(), kernel_.jitScratch_.in(scratch_));
    for (size_t i = loop.inputCount; i < loop.places.size(); ++i) {
      if (!isPartial(i)) continue;
      const jit::ReduceOp op = *problem_.places[loop.places[i]].reduceOp;
      Real* totals = realsOf(loop.places[i]);
      for (int64_t row = 0; row < queries_.size(); ++row) totals[row] = combine(op, totals[row], totals[behind + row]);
    }
  }

  void storeReductions() const {
    for (size_t i = 0; i < problem_.places.size(); ++i) {
      const TiledProblem::Place& place = problem_.places[i];
      if (place.reduceOp && place.array)
        std::copy_n(realsOf(i), queries_.size(), dataOf(*place.array) + queries_.begin);
    }
  }

  void sumOverKeys(const Sum& sum, const GemmPlan& plan) const {
    const int64_t nr = kernel_.nr_;
    macrokernel<Real>({.m = queries_.size(),
                       .k = keys_.size(),
                       .n = sum.result.matrices.columns.count(),
                       .a = {realsOf(sum.tile), kernel_.tileRows_.data(), kernel_.consecutive_.data()},
                       .b = {plan.packedB.in(scratch_) + (keys_.begin * nr), nr, problem_.keys * nr},
                       .c = dataOf(sum.result),
                       .cRows = &plan.rows[queries_.begin],
                       .accumulates = !isFirstTile(),
                       .prefetch = nextTileOf(plan.packedB.in(scratch_), nr)});
  }

  /// Where this part adds up its sum over queries, and the offsets of the rows there.
  std::pair<Real*, const int64_t*> targetOf(const Sum& sum, const GemmPlan& plan) const {
    if (part_ == 0) return {dataOf(sum.result), plan.rows.data()};
    const int64_t index = (head_ * (kernel_.parts_ - 1)) + part_ - 1;
    return {plan.partialSums.in(shared_) + (index * problem_.keys * sum.result.matrices.columns.count()),
            plan.partialRows.data()};
  }

  /// The first block overwrites the rows of the keys that it sees, and clears the others.
  void beginSumOverQueries(const Sum& sum, const GemmPlan& plan) const {
    pack(sum.matrix, plan, queries_);
    if (!isFirstBlock()) return;
    const auto [target, rows] = targetOf(sum, plan);
    for (const Interval hidden : {Interval{0, visible_.begin}, Interval{visible_.end, problem_.keys}}) {
      for (int64_t key = hidden.begin; key < hidden.end; ++key) {
        std::fill_n(target + rows[key], sum.result.matrices.columns.count(), Real{0});
      }
    }
  }

  void sumOverQueries(const Sum& sum, const GemmPlan& plan) const {
    const auto [target, rows] = targetOf(sum, plan);
    macrokernel<Real>({.m = keys_.size(),
                       .k = queries_.size(),
                       .n = sum.result.matrices.columns.count(),
                       .a = {realsOf(sum.tile), kernel_.consecutive_.data(), kernel_.tileRows_.data()},
                       .b = {plan.packedB.in(scratch_), kernel_.nr_, queries_.size() * kernel_.nr_},
                       .c = target,
                       .cRows = rows + keys_.begin,
                       .accumulates = !isFirstBlock()});
  }

  const TiledAttention& kernel_;
  const TiledProblem& problem_;
  std::span<std::byte* const> operands_;
  std::byte* shared_;
  std::byte* scratch_;
  int64_t head_;
  int64_t part_;
  std::optional<bool> maySkipKeys_;
  /// The current block, the keys that it sees, and those of the current tile.
  Interval queries_{};
  Interval visible_{};
  Interval keys_{};
};

template <class Real>
TiledAttention<Real>::TiledAttention(TiledProblem problem, int maxThreads)
    : problem_(std::move(problem)),
      queryBlock_(evenBlock(problem_.queries, maxQueryBlock(problem_.keys), kMr)),
      keyBlock_(evenBlock(problem_.keys, kMaxKeyBlock, nr_)),
      // An odd number of cache lines spreads a tile's columns over all sets of the cache.
      tileStride_((divideUp(std::min(keyBlock_, problem_.keys), kPerLine<Real>) | 1) * kPerLine<Real>),
      consecutive_(tableOf({keyBlock_, 1})),
      tileRows_(tableOf({queryBlock_, tileStride_})),
      scale_(
          compile(mapProgram<Real>({.bytes = sizeof(Real)}, jit::Opcode::store, jit::operator*), jit::bestBackend())),
      magnitudes_(
          compile(mapProgram<Real>({.bytes = sizeof(Real), .reduceOp = jit::ReduceOp::max}, jit::Opcode::accumulate,
                                   [](jit::Expr x, jit::Expr y) { return abs(x * y); }),
                  jit::bestBackend())) {
  constexpr double kFlopsOfLoops = 16;
  const double scores = static_cast<double>(problem_.heads * problem_.queries) * static_cast<double>(problem_.keys);
  threads_ = threadsForFlops(problem_.flops() + (kFlopsOfLoops * scores), maxThreads);
  parts_ = partsOfHead(problem_.heads, divideUp(problem_.queries, queryBlock_), threads_);
  threads_ = static_cast<int>(std::min<int64_t>(threads_, problem_.heads * parts_));

  size_t jitBytes = std::max(scale_->scratchBytes(), magnitudes_->scratchBytes());
  for (const TiledProblem::Sweep& sweep : problem_.sweeps) {
    const auto plan = [&](const auto& gemm) { return planOf(gemm); };
    sweeps_.push_back({mapped(sweep.products, plan), mapped(sweep.sums, plan)});
    for (const TiledProblem::Loop& loop : sweep.loops) jitBytes = std::max(jitBytes, loop.code->scratchBytes());
  }
  for (const TiledProblem::Place& place : problem_.places) {
    const int64_t tiles = place.kind == Kind::strip ? divideUp(problem_.keys, keyBlock_) : 1;
    const int64_t perQuery = place.kind == Kind::operand ? 0 : place.reduceOp ? 2 : tiles * tileStride_;
    buffers_.emplace_back(queryBlock_ * perQuery * static_cast<int64_t>(byteSize(place.dtype)), bytesPerThread_);
  }
  largest_ = {kMagnitudeColumns, bytesPerThread_};
  cursors_ = {std::ssize(problem_.places), bytesPerThread_};
  jitScratch_ = {static_cast<int64_t>(jitBytes), bytesPerThread_};
}

template <class Real>
auto TiledAttention<Real>::planOf(const TiledProblem::Product& product) -> GemmPlan {
  const Matrices& left = product.left.matrices;
  return {.rows = tableOf(left.rows),
          .columns = tableOf(left.columns),
          .rowsOfB = tableOf(product.right.matrices.rows),
          .packedB = {left.columns.count() * roundUp(problem_.keys, nr_), bytesPerThread_}};
}

template <class Real>
auto TiledAttention<Real>::planOf(const TiledProblem::Sum& sum) -> GemmPlan {
  const int64_t columns = sum.result.matrices.columns.count();
  GemmPlan plan{
      .rows = tableOf(sum.result.matrices.rows),
      .rowsOfB = tableOf(sum.matrix.matrices.rows),
      .packedB = {(sum.isOverQueries ? queryBlock_ : problem_.keys) * roundUp(columns, nr_), bytesPerThread_}};
  if (sum.isOverQueries && parts_ > 1) {
    plan.partialSums = {problem_.heads * (parts_ - 1) * problem_.keys * columns, sharedBytes_};
    plan.partialRows = tableOf({problem_.keys, columns});
  }
  return plan;
}

template <class Real>
void TiledAttention<Real>::run(std::span<std::byte* const> operands, std::byte* scratch) const {
  const DenormalMode<Real> denormals;
  parallelFor(threads_, [&](int thread) {
    const Interval items = share(problem_.heads * parts_, thread, threads_);
    for (int64_t item = items.begin; item < items.end; ++item) Worker(*this, operands, scratch, thread, item).run();
  });
  if (sharedBytes_ == 0) return;
  parallelFor(threads_, [&](int thread) {
    addPartialSums(share(problem_.heads * problem_.keys, thread, threads_), operands, scratch);
  });
}

/// `rows` counts through the keys of all heads.
template <class Real>
void TiledAttention<Real>::addPartialSums(Interval rows, std::span<std::byte* const> operands,
                                          std::byte* scratch) const {
  for (size_t i = 0; i < sweeps_.size(); ++i) {
    for (size_t j = 0; const TiledProblem::Sum& sum : problem_.sweeps[i].sums) {
      const GemmPlan& plan = sweeps_[i].sums[j++];
      const int64_t columns = sum.result.matrices.columns.count();
      for (int64_t row = rows.begin; sum.isOverQueries && row < rows.end; ++row) {
        const int64_t head = row / problem_.keys;
        const int64_t key = row % problem_.keys;
        Real* total = reals<Real>(operands[sum.result.operand]) + sum.result.matrices.batch[head] + plan.rows[key];
        for (int64_t part = head * (parts_ - 1); part < (head + 1) * (parts_ - 1); ++part) {
          const Real* terms = plan.partialSums.in(scratch) + (((part * problem_.keys) + key) * columns);
#pragma omp simd
          for (int64_t column = 0; column < columns; ++column) total[column] += terms[column];
        }
      }
    }
  }
}

template class TiledAttention<float>;
template class TiledAttention<double>;

}  // namespace dodiff::cpu
