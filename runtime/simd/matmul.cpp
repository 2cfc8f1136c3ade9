#include "runtime/simd/matmul.h"

#include <numeric>

#include "runtime/simd/product.h"

namespace dodiff::simd {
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
Product productOf(const Layout& a, const Layout& b, const Layout& result) {
  const size_t columns = a.rank() - 1;
  const size_t rows = isShared(b) ? 0 : columns - 1;
  Product product{Matrices::of(a, rows, columns), Matrices::of(b, columns - 1, columns),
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
  Scheduler& scheduler = c.scheduler();
  const Sizes sizes = c.resultType().sizes();
  const Layout b = withBatchOf(c.operand(1).layout, sizes);
  const Layout layout = resultLayout(sizes, b);
  const Product product = productOf(withBatchOf(c.operand(0).layout, sizes), b, layout);

  Multiplier multiplier(product, scheduler.threads());
  const Array weights =
      scheduler.isInvariant(c.operand(0)) ? c.operand(1) : multiplier.prepare(scheduler, c.operand(1));
  const Finish finish(scheduler, epilogue, layout, sizes.size() - 1);
  const auto launch = [=](std::span<std::byte* const> operands, std::byte* scratch) {
    multiplier.run(floats(operands[0]), floats(operands[1]), floats(operands.back()), finish.bind(operands).list(),
                   scratch);
  };
  const Array result = scheduler.allocate(DType::f32, layout);
  scheduler.emit({.implementation = implementationName("tiles", multiplier.threads()),
                  .instantiate = stateless(launch),
                  .scratchBytes = multiplier.scratchBytes(),
                  .flops = product.flops()},
                 finish.after({c.operand(0), weights}), {result});
  return {result};
}

}  // namespace dodiff::simd
