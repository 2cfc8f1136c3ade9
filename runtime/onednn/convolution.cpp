#include "runtime/onednn/convolution.h"

#include <algorithm>

#include "graph/support/lists.h"
#include "ops/nn/convolution.h"
#include "runtime/onednn/convolution_parts.h"
#include "runtime/onednn/post_ops.h"
#include "runtime/schedule/images.h"

namespace dodiff::onednn {
namespace {

using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

constexpr auto kF32 = dnnl::memory::data_type::f32;
constexpr auto kDirect = dnnl::algorithm::convolution_direct;

/// A convolution in oneDNN's terms.
struct Problem {
  explicit Problem(Convolution convolution) : sizes(std::move(convolution)) {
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

/// Calls `lower(parts)` with the convolution cut for the threads, and then whole if that is declined.
Arrays withParts(const LowerContext& c, const Epilogue& epilogue,
                 const std::function<Arrays(const std::vector<ConvolutionPart>&)>& lower) {
  const Convolution sizes = Convolution::of(c.graph(), c.node());
  if (sizes.window.size() > 3 || sizes.flops() == 0 || !std::ranges::all_of(sizes.window, suits)) return {};
  const int threads = threadsForFlops(sizes.flops(), c.builder().threads());
  const Overlap overlap = c.node().is(kDeconv) ? Overlap::results : Overlap::image;
  return planPrimitives([&] {
    const Arrays results = lower(cutConvolution(sizes, threads, overlap));
    // An epilogue that runs apart costs less than the loss of threads.
    return results.empty() && epilogue.empty() ? lower(cutConvolution(sizes, 1, overlap)) : results;
  });
}

Array imageOf(const ConvolutionPart& part, const Array& whole) {
  return sliced(sliced(whole, 0, part.batch), 2, part.imageRows);
}

/// For an array or an epilogue.
auto resultsOf(const ConvolutionPart& part, const auto& whole) {
  return sliced(sliced(whole, 0, part.batch), 2, part.resultRows);
}

template <class Primitive>
Chunk backwardChunk(const ConvolutionPart& part) {
  return {Problem(part.sizes).backward<Primitive>()};
}

bool areFast(const std::vector<Chunk>& chunks) { return std::ranges::all_of(chunks, isFast, &Chunk::descriptor); }

Kernel withFlops(const LowerContext& c) { return {.flops = Convolution::of(c.graph(), c.node()).flops()}; }

PackedCopies weightsOf(const LowerContext& c) {
  return {c.builder(), c.builder().rowMajor(c.operand(1)),
          Problem(Convolution::of(c.graph(), c.node())).plainWeights()};
}

/// Adds up the rows of a matrix, in their order.
Array sumOfRows(ScheduleBuilder& builder, const Array& rows) {
  const int64_t count = rows.sizes()[0];
  const int64_t length = rows.sizes()[1];
  if (count == 1) return rows;
  const auto launch = [=](std::span<std::byte* const> operands, std::byte*) {
    const auto* terms = reinterpret_cast<const float*>(operands[0]);
    auto* sums = reinterpret_cast<float*>(operands[1]);
    parallelForRanges(length, count * length, [&](int64_t begin, int64_t end) {
      std::copy(terms + begin, terms + end, sums + begin);
      for (int64_t row = 1; row < count; ++row) {
#pragma omp simd
        for (int64_t i = begin; i < end; ++i) sums[i] += terms[(row * length) + i];
      }
    });
  };
  Array sum = builder.allocate(DType::f32, Layout::rowMajor({length}));
  builder.emit({.implementation = "sum of chunks", .instantiate = stateless(launch)}, {rows}, {sum});
  return sum;
}

}  // namespace

Arrays lowerConv(const LowerContext& c, const Epilogue& epilogue) {
  return withParts(c, epilogue, [&](const std::vector<ConvolutionPart>& parts) {
    std::vector<Chunk> chunks;
    for (const ConvolutionPart& part : parts) {
      const PostOps post(resultsOf(part, epilogue), 1);
      if (!post.isUsable) return Arrays{};
      chunks.push_back({Problem(part.sizes).forward(dnnl::prop_kind::forward_inference, post), post.arguments});
    }
    if (!areFast(chunks)) return Arrays{};

    PackedCopies weights = weightsOf(c);
    const Array image = channelsLast(c.builder(), c.operand());
    const Array results = c.builder().allocate(DType::f32, channelsLast(c.resultType().sizes()));
    for (size_t i = 0; i < parts.size(); ++i) {
      chunks[i].inputs.push_back({DNNL_ARG_SRC, imageOf(parts[i], image)});
      chunks[i].inputs.push_back({DNNL_ARG_WEIGHTS, weights.in(chunks[i].descriptor.weights_desc(0))});
      chunks[i].output = {DNNL_ARG_DST, resultsOf(parts[i], results)};
    }
    emit(c.builder(), chunks, results, withFlops(c));
    return Arrays{results};
  });
}

Arrays lowerDeconv(const LowerContext& c) {
  return withParts(c, {}, [&](const std::vector<ConvolutionPart>& parts) {
    std::vector<Chunk> chunks = mapped(parts, backwardChunk<dnnl::convolution_backward_data>);
    if (!areFast(chunks)) return Arrays{};

    PackedCopies weights = weightsOf(c);
    const Array results = channelsLast(c.builder(), c.operand());
    const Array image = c.builder().allocate(DType::f32, channelsLast(c.resultType().sizes()));
    for (size_t i = 0; i < parts.size(); ++i) {
      chunks[i].inputs = {{DNNL_ARG_DIFF_DST, resultsOf(parts[i], results)},
                          {DNNL_ARG_WEIGHTS, weights.in(chunks[i].descriptor.weights_desc(0))}};
      chunks[i].output = {DNNL_ARG_DIFF_SRC, imageOf(parts[i], image)};
    }
    emit(c.builder(), chunks, image, withFlops(c));
    return Arrays{image};
  });
}

// Each chunk sums over its own part of the batch, in a packed form. These sums are unpacked and then added.
Arrays lowerConvWeights(const LowerContext& c) {
  return withParts(c, {}, [&](const std::vector<ConvolutionPart>& parts) {
    std::vector<Chunk> chunks = mapped(parts, backwardChunk<dnnl::convolution_backward_weights>);
    if (!areFast(chunks)) return Arrays{};

    ScheduleBuilder& builder = c.builder();
    const Array image = channelsLast(builder, c.operand(0));
    const Array results = channelsLast(builder, c.operand(1));
    const Descriptor plainForm = Problem(parts[0].sizes).plainWeights();
    const auto forms = mapped(chunks, [](const Chunk& chunk) { return chunk.descriptor.diff_weights_desc(0); });
    const int64_t count = std::ssize(parts);
    const Array packed =
        builder.allocate(DType::f32, Layout::rowMajor({count, std::ranges::max(mapped(forms, floatsOf))}));
    const Array plain = builder.allocate(DType::f32, Layout::rowMajor({count, floatsOf(plainForm)}));
    std::vector<Chunk> unpacking;
    for (int64_t i = 0; i < count; ++i) {
      chunks[i].inputs = {{DNNL_ARG_SRC, imageOf(parts[i], image)}, {DNNL_ARG_DIFF_DST, resultsOf(parts[i], results)}};
      chunks[i].output = {DNNL_ARG_DIFF_WEIGHTS, sliced(packed, 0, {i, i + 1})};
      unpacking.push_back(reorder(chunks[i].output.array, forms[i], sliced(plain, 0, {i, i + 1}), plainForm));
    }
    emit(builder, chunks, packed, withFlops(c));
    emit(builder, unpacking, plain);
    return Arrays{sumOfRows(builder, plain).with(Layout::rowMajor(c.resultType().sizes()))};
  });
}

}  // namespace dodiff::onednn
