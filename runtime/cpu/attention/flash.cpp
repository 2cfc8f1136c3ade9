// Flash attention never holds more scores than those of one block of queries and one block of keys. For each such pair,
// a GEMM gives the scores, online softmax turns them into weights, and a second GEMM adds the weighted values to the
// queries' sums. A head's keys and values are packed once, as the B operands of the microkernel. With few
// queries, as in decoding, they are read in place.

#include "runtime/cpu/attention/flash.h"

#include <algorithm>
#include <numeric>

#include "graph/support/machine.h"
#include "runtime/cpu/attention/dot_products.h"
#include "runtime/cpu/attention/operands.h"

namespace dodiff::cpu {
namespace {

enum OperandIndex : uint8_t { queriesIndex, keysIndex, valuesIndex, firstScoreOperandIndex };

/// The queries that share one pass over the packed keys and values.
constexpr int64_t kQueryBlock = 8 * kMr;

/// Up to this many queries, packing costs more than it saves.
constexpr int64_t kFewQueries = 8;

/// A block's keys, values and scores take up to a quarter of the level-2 cache.
template <class Real>
int64_t maxKeyBlock(int64_t elementsPerKey, int64_t nr) {
  const int64_t keys = cacheSizes().level2 / 4 / ((elementsPerKey + kQueryBlock) * int64_t{sizeof(Real)});
  return std::max(keys / nr * nr, nr);
}

}  // namespace

double AttentionProblem::flops() const {
  return 2.0 * static_cast<double>(queries.batch.count() * queries.rows.count()) *
         static_cast<double>(values.rows.count() * (queries.columns.count() + values.columns.count()));
}

void AttentionProblem::stackGroupedHeads() {
  const int64_t group = std::gcd(keys.batch.repeats(), values.batch.repeats());
  if (queries.rows.count() > 1 || group == 1) return;
  std::vector<Matrices*> stacked = {&queries, &result};
  for (ScoreOperand& operand : scoreOperands) stacked.push_back(&operand.matrices);
  if (weightMask) stacked.push_back(&*weightMask);
  if (!std::ranges::all_of(stacked, [&](const Matrices* each) { return each->batch.inGroupsOf(group).has_value(); }))
    return;
  for (Matrices* each : stacked) std::tie(each->batch, each->rows) = *each->batch.inGroupsOf(group);
  for (Matrices* shared : {&keys, &values}) shared->batch = shared->batch.inGroupsOf(group)->first;
}

/// One head, on one thread.
template <class Real>
struct FlashAttention<Real>::Head {
  std::span<std::byte* const> operands;
  int64_t index;
  std::byte* scratch;
};

template <class Real>
FlashAttention<Real>::BlockBuffer::BlockBuffer(int64_t rows, int64_t columns, size_t& used)
    : rowStride(roundUp(columns, laneCount<Real>())),
      rowOffsets(tableOf({rows, rowStride})),
      elements(rows * rowStride, used) {}

template <class Real>
FlashAttention<Real>::FlashAttention(AttentionProblem problem, OnlineSoftmax<Real> softmax, int maxThreads)
    : problem_(std::move(problem)),
      softmax_(std::move(softmax)),
      queryScale_(static_cast<Real>(problem_.queryScale)),
      keyScale_(static_cast<Real>(problem_.keyScale)),
      threads_(threadsForFlops(problem_.flops(), maxThreads)),
      packsKeys_(queryCount() > kFewQueries || !problem_.keys.rows.isContiguous()),
      packsValues_(queryCount() > kFewQueries || !problem_.values.columns.isContiguous() ||
                   valueDim() % laneCount<Real>() != 0),
      keyBlock_(evenBlock(keyCount(), maxKeyBlock<Real>(headDim() + valueDim(), nr_), nr_)),
      consecutive_(tableOf({std::max(headDim(), keyBlock_), 1})),
      keyRows_(tableOf(packsKeys_ ? problem_.keys.rows : Offsets())),
      valueRows_(tableOf(packsValues_ ? problem_.values.rows : Offsets())) {
  packedKeys_ = {packsKeys_ ? headDim() * roundUp(keyCount(), nr_) : 0, bytesPerThread_};
  packedValues_ = {packsValues_ ? keyCount() * roundUp(valueDim(), nr_) : 0, bytesPerThread_};
  scaledQueries_ = {kQueryBlock, headDim(), bytesPerThread_};
  scores_ = {kQueryBlock, keyBlock_, bytesPerThread_};
  sums_ = {kQueryBlock, valueDim(), bytesPerThread_};
  softmaxState_ = {SoftmaxState<Real>::kArrays * kQueryBlock, bytesPerThread_};
  cursors_ = {std::ssize(problem_.scoreOperands) + OnlineSoftmax<Real>::kOwnCursors, bytesPerThread_};
  jitScratch_ = {static_cast<int64_t>(softmax_.scratchBytes()), bytesPerThread_};
}

template <class Real>
void FlashAttention<Real>::run(std::span<std::byte* const> operands, std::byte* scratch) const {
  const DenormalMode<Real> denormals;
  const int64_t rows = problem_.queries.batch.count() * queryCount();
  parallelFor(threads_, [&](int chunk) {
    runChunk(share(rows, chunk, threads_), operands, scratch + (chunk * bytesPerThread_));
  });
}

/// `rows` counts through the queries of all heads.
template <class Real>
void FlashAttention<Real>::runChunk(Interval rows, std::span<std::byte* const> operands, std::byte* scratch) const {
  for (int64_t row = rows.begin; row < rows.end;) {
    const Head head{operands, row / queryCount(), scratch};
    // Grouped heads share their keys and values.
    const auto isPacked = [&](const Matrices& matrices) {
      return row > rows.begin && matrices.batch[head.index] == matrices.batch[head.index - 1];
    };
    if (packsKeys_ && !isPacked(problem_.keys)) packKeys(head);
    if (packsValues_ && !isPacked(problem_.values)) packValues(head);

    const int64_t first = row % queryCount();
    const Interval queries{first, std::min(queryCount(), first + rows.end - row)};
    forEachBlock(queries, kQueryBlock, kMr, [&](Interval block) { attend(head, block); });
    row += queries.size();
  }
}

template <class Real>
void FlashAttention<Real>::packKeys(const Head& head) const {
  const Real* keys = reals<Real>(head.operands[keysIndex]) + problem_.keys.batch[head.index];
  Real* packed = packedKeys_.in(head.scratch);
  packB(keys, keyRows_, keyCount(), problem_.keys.columns.step(), packed);
  if (keyScale_ == 1) return;
  softmax_.scaleRows(cursorAt(packed, 0), cursorAt(&keyScale_, 0), cursorAt(packed, 0), 1,
                     headDim() * roundUp(keyCount(), nr_), jitScratch_.in(head.scratch));
}

template <class Real>
void FlashAttention<Real>::packValues(const Head& head) const {
  const Real* values = reals<Real>(head.operands[valuesIndex]) + problem_.values.batch[head.index];
  packB(values, valueRows_, valueDim(), problem_.values.columns.step(), packedValues_.in(head.scratch));
}

/// Computes the result for one block of queries.
template <class Real>
void FlashAttention<Real>::attend(const Head& head, Interval queries) const {
  const int64_t rows = queries.size();
  std::byte* jitScratch = jitScratch_.in(head.scratch);
  const auto blockOf = [&](const Matrices& matrices, std::byte* data) {
    const int64_t start = matrices.batch[head.index] + matrices.rows[queries.begin];
    return cursorAt(reals<Real>(data) + start, matrices.rows.step());
  };
  softmax_.scaleRows(blockOf(problem_.queries, head.operands[queriesIndex]), cursorAt(&queryScale_, 0),
                     scaledQueries_.cursor(head.scratch), rows, headDim(), jitScratch);

  const SoftmaxState<Real> state(softmaxState_.in(head.scratch), rows);
  const jit::Cursor sums = sums_.cursor(head.scratch);
  forEachBlock({0, keyCount()}, keyBlock_, nr_, [&](Interval keys) {
    multiplyByKeys(head, rows, keys);
    softmax_.addBlock(scores_.cursor(head.scratch), keys.size(), scoreOperandsAt(head, queries.begin, keys.begin),
                      state, jitScratch);
    if (problem_.weightMask) maskWeights(head, queries, keys);
    if (keys.begin > 0)
      softmax_.scaleRows(sums, cursorAt(state.correction, 1), sums, rows, sums_.rowStride, jitScratch);
    addWeightedValues(head, {0, rows}, keys);
  });

  if (problem_.dropsNan || problem_.weightMask) dropNanWeights(head, queries, state);
  softmax_.scaleRows(sums, cursorAt(state.normalizer, 1), blockOf(problem_.result, head.operands.back()), rows,
                     valueDim(), jitScratch);
}

/// Both GEMMs compute whole vectors, since the panels and the buffers are padded to them.
template <class Real>
void FlashAttention<Real>::multiplyByKeys(const Head& head, int64_t rows, Interval keys) const {
  if (!packsKeys_) {
    const Matrices& all = problem_.keys;
    const Real* first = reals<Real>(head.operands[keysIndex]) + all.batch[head.index] + all.columns[keys.begin];
    return dotProducts<Real>({scaledQueries_.elements.in(head.scratch), rows, scaledQueries_.rowStride},
                             {first, keys.size(), all.columns.step()}, keyScale_, headDim(),
                             scores_.elements.in(head.scratch), scores_.rowStride);
  }
  macrokernel<Real>(
      {.m = rows,
       .k = headDim(),
       .n = roundUp(keys.size(), laneCount<Real>()),
       .a = {scaledQueries_.elements.in(head.scratch), scaledQueries_.rowOffsets.data(), consecutive_.data()},
       .b = {packedKeys_.in(head.scratch) + (keys.begin * headDim()), nr_, headDim() * nr_},
       .c = scores_.elements.in(head.scratch),
       .cRows = scores_.rowOffsets.data()});
}

template <class Real>
jit::Cursor* FlashAttention<Real>::scoreOperandsAt(const Head& head, int64_t query, int64_t key) const {
  jit::Cursor* cursors = cursors_.in(head.scratch);
  for (size_t i = 0; i < problem_.scoreOperands.size(); ++i) {
    const auto& [matrices, dtype] = problem_.scoreOperands[i];
    const auto bytes = static_cast<int64_t>(byteSize(dtype));
    const int64_t start = matrices.batch[head.index] + matrices.rows[query] + matrices.columns[key];
    cursors[i] = {head.operands[firstScoreOperandIndex + i] + (start * bytes), matrices.rows.step() * bytes};
  }
  return cursors;
}

template <class Real>
const bool* FlashAttention<Real>::maskOf(const Head& head, int64_t query) const {
  const Matrices& mask = *problem_.weightMask;
  return reinterpret_cast<const bool*>(head.operands.end()[-2]) + mask.batch[head.index] + mask.rows[query];
}

template <class Real>
void FlashAttention<Real>::maskWeights(const Head& head, Interval queries, Interval keys) const {
  const bool drops = problem_.dropsWhere;
  for (int64_t row = 0; row < queries.size(); ++row) {
    const bool* mask = maskOf(head, queries.begin + row);
    Real* weights = scores_.elements.in(head.scratch) + scores_.rowOffsets[row];
    if (problem_.weightMask->columns.step() != 0) {
#pragma omp simd
      for (int64_t i = 0; i < keys.size(); ++i) weights[i] = mask[keys.begin + i] == drops ? 0 : weights[i];
    } else if (*mask == drops) {
      std::fill_n(weights, keys.size(), Real{0});
    }
  }
}

template <class Real>
bool FlashAttention<Real>::dropsAllWeights(const Head& head, int64_t query) const {
  const std::span mask(maskOf(head, query), problem_.weightMask->columns.step() != 0 ? keyCount() : 1);
  return std::ranges::count(mask, !problem_.dropsWhere) == 0;
}

/// The first block of keys overwrites the sums.
template <class Real>
void FlashAttention<Real>::addWeightedValues(const Head& head, Interval rows, Interval keys) const {
  const Matrices& all = problem_.values;
  const Panels values =
      packsValues_ ? Panels{packedValues_.in(head.scratch) + (keys.begin * nr_), nr_, keyCount() * nr_}
                   : Panels{reals<Real>(head.operands[valuesIndex]) + all.batch[head.index] + all.rows[keys.begin],
                            all.rows.step(), nr_};
  macrokernel<Real>({.m = rows.size(),
                     .k = keys.size(),
                     .n = sums_.rowStride,
                     .a = {scores_.elements.in(head.scratch), &scores_.rowOffsets[rows.begin], consecutive_.data()},
                     .b = values,
                     .c = sums_.elements.in(head.scratch),
                     .cRows = &sums_.rowOffsets[rows.begin],
                     .accumulates = keys.begin > 0});
}

/// All weights of a query are NaN if their sum is NaN, or 0 because every key is masked. Where they are dropped they
/// become zeros, and still multiply the values, which may not be finite.
template <class Real>
void FlashAttention<Real>::dropNanWeights(const Head& head, Interval queries, const SoftmaxState<Real>& state) const {
  for (int64_t row = 0; row < state.queries; ++row) {
    if (state.runningSum[row] > 0 || (!problem_.dropsNan && !dropsAllWeights(head, queries.begin + row))) continue;
    state.normalizer[row] = 1;
    // Masked keys have had the weight 0 already.
    if (state.runningSum[row] == 0) continue;
    std::fill_n(scores_.elements.in(head.scratch) + scores_.rowOffsets[row], keyBlock_, Real{0});
    forEachBlock({0, keyCount()}, keyBlock_, nr_,
                 [&](Interval keys) { addWeightedValues(head, {row, row + 1}, keys); });
  }
}

template class FlashAttention<float>;
template class FlashAttention<double>;

}  // namespace dodiff::cpu
