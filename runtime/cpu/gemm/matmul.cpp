#include "runtime/cpu/gemm/matmul.h"

#include "runtime/cpu/gemm/gemm.h"
#include "runtime/cpu/gemm/small_gemm.h"

namespace dodiff::cpu {
namespace {

/// A single column fills one lane of each vector, so such a product runs as its transpose, if it can. That gains
/// nothing where each matrix of a batch is one small tile.
std::optional<GemmProblem> transposedIfColumn(const GemmProblem& problem, const EpilogueOps& ops) {
  const bool isOneTile = std::max(problem.m(), problem.k()) <= kRowsInSmallTile;
  if (problem.n() > 1 || problem.m() == 1 || (isOneTile && !problem.a.batch.isConstant())) return std::nullopt;
  return ops.hasOperandPerColumn() ? std::nullopt : problem.transposed();
}

template <class Real>
Arrays lowerMatmulIn(const LowerContext& c, const EpilogueOps& ops) {
  FragmentBuilder& builder = c.builder();
  Array a = c.operand(0);
  Array b = c.operand(1);
  const bool isNarrow = b.dtype != a.dtype;
  const Layout layout = matmulResultLayout(c.resultSizes(), b.layout);
  const GemmProblem given = GemmProblem::ofMatmul(a.layout, b.layout, layout);
  const std::optional<GemmProblem> transposed = isNarrow ? std::nullopt : transposedIfColumn(given, ops);
  const GemmProblem& problem = transposed ? *transposed : given;
  if (transposed) std::swap(a, b);

  const auto emit = [&](const auto& gemm) {
    const Epilogue epilogue(builder, ops, layout, c.dtype());
    const auto run = [gemm, isTransposed = transposed.has_value(), rows = given.batch() * given.m()](
                         std::span<std::byte* const> inputs, const Destination& result, std::byte* scratch) {
      gemm.run(reals<Real>(inputs[0]), reals<Real>(inputs[1]), isTransposed ? result.withoutLoop() : result, scratch);
      if (isTransposed) result.finishAll(rows, 1, gemm.threads());
    };
    return epilogue.emit({.implementation = implementationName(c.node().kernel, gemm.threads()),
                          .launch = epilogue.launchOf(run),
                          .scratchBytes = gemm.scratchBytes(),
                          .flops = problem.flops()},
                         {a, b});
  };

  // Large weights are packed for all sizes of A, so that the plans of a program share one copy.
  constexpr int64_t kLeastWeightsToPack = 1 << 10;
  const bool hasWeights = !transposed && builder.isInvariant(b) && !builder.isInvariant(a);
  const bool hasLargeWeights =
      hasWeights && problem.b.batch.count() == 1 && problem.k() * problem.n() > kLeastWeightsToPack;
  if (!isNarrow && !hasLargeWeights) {
    if (const auto small = SmallGemm<Real>::of(problem, builder.threads(), ops.cost())) return emit(*small);
  }
  Gemm<Real> gemm(problem, builder.threads(), ops.cost());
  if (isNarrow || hasWeights) b = gemm.prepack(builder, b);
  return emit(gemm);
}

}  // namespace

Arrays lowerMatmul(const LowerContext& c, const EpilogueOps& ops) {
  return withReal(c.dtype(), [&]<class Real> { return lowerMatmulIn<Real>(c, ops); });
}

Arrays lowerPackedMatmul(const LowerContext& c, const EpilogueOps& ops) {
  if (!c.attr<bool>("transposed")) return lowerMatmul(c, ops);
  // How the weights are packed does not depend on the rows of the other product.
  const Array& weights = c.operand(1);
  const auto row = [&](size_t axis) { return Layout::rowMajor({1, weights.sizes()[axis]}); };
  Gemm<float> other(GemmProblem::ofMatmul(row(0), weights.layout, row(1)), c.builder().threads());
  const Array packed = other.prepack(c.builder(), weights);
  if (packed.buffer != weights.buffer) return lowerTransposedGemm(c, ops, packed, other.panelReader());
  return lowerMatmul(
      {c.builder(), c.graph(), c.node(), {c.operand(), weights.with(weights.layout.permuted(AxisOrder{1, 0}))}}, ops);
}

}  // namespace dodiff::cpu
