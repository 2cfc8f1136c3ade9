#include "runtime/cpu/gemm/matmul.h"

#include "runtime/cpu/gemm/gemm.h"

namespace dodiff::cpu {

Arrays lowerMatmul(const LowerContext& c, const EpilogueOps& ops) {
  FragmentBuilder& builder = c.builder();
  const Array& a = c.operand(0);
  const Array& b = c.operand(1);
  const Layout layout = matmulResultLayout(c.resultSizes(), b.layout);
  const GemmProblem problem = GemmProblem::ofMatmul(a.layout, b.layout, layout);

  Gemm gemm(problem, builder.threads(), ops.cost());
  const Array weights = builder.isInvariant(a) && b.dtype == DType::f32 ? b : gemm.prepack(builder, b);
  const Epilogue epilogue(builder, ops, layout);
  const auto run = [gemm](std::span<std::byte* const> inputs, const Destination& result, std::byte* scratch) {
    gemm.run(floats(inputs[0]), floats(inputs[1]), result, scratch);
  };
  return epilogue.emit({.implementation = implementationName(c.node().kernel, gemm.threads()),
                        .launch = epilogue.launchOf(run),
                        .scratchBytes = gemm.scratchBytes(),
                        .flops = problem.flops()},
                       {a, weights});
}

}  // namespace dodiff::cpu
