#include "runtime/onednn/matmul.h"

#include <algorithm>

#include "runtime/onednn/post_ops.h"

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

/// The axis of the result to cut into that many chunks: the outermost that is long enough, or else the longest.
size_t axisToCut(const Sizes& sizes, int chunks) {
  const std::span outer = std::span(sizes).first(sizes.size() - 1);
  return std::ranges::max_element(outer, {}, [&](int64_t size) { return std::min<int64_t>(size, chunks); }) -
         outer.begin();
}

std::optional<Array> emitProduct(ScheduleBuilder& builder, const Product& product, int threads, double flops) {
  const size_t axis = axisToCut(product.sizes, threads);
  const bool cutsBatch = axis + 2 < product.sizes.size();
  const int64_t count = std::min<int64_t>(threads, product.sizes[axis]);
  const auto rangeOf = [&](int64_t chunk) { return share(product.sizes[axis], chunk, count); };
  const bool packs = builder.isInvariant(product.b) && !builder.isInvariant(product.a) && product.sizes.size() == 2;
  const Array unplaced{.layout = Layout::rowMajor(product.sizes)};

  std::vector<Chunk> chunks;
  for (int64_t i = 0; i < count; ++i) {
    const Array a = sliced(product.a, axis, rangeOf(i));
    const Array b = cutsBatch ? sliced(product.b, axis, rangeOf(i)) : product.b;
    const Array part = sliced(unplaced, axis, rangeOf(i));
    const PostOps post(sliced(product.epilogue, axis, rangeOf(i)), product.sizes.size() - 1);
    const dnnl::memory::desc left = describe(a.layout);
    dnnl::memory::desc right = describe(b.layout);
    if (!post.isUsable || !left || !right) return std::nullopt;
    if (packs) right = {right.get_dims(), right.get_data_type(), dnnl::memory::format_tag::any};
    const dnnl::matmul::primitive_desc descriptor(engine(), left, right,
                                                  post.bias ? describe(post.bias->layout) : dnnl::memory::desc(),
                                                  describe(part.layout), post.attributes, /*allow_empty=*/true);
    if (!isFast(descriptor)) return std::nullopt;
    chunks.push_back({descriptor, post.arguments, {DNNL_ARG_DST, part}});
    chunks.back().inputs.insert(chunks.back().inputs.end(), {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}});
  }

  PackedCopies weights(builder, product.b, describe(product.b.layout));
  const Array result = builder.allocate(DType::f32, unplaced.layout);
  for (Chunk& chunk : chunks) {
    if (packs) chunk.inputs.back().array = weights.in(chunk.descriptor.weights_desc(0));
    chunk.output.array.buffer = result.buffer;
  }
  emit(builder, chunks, result, {.flops = flops});
  return result;
}

}  // namespace

Arrays lowerMatmul(const LowerContext& c, const Epilogue& epilogue) {
  // oneDNN leaves the result of an empty sum unwritten.
  if (c.operand().sizes().back() == 0) return {};
  const Sizes sizes = c.resultType().sizes();
  // Its kernel for a matrix by a vector can read a post-op's operand along the wrong axis.
  const auto varies = [](const PostOp& post) {
    return post.operand && !variesOnlyAlong(post.operand->layout, post.operand->layout.rank() - 1);
  };
  if (sizes.back() == 1 && std::ranges::any_of(epilogue, varies)) return {};
  const double flops = 2.0 * static_cast<double>(elementCount(sizes)) * static_cast<double>(c.operand().sizes().back());
  const int threads = threadsForFlops(flops, c.builder().threads());
  const auto attempt = [&](const Array& a, const Array& b, int chunks) {
    return emitProduct(c.builder(), stacked({withBatchOf(a, sizes), withBatchOf(b, sizes), sizes, epilogue}), chunks,
                       flops);
  };
  const auto dense = [&](size_t i) { return c.builder().rowMajor(c.operand(i)); };
  const auto readable = [&](size_t i) {
    const Layout& layout = c.operand(i).layout;
    return isReadable(layout) && !repeatsMatrices(layout) ? c.operand(i) : dense(i);
  };

  return planPrimitives([&] {
    std::optional<Array> result = attempt(readable(0), readable(1), threads);
    if (!result && epilogue.empty()) result = attempt(dense(0), dense(1), threads);
    if (!result && epilogue.empty()) result = attempt(dense(0), dense(1), 1);
    return result ? Arrays{result->with(Layout::rowMajor(sizes))} : Arrays{};
  });
}

}  // namespace dodiff::onednn
