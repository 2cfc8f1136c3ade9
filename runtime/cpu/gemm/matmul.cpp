#include "runtime/cpu/gemm/matmul.h"

#include "runtime/cpu/gemm/gemm.h"

namespace dodiff::cpu {
namespace {

template <class Real>
Arrays lowerMatmulIn(const LowerContext& c, const EpilogueOps& ops) {
  FragmentBuilder& builder = c.builder();
  const Array& a = c.operand(0);
  const Array& b = c.operand(1);
  const Layout layout = matmulResultLayout(c.resultSizes(), b.layout);
  const GemmProblem problem = GemmProblem::ofMatmul(a.layout, b.layout, layout);

  Gemm<Real> gemm(problem, builder.threads(), ops.cost());
  const Array weights = builder.isInvariant(a) && b.dtype == c.dtype() ? b : gemm.prepack(builder, b);
  const Epilogue epilogue(builder, ops, layout, c.dtype());
  const auto run = [gemm](std::span<std::byte* const> inputs, const Destination& result, std::byte* scratch) {
    gemm.run(reals<Real>(inputs[0]), reals<Real>(inputs[1]), result, scratch);
  };
  return epilogue.emit({.implementation = implementationName(c.node().kernel, gemm.threads()),
                        .launch = epilogue.launchOf(run),
                        .scratchBytes = gemm.scratchBytes(),
                        .flops = problem.flops()},
                       {a, weights});
}

}  // namespace

Arrays lowerMatmul(const LowerContext& c, const EpilogueOps& ops) {
  return withReal(c.dtype(), [&]<class Real> { return lowerMatmulIn<Real>(c, ops); });
}

}  // namespace dodiff::cpu
