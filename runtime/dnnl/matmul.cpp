#include "runtime/dnnl/matmul.h"

#include <algorithm>

#include "runtime/dnnl/post_ops.h"

namespace dodiff::onednn {
namespace {

/// The operands of a product and of its epilogue, all with the result's batch sizes.
struct Product {
  Array a;
  Array b;
  Sizes sizes;
  Epilogue epilogue;
};

Array withBatchOf(const Array& matrices, Sizes sizes) {
  std::copy(matrices.sizes().end() - 2, matrices.sizes().end(), sizes.end() - 2);
  return matrices.with(matrices.layout.broadcastTo(sizes));
}

/// oneDNN needs real strides along both axes of a matrix, and one of them to be 1.
bool isReadable(const Layout& layout) {
  const size_t rows = layout.rank() - 2;
  const auto isReal = [&](size_t axis) { return layout.sizes[axis] == 1 || layout.strides[axis] > 0; };
  const auto isUnit = [&](size_t axis) { return layout.sizes[axis] > 1 && layout.strides[axis] == 1; };
  return std::ranges::all_of(layout.strides, [](int64_t stride) { return stride >= 0; }) && isReal(rows) &&
         isReal(rows + 1) && (isUnit(rows) || isUnit(rows + 1) || layout.sizes[rows] * layout.sizes[rows + 1] == 1);
}

/// Whether the array repeats its matrices along a batch axis that it has itself.
bool repeatsMatrices(const Layout& layout) {
  for (size_t axis = 0; axis + 2 < layout.rank(); ++axis) {
    if (layout.sizes[axis] > 1 && layout.strides[axis] == 0) return true;
  }
  return false;
}

/// If the whole batch shares `b`, the rows of all the batch can form one matrix, where the strides allow it.
Product stacked(const Product& product) {
  const Layout& b = product.b.layout;
  const size_t rows = b.rank() - 2;
  for (size_t axis = 0; axis < rows; ++axis) {
    if (b.sizes[axis] > 1 && b.strides[axis] != 0) return product;
  }
  Product flat = product;
  flat.b.layout = {{b.sizes[rows], b.sizes[rows + 1]}, {b.strides[rows], b.strides[rows + 1]}, b.offset};
  flat.sizes = {elementCount(product.sizes) / product.sizes.back(), product.sizes.back()};
  const auto flatten = [&](Array& array) {
    const std::optional<Layout> layout = array.layout.reshaped({flat.sizes[0], array.sizes().back()});
    if (layout) array.layout = *layout;
    return layout.has_value();
  };
  const bool fits =
      flatten(flat.a) && isReadable(flat.a.layout) &&
      std::ranges::all_of(flat.epilogue, [&](PostOp& post) { return !post.operand || flatten(*post.operand); });
  return fits ? flat : product;
}

std::optional<Array> emitProduct(Scheduler& scheduler, const Product& product) {
  const PostOps post(product.epilogue, product.sizes.size() - 1);
  const dnnl::memory::desc a = describe(product.a.layout);
  const dnnl::memory::desc b = describe(product.b.layout);
  if (!post.isUsable || !a || !b) return std::nullopt;
  const bool packs = scheduler.isInvariant(product.b) && !scheduler.isInvariant(product.a) && product.sizes.size() == 2;
  const dnnl::memory::desc weights =
      packs ? dnnl::memory::desc(b.get_dims(), b.get_data_type(), dnnl::memory::format_tag::any) : b;
  const Layout layout = Layout::rowMajor(product.sizes);

  const double flops =
      2.0 * static_cast<double>(elementCount(product.sizes)) * static_cast<double>(product.a.sizes().back());
  const int threads = threadsFor(flops, scheduler);
  const ThreadLimit limit(threads);
  const dnnl::matmul::primitive_desc descriptor(engine(), a, weights,
                                                post.bias ? describe(post.bias->layout) : dnnl::memory::desc(),
                                                describe(layout), post.attributes, /*allow_empty=*/true);
  if (!isFast(descriptor)) return std::nullopt;

  std::vector<Argument> inputs = post.arguments;
  inputs.push_back({DNNL_ARG_SRC, product.a});
  inputs.push_back({DNNL_ARG_WEIGHTS, packs ? repack(scheduler, product.b, b, descriptor.weights_desc()) : product.b});
  const Array result = scheduler.allocate(DType::f32, layout);
  emit(scheduler, descriptor, threads, flops, inputs, {{DNNL_ARG_DST, result}});
  return result;
}

}  // namespace

Arrays lowerMatmul(const LowerContext& c, const Epilogue& epilogue) {
  // oneDNN leaves the result of an empty sum unwritten.
  if (c.operand().sizes().back() == 0) return {};
  const Sizes sizes = c.resultType().sizes();
  const auto attempt = [&](const Array& a, const Array& b) {
    return emitProduct(c.scheduler(), stacked({withBatchOf(a, sizes), withBatchOf(b, sizes), sizes, epilogue}));
  };
  const auto dense = [&](size_t i) { return c.scheduler().rowMajor(c.operand(i)); };
  const auto readable = [&](size_t i) {
    const Layout& layout = c.operand(i).layout;
    return isReadable(layout) && !repeatsMatrices(layout) ? c.operand(i) : dense(i);
  };

  return unlessRefused([&] {
    std::optional<Array> result = attempt(readable(0), readable(1));
    if (!result && epilogue.empty()) result = attempt(dense(0), dense(1));
    return result ? Arrays{result->with(Layout::rowMajor(sizes))} : Arrays{};
  });
}

}  // namespace dodiff::onednn
