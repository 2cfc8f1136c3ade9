#include "runtime/cpu/attention/attention.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/structure.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "passes/fusion/fuse_attention.h"
#include "runtime/cpu/attention/flash.h"
#include "runtime/cpu/attention/operands.h"

namespace dodiff::cpu {
namespace {

/// For each head of the result, a matrix with the last two of these sizes.
Matrices matricesOf(const LowerContext& c, const Array& array, std::span<const int64_t> matrix) {
  return matricesForHeads(array.layout, c.resultSizes(), matrix);
}

Matrices matricesOf(const LowerContext& c, const Array& array, const HeadMatrices& form) {
  if (!form.isRegrouped) return matricesOf(c, array, array.sizes());
  const Matrices matrices = Matrices::of(array.layout, array.layout.rank() - 2, array.layout.rank() - 1);
  return form.isTransposed ? matrices.transposed() : matrices;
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
  const Array result = c.builder().allocate(queries.dtype, layoutLikeQueries(queries.layout, c.resultSizes()));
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
    const Array& operand = inputs.emplace_back(readableByLoops(c, arrayOf(c, value)));
    problem.scoreOperands.push_back({matricesOf(c, operand, scores), operand.dtype});
  }
  if (match.weightMask) {
    problem.weightMask = matricesOf(c, inputs.emplace_back(readableByLoops(c, arrayOf(c, *match.weightMask))), scores);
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
