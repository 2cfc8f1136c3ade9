#include "runtime/cpu/attention/online_softmax.h"

#include <algorithm>
#include <array>
#include <limits>

#include "graph/threads/denormals.h"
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

constexpr Access kPerElement{.rate = jit::Rate::perElement};
constexpr Access kPerRow{.rate = jit::Rate::perRow};

/// The score function's own operands, the block, each row's maximum, and the block again.
std::vector<jit::Stream> scoreStreams(std::span<const jit::Stream> operands) {
  const jit::Stream block{.strides = {1, 1}};
  std::vector streams(operands.begin(), operands.end());
  streams.insert(streams.end(), {block, {.strides = {1, 0}, .reduceOp = jit::ReduceOp::max}, block});
  return streams;
}

Program weightsProgram() {
  enum : uint8_t { block, runningMax, blockMax, blockSum };
  ProgramBuilder b(jit::Width::bits32, {kPerElement, kPerRow, kPerRow, kPerRow});
  const Expr weight = jit::expOfNonPositive(b.load(block) - atLeast(b.load(blockMax), b.load(runningMax)));
  b.write(Opcode::store, block, weight);
  b.write(Opcode::reduceRow, blockSum, weight);
  return b.finish();
}

/// It runs on one row, with a column for each query. A NaN stays in the running sum.
Program updateProgram() {
  enum : uint8_t { runningMax, runningSum, blockMax, blockSum, correction, normalizer };
  ProgramBuilder b(jit::Width::bits32, std::vector(SoftmaxState::kArrays, kPerElement));
  const Expr newMax = atLeast(b.load(blockMax), b.load(runningMax));
  const Expr factor = jit::expOfNonPositive(b.load(runningMax) - newMax);
  const Expr newSum = mulAdd(b.load(runningSum), factor, b.load(blockSum));
  b.write(Opcode::store, runningMax, newMax);
  b.write(Opcode::store, runningSum, newSum);
  b.write(Opcode::store, correction, factor);
  b.write(Opcode::store, normalizer, 1 / newSum);
  return b.finish();
}

Program scaleProgram() {
  enum : uint8_t { from, factors, to };
  ProgramBuilder b(jit::Width::bits32, {kPerElement, kPerRow, kPerElement});
  b.write(Opcode::store, to, b.load(from) * b.load(factors));
  return b.finish();
}

}  // namespace

SoftmaxState::SoftmaxState(float* memory, int64_t queries)
    : queries(queries),
      runningMax(memory),
      runningSum(runningMax + queries),
      blockMax(runningSum + queries),
      blockSum(blockMax + queries),
      correction(blockSum + queries),
      normalizer(correction + queries) {
  // Unlike -infinity, this can be subtracted from a block whose keys are all masked.
  std::fill_n(runningMax, queries, std::numeric_limits<float>::lowest());
  std::fill_n(runningSum, queries, 0.0F);
}

OnlineSoftmax::OnlineSoftmax(const Graph& scoreFunction, std::span<const jit::Stream> operands, Memo& memo)
    : operandCount_(operands.size()) {
  const jit::Backend backend = jit::bestBackend();
  scores_ = memo.get<jit::CodeCache>().get(scoreFunction, scoreStreams(operands), backend)->compiled;
  using FixedCodes = std::tuple<Code, Code, Code>;
  std::tie(weights_, update_, scale_) = memo.get<FixedCodes>(nullptr, [&] {
    return FixedCodes(compile(weightsProgram(), backend), compile(updateProgram(), backend),
                      compile(scaleProgram(), backend));
  });
}

size_t OnlineSoftmax::scratchBytes() const {
  return std::max({scores_->scratchBytes(), weights_->scratchBytes(), update_->scratchBytes(), scale_->scratchBytes()});
}

void OnlineSoftmax::addBlock(Cursor block, int64_t keys, Cursor* cursors, const SoftmaxState& state,
                             std::byte* scratch) const {
  const auto perQuery = [](const float* array) { return cursorAt(array, 1); };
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

void OnlineSoftmax::scaleRows(Cursor from, Cursor factors, Cursor to, int64_t rows, int64_t columns,
                              std::byte* scratch) const {
  std::array cursors = {from, factors, to};
  scale_->run(cursors.data(), rows, columns, scratch);
}

}  // namespace dodiff::cpu
