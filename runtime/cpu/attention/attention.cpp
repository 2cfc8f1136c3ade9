#include "runtime/cpu/attention/attention.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/structure.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "passes/fusion/fuse_attention.h"
#include "runtime/cpu/attention/flash.h"

namespace dodiff::cpu {
namespace {

/// Where a value that the region reads lies.
Array arrayOf(const LowerContext& c, ValueId value) {
  const Graph& region = *c.region(0);
  if (region.value(value).isKnownWhenBound()) return c.builder().known(region.value(value));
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
  Sizes sizes = c.resultSizes();
  std::ranges::copy(matrix.last(2), sizes.end() - 2);
  return Matrices::of(array.layout.broadcastTo(sizes), sizes.size() - 2, sizes.size() - 1);
}

Matrices matricesOf(const LowerContext& c, const Array& array, const HeadMatrices& form) {
  if (!form.isRegrouped) return matricesOf(c, array, array.sizes());
  const Matrices matrices = Matrices::of(array.layout, array.layout.rank() - 2, array.layout.rank() - 1);
  return form.isTransposed ? matrices.transposed() : matrices;
}

/// Heads that were split off the queries' features are then merged again without a copy.
Layout resultLayout(const Layout& queries, const Sizes& sizes) {
  Sizes querySizes = sizes;
  querySizes.back() = queries.sizes.back();
  const std::vector<size_t> order = queries.broadcastTo(querySizes).order();
  return order.back() == sizes.size() - 1 ? Layout::packed(sizes, order) : Layout::rowMajor(sizes);
}

/// What a region says, for all sizes.
struct AttentionForm {
  explicit AttentionForm(const Graph& region) : match(attentionIn(region)) {
    scoreOperands = reachedInputs(region, {&match.scores, 1}, [&](ValueId value) {
      return value == match.rawScores || region.producer(value).is(kPlaceholder);
    });
    std::erase(scoreOperands, match.rawScores);
    ValueIds outputs = {match.maxScores};
    if (match.scores != match.rawScores) outputs.push_back(match.scores);
    scoreFunction = extract(region, joined(scoreOperands, ValueIds{match.rawScores}), outputs);
  }

  AttentionMatch match;
  /// The inputs of the region that the scores depend on, other than through the first matmul.
  ValueIds scoreOperands;
  /// In the form that `OnlineSoftmax` takes.
  Graph scoreFunction;
};

}  // namespace

Arrays lowerAttention(const LowerContext& c) {
  const Graph& region = *c.region(0);
  const auto& [match, scoreOperands, scoreFunction] =
      c.memo().get<AttentionForm>(&region, [&] { return AttentionForm(region); });
  const Array queries = withContiguousRows(c, arrayOf(c, match.queries));
  const Array keys = arrayOf(c, match.keys.value);
  const Array values = arrayOf(c, match.values.value);
  const Array result = c.builder().allocate(queries.dtype, resultLayout(queries.layout, c.resultSizes()));
  AttentionProblem problem{.queries = matricesOf(c, queries, queries.sizes()),
                           .keys = matricesOf(c, keys, match.keys),
                           .values = matricesOf(c, values, match.values),
                           .result = matricesOf(c, result, result.sizes()),
                           .queryScale = match.queryScale,
                           .keyScale = match.keyScale,
                           .dropsNan = match.dropsNan,
                           .dropsWhere = match.dropsWhere};

  Arrays inputs = {queries, keys, values};
  const Sizes scores = c.builder().binding().sizesOf(region.type(match.scores));
  for (const ValueId value : scoreOperands) {
    const Array& operand = inputs.emplace_back(withContiguousRows(c, withoutRepeatedColumns(arrayOf(c, value))));
    problem.scoreOperands.push_back({matricesOf(c, operand, scores), operand.dtype});
  }
  if (match.weightMask) {
    problem.weightMask = matricesOf(
        c, inputs.emplace_back(withContiguousRows(c, withoutRepeatedColumns(arrayOf(c, *match.weightMask)))), scores);
  }
  problem.stackGroupedHeads();
  const auto streams = mapped(problem.scoreOperands, [](const AttentionProblem::ScoreOperand& operand) {
    return jit::Stream{{operand.matrices.rows.step(), operand.matrices.columns.step()}, operand.dtype};
  });

  withReal(result.dtype, [&]<class Real> {
    const FlashAttention<Real> flash(problem, {scoreFunction, streams, c.memo()}, c.builder().threads());
    const auto launch = [flash](std::span<std::byte* const> operands, std::byte* scratch) {
      flash.run(operands, scratch);
    };
    c.builder().emit({.implementation = implementationName(c.node().kernel, flash.threads()),
                      .launch = launch,
                      .scratchBytes = flash.scratchBytes(),
                      .flops = problem.flops(),
                      .signature = [region = c.region(0)] { return structureOf(*region); }},
                     inputs, {result});
  });
  return {result};
}

}  // namespace dodiff::cpu
