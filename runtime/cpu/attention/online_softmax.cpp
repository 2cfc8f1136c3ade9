#include "runtime/cpu/attention/online_softmax.h"

#include <algorithm>
#include <array>
#include <limits>

#include "runtime/cpu/simd/real.h"
#include "runtime/jit/code_cache.h"
#include "runtime/jit/functions.h"

namespace dodiff::cpu {
namespace {

using jit::Access;
using jit::Cursor;
using jit::Expr;
using jit::Opcode;
using jit::Program;
using jit::ProgramBuilder;

template <class Real>
constexpr Access kPerElement{.bytes = sizeof(Real), .rate = jit::Rate::perElement};
template <class Real>
constexpr Access kPerRow{.bytes = sizeof(Real), .rate = jit::Rate::perRow};

template <class Real>
constexpr jit::Width kWidth = std::is_same_v<Real, float> ? jit::Width::bits32 : jit::Width::bits64;

/// exp(x) for x ≤ 0. Only f32 may lose a denormal result.
template <class Real>
Expr weightOf(Expr x) {
  return std::is_same_v<Real, float> ? jit::expOfNonPositive(x) : jit::exp(x);
}

/// The score function's own operands, the block, each row's maximum, and the block again.
std::vector<jit::Stream> scoreStreams(std::span<const jit::Stream> operands, DType dtype) {
  const jit::Stream block{.strides = {1, 1}, .dtype = dtype};
  std::vector streams(operands.begin(), operands.end());
  streams.insert(streams.end(), {block, {.strides = {1, 0}, .dtype = dtype, .reduceOp = jit::ReduceOp::max}, block});
  return streams;
}

template <class Real>
Program weightsProgram() {
  enum : uint8_t { block, runningMax, blockMax, blockSum };
  ProgramBuilder b(kWidth<Real>, {kPerElement<Real>, kPerRow<Real>, kPerRow<Real>, kPerRow<Real>});
  const Expr weight = weightOf<Real>(b.load(block) - atLeast(b.load(blockMax), b.load(runningMax)));
  b.write(Opcode::store, block, weight);
  b.write(Opcode::reduceRow, blockSum, weight);
  return b.finish();
}

/// It runs on one row, with a column for each query. A NaN stays in the running sum.
template <class Real>
Program updateProgram() {
  enum : uint8_t { runningMax, runningSum, blockMax, blockSum, correction, normalizer };
  ProgramBuilder b(kWidth<Real>, std::vector(SoftmaxState<Real>::kArrays, kPerElement<Real>));
  const Expr newMax = atLeast(b.load(blockMax), b.load(runningMax));
  const Expr factor = weightOf<Real>(b.load(runningMax) - newMax);
  const Expr newSum = mulAdd(b.load(runningSum), factor, b.load(blockSum));
  b.write(Opcode::store, runningMax, newMax);
  b.write(Opcode::store, runningSum, newSum);
  b.write(Opcode::store, correction, factor);
  b.write(Opcode::store, normalizer, 1 / newSum);
  return b.finish();
}

template <class Real>
Program scaleProgram() {
  enum : uint8_t { from, factors, to };
  ProgramBuilder b(kWidth<Real>, {kPerElement<Real>, kPerRow<Real>, kPerElement<Real>});
  b.write(Opcode::store, to, b.load(from) * b.load(factors));
  return b.finish();
}

}  // namespace

template <class Real>
SoftmaxState<Real>::SoftmaxState(Real* memory, int64_t queries)
    : queries(queries),
      runningMax(memory),
      runningSum(runningMax + queries),
      blockMax(runningSum + queries),
      blockSum(blockMax + queries),
      correction(blockSum + queries),
      normalizer(correction + queries) {
  // Unlike -infinity, this can be subtracted from a block whose keys are all masked.
  std::fill_n(runningMax, queries, std::numeric_limits<Real>::lowest());
  std::fill_n(runningSum, queries, Real{0});
}

template <class Real>
OnlineSoftmax<Real>::OnlineSoftmax(const Graph& scoreFunction, std::span<const jit::Stream> operands, Memo& memo)
    : operandCount_(operands.size()) {
  const jit::Backend backend = jit::bestBackend();
  scores_ = memo.get<jit::CodeCache>().get(scoreFunction, scoreStreams(operands, dtypeOf<Real>()), backend)->compiled;
  // The memo tells the types apart by this class.
  struct FixedCodes {
    Code weights, update, scale;
  };
  const FixedCodes& codes = memo.get<FixedCodes>(nullptr, [&] {
    return FixedCodes{compile(weightsProgram<Real>(), backend), compile(updateProgram<Real>(), backend),
                      compile(scaleProgram<Real>(), backend)};
  });
  std::tie(weights_, update_, scale_) = std::tie(codes.weights, codes.update, codes.scale);
}

template <class Real>
size_t OnlineSoftmax<Real>::scratchBytes() const {
  return std::max({scores_->scratchBytes(), weights_->scratchBytes(), update_->scratchBytes(), scale_->scratchBytes()});
}

template <class Real>
void OnlineSoftmax<Real>::addBlock(Cursor block, int64_t keys, Cursor* cursors, const SoftmaxState<Real>& state,
                                   std::byte* scratch) const {
  const auto perQuery = [](const Real* array) { return cursorAt(array, 1); };
  {
    const KeepDenormals keep;
    std::ranges::copy(std::array{block, perQuery(state.blockMax), block}, cursors + operandCount_);
    scores_->run(cursors, state.queries, keys, scratch);
  }
  std::array weights = {block, perQuery(state.runningMax), perQuery(state.blockMax), perQuery(state.blockSum)};
  weights_->run(weights.data(), state.queries, keys, scratch);
  std::array update = {perQuery(state.runningMax), perQuery(state.runningSum), perQuery(state.blockMax),
                       perQuery(state.blockSum),   perQuery(state.correction), perQuery(state.normalizer)};
  update_->run(update.data(), 1, state.queries, scratch);
}

template <class Real>
void OnlineSoftmax<Real>::scaleRows(Cursor from, Cursor factors, Cursor to, int64_t rows, int64_t columns,
                                    std::byte* scratch) const {
  std::array cursors = {from, factors, to};
  scale_->run(cursors.data(), rows, columns, scratch);
}

template struct SoftmaxState<float>;
template struct SoftmaxState<double>;
template class OnlineSoftmax<float>;
template class OnlineSoftmax<double>;

}  // namespace dodiff::cpu
