#include "runtime/cpu/gemm/matmul.h"

#include <numeric>

#include "runtime/cpu/gemm/gemm.h"

namespace dodiff::cpu {
namespace {

Layout withBatchOf(const Layout& matrices, Sizes sizes) {
  std::copy(matrices.sizes.end() - 2, matrices.sizes.end(), sizes.end() - 2);
  return matrices.broadcastTo(sizes);
}

bool isShared(const Layout& b) {
  const Offsets batch(b, 0, b.rank() - 2);
  return batch.count() == 1 || (batch.isLinear() && batch.step() == 0);
}

/// Where b interleaves its matrices, as the heads of an attention do, so does the result. Joining them is then free.
Layout resultLayout(const Sizes& sizes, const Layout& b) {
  const std::vector<size_t> order = b.order();
  return order.back() + 1 == b.rank() && !isShared(b) ? Layout::packed(sizes, order) : Layout::rowMajor(sizes);
}

/// If the whole batch shares b, all its rows form one matrix.
GemmProblem problemOf(const Layout& a, const Layout& b, const Layout& result) {
  const size_t columns = a.rank() - 1;
  const size_t rows = isShared(b) ? 0 : columns - 1;
  GemmProblem product{Matrices::of(a, rows, columns), Matrices::of(b, columns - 1, columns),
                      Matrices::of(result, rows, columns)};
  if (isShared(b)) product.b.batch = {};
  return product;
}

}  // namespace

bool suitsMatmul(const Graph& graph, const Node& node) {
  const Type& a = graph.type(node.inputs[0]);
  const Type& result = graph.type(node.outputs[0]);
  if (a.dtype != DType::f32 || !a.isConcrete() || !result.isConcrete()) return false;
  const double flops = 2.0 * static_cast<double>(elementCount(result.sizes())) * static_cast<double>(a.sizes().back());
  return flops > 0 && suitsTiles(result.sizes().back(), flops);
}

Arrays lowerMatmul(const LowerContext& c, const Epilogue& epilogue) {
  ScheduleBuilder& builder = c.builder();
  const Sizes sizes = c.resultType().sizes();
  const Layout b = withBatchOf(c.operand(1).layout, sizes);
  const Layout layout = resultLayout(sizes, b);
  const GemmProblem product = problemOf(withBatchOf(c.operand(0).layout, sizes), b, layout);

  Gemm gemm(product, builder.threads());
  const Array weights = builder.isInvariant(c.operand(0)) ? c.operand(1) : gemm.prepare(builder, c.operand(1));
  const Finish finish(builder, epilogue, layout, sizes.size() - 1);
  const auto launch = [=](std::span<std::byte* const> operands, std::byte* scratch) {
    gemm.run(floats(operands[0]), floats(operands[1]), floats(operands.back()), finish.bind(operands).list(), scratch);
  };
  const Array result = builder.allocate(DType::f32, layout);
  builder.emit({.implementation = implementationName("tiles", gemm.threads()),
                .instantiate = stateless(launch),
                .scratchBytes = gemm.scratchBytes(),
                .flops = product.flops()},
               finish.after({c.operand(0), weights}), {result});
  return {result};
}

}  // namespace dodiff::cpu
