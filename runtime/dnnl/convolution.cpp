#include "runtime/dnnl/convolution.h"

#include <algorithm>

#include "ops/convolution.h"
#include "runtime/dnnl/post_ops.h"
#include "runtime/kernels/images.h"

namespace dodiff::onednn {
namespace {

using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

constexpr auto kF32 = dnnl::memory::data_type::f32;
constexpr auto kDirect = dnnl::algorithm::convolution_direct;

/// A convolution in oneDNN's terms. While it exists, primitives are planned for its number of threads.
struct Problem {
  Problem(const LowerContext& c, Convolution convolution)
      : sizes(std::move(convolution)), threads(threadsFor(sizes.flops(), c.scheduler())), limit(threads) {
    for (const Slide& slide : sizes.window) {
      strides.push_back(slide.stride);
      gaps.push_back(slide.dilation - 1);
      before.push_back(slide.before);
      after.push_back(std::max<int64_t>(slide.position(slide.results - 1, slide.kernel - 1) + 1 - slide.image, 0));
    }
  }

  Descriptor imageOf(int64_t channels, int64_t Slide::* extent) const {
    Sizes dims = listOf(sizes.window, extent);
    dims.insert(dims.begin(), {sizes.batch, sizes.groups * channels});
    return {dims, kF32, dims.size() == 3 ? Tag::nwc : dims.size() == 4 ? Tag::nhwc : Tag::ndhwc};
  }
  Descriptor image() const { return imageOf(sizes.channels, &Slide::image); }
  Descriptor results() const { return imageOf(sizes.filters, &Slide::results); }

  Sizes weightSizes() const {
    Sizes dims = listOf(sizes.window, &Slide::kernel);
    dims.insert(dims.begin(), {sizes.filters, sizes.channels});
    if (sizes.groups > 1) dims.insert(dims.begin(), sizes.groups);
    return dims;
  }
  Descriptor plainWeights() const { return describe(Layout::rowMajor(weightSizes())); }
  Descriptor anyWeights() const { return {weightSizes(), kF32, Tag::any}; }

  dnnl::convolution_forward::primitive_desc forward(dnnl::prop_kind kind, const PostOps& post) const {
    const Descriptor bias = post.bias ? Descriptor({sizes.groups * sizes.filters}, kF32, Tag::a) : Descriptor();
    return {engine(), kind, kDirect, image(), anyWeights(),    bias, results(),
            strides,  gaps, before,  after,   post.attributes, true};
  }

  /// Plans either of the two backward primitives.
  template <class Primitive>
  Primitive::primitive_desc backward() const {
    const auto hint = forward(dnnl::prop_kind::forward_training, PostOps({}, 1));
    return {engine(), kDirect, image(), anyWeights(), results(),        strides,
            gaps,     before,  after,   hint,         baseAttributes(), true};
  }

  Convolution sizes;
  int threads;
  ThreadLimit limit;
  Sizes strides;
  Sizes gaps;
  Sizes before;
  Sizes after;
};

/// oneDNN cannot crop, and its backward pass takes time and memory for each position within a stride, even where no tap
/// falls.
bool suits(const Slide& slide) {
  constexpr int64_t kMaxSparseStride = 64;
  return slide.before >= 0 && slide.after > -slide.stride && slide.stride <= std::max(slide.kernel, kMaxSparseStride);
}

/// Calls `lower(problem)`, unless the node does not suit oneDNN.
Arrays withProblem(const LowerContext& c, const std::function<Arrays(const Problem&)>& lower) {
  const Convolution sizes = Convolution::of(c.graph(), c.node());
  if (sizes.window.size() > 3 || sizes.flops() == 0 || !std::ranges::all_of(sizes.window, suits)) return {};
  return unlessRefused([&] { return lower(Problem(c, sizes)); });
}

/// Emits a primitive that turns operand 0 and the weights into an image.
Arrays emitWithWeights(const LowerContext& c, const Problem& problem, const dnnl::primitive_desc_base& descriptor,
                       std::vector<Argument> inputs, int from, int to) {
  if (!isFast(descriptor)) return {};
  Scheduler& scheduler = c.scheduler();
  const Array weights = scheduler.rowMajor(c.operand(1));
  inputs.push_back({from, channelsLast(scheduler, c.operand())});
  inputs.push_back({DNNL_ARG_WEIGHTS, repack(scheduler, weights, problem.plainWeights(), descriptor.weights_desc(0))});
  const Array result = scheduler.allocate(DType::f32, channelsLast(c.resultType().sizes()));
  emit(scheduler, descriptor, problem.threads, problem.sizes.flops(), inputs, {{to, result}});
  return {result};
}

}  // namespace

Arrays lowerConv(const LowerContext& c, const Epilogue& epilogue) {
  return withProblem(c, [&](const Problem& problem) {
    const PostOps post(epilogue, 1);
    if (!post.isUsable) return Arrays{};
    return emitWithWeights(c, problem, problem.forward(dnnl::prop_kind::forward_inference, post), post.arguments,
                           DNNL_ARG_SRC, DNNL_ARG_DST);
  });
}

Arrays lowerDeconv(const LowerContext& c) {
  return withProblem(c, [&](const Problem& problem) {
    return emitWithWeights(c, problem, problem.backward<dnnl::convolution_backward_data>(), {}, DNNL_ARG_DIFF_DST,
                           DNNL_ARG_DIFF_SRC);
  });
}

Arrays lowerConvWeights(const LowerContext& c) {
  return withProblem(c, [&](const Problem& problem) {
    const auto descriptor = problem.backward<dnnl::convolution_backward_weights>();
    if (!isFast(descriptor)) return Arrays{};
    Scheduler& scheduler = c.scheduler();
    const std::vector<Argument> inputs = {{DNNL_ARG_SRC, channelsLast(scheduler, c.operand(0))},
                                          {DNNL_ARG_DIFF_DST, channelsLast(scheduler, c.operand(1))}};
    const Array packed = allocateFor(scheduler, descriptor.diff_weights_desc());
    emit(scheduler, descriptor, problem.threads, problem.sizes.flops(), inputs, {{DNNL_ARG_DIFF_WEIGHTS, packed}});
    const Array plain = repack(scheduler, packed, descriptor.diff_weights_desc(), problem.plainWeights());
    return Arrays{plain.with(Layout::rowMajor(c.resultType().sizes()))};
  });
}

}  // namespace dodiff::onednn
