#include "runtime/cpu/attention/attention.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/structure.h"
#include "graph/walk.h"
#include "passes/fusion/fuse_attention.h"
#include "runtime/cpu/attention/flash.h"

namespace dodiff::cpu {
namespace {

/// Where a value that the region reads lies.
Array arrayOf(const LowerContext& c, ValueId value) {
  const Graph& region = *c.region(0);
  if (const std::optional<Tensor>& constant = region.value(value).constant) return c.builder().constant(*constant);
  return c.operand(std::ranges::find(region.inputs(), value) - region.inputs().begin());
}

/// The array, or a copy if JIT programs cannot read it: its stride along the last axis has to be 1.
Array withContiguousRows(const LowerContext& c, const Array& array) {
  const Layout& layout = array.layout;
  const bool isContiguous = layout.rank() == 0 || layout.sizes.back() == 1 || layout.strides.back() == 1;
  return isContiguous ? array : c.builder().rowMajor(array);
}

/// Drops the repetitions along the last axis of an array that is broadcast again later.
Array withoutRepeatedColumns(Array array) {
  if (array.layout.rank() > 0 && array.layout.strides.back() == 0) array.layout.sizes.back() = 1;
  return array;
}

/// For each head of the result, a matrix with the last two of these sizes.
Matrices matricesOf(const LowerContext& c, const Array& array, std::span<const int64_t> matrix) {
  Sizes sizes = c.resultType().sizes();
  std::ranges::copy(matrix.last(2), sizes.end() - 2);
  return Matrices::of(array.layout.broadcastTo(sizes), sizes.size() - 2, sizes.size() - 1);
}

/// Heads that were split off the queries' features are then merged again without a copy.
Layout resultLayout(const Layout& queries, const Sizes& sizes) {
  Sizes querySizes = sizes;
  querySizes.back() = queries.sizes.back();
  const std::vector<size_t> order = queries.broadcastTo(querySizes).order();
  return order.back() == sizes.size() - 1 ? Layout::packed(sizes, order) : Layout::rowMajor(sizes);
}

/// The inputs of the region that the scores depend on, other than through the first matmul.
ValueIds scoreOperandsOf(const Graph& region, const AttentionMatch& match) {
  ValueIds operands = reachedInputs(region, {&match.scores, 1}, [&](ValueId value) {
    return value == match.rawScores || region.producer(value).is(kPlaceholder);
  });
  std::erase(operands, match.rawScores);
  return operands;
}

/// In the form that `OnlineSoftmax` takes.
Graph scoreFunctionOf(const Graph& region, const AttentionMatch& match) {
  ValueIds inputs = scoreOperandsOf(region, match);
  inputs.push_back(match.rawScores);
  ValueIds outputs = {match.maxScores};
  if (match.scores != match.rawScores) outputs.push_back(match.scores);
  return extract(region, inputs, outputs);
}

}  // namespace

Arrays lowerAttention(const LowerContext& c) {
  const Graph& region = *c.region(0);
  const AttentionMatch match = attentionIn(region);
  const Array queries = withContiguousRows(c, arrayOf(c, match.queries));
  const Array keys = arrayOf(c, match.keys);
  const Array values = arrayOf(c, match.values);
  const Array result = c.builder().allocate(DType::f32, resultLayout(queries.layout, c.resultType().sizes()));
  AttentionProblem problem{.queries = matricesOf(c, queries, queries.sizes()),
                           .keys = matricesOf(c, keys, keys.sizes()),
                           .values = matricesOf(c, values, values.sizes()),
                           .result = matricesOf(c, result, result.sizes()),
                           .queryScale = match.queryScale,
                           .keyScale = match.keyScale,
                           .dropsNan = match.dropsNan};

  Arrays inputs = {queries, keys, values};
  std::vector<jit::Stream> streams;
  for (const ValueId value : scoreOperandsOf(region, match)) {
    const Array operand = withContiguousRows(c, withoutRepeatedColumns(arrayOf(c, value)));
    const Matrices matrices = matricesOf(c, operand, region.type(match.scores).sizes());
    inputs.push_back(operand);
    streams.push_back({.strides = {matrices.rows.step(), matrices.columns.step()}, .dtype = operand.dtype});
    problem.scoreOperands.push_back({matrices, streams.back().elementBytes()});
  }

  const FlashAttention flash(problem, {scoreFunctionOf(region, match), streams}, c.builder().threads());
  const auto launch = [flash](std::span<std::byte* const> operands, std::byte* scratch) {
    flash.run(operands, scratch);
  };
  c.builder().emit({.implementation = implementationName(c.node().kernel, flash.threads()),
                    .instantiate = stateless(launch),
                    .scratchBytes = flash.scratchBytes(),
                    .flops = problem.flops(),
                    .signature = [region = c.region(0)] { return structureOf(*region); }},
                   inputs, {result});
  return {result};
}

}  // namespace dodiff::cpu
