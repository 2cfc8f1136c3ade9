#include "runtime/onednn/convolution.h"

#include <algorithm>
#include <map>

#include "runtime/kernel_support/images.h"
#include "runtime/onednn/bf16.h"
#include "runtime/onednn/convolution_blocks.h"
#include "runtime/onednn/matmul.h"
#include "runtime/onednn/post_ops.h"
#include "runtime/onednn/reorder.h"

namespace dodiff::onednn {
namespace {

using Tag = dnnl::memory::format_tag;

constexpr auto kF32 = dnnl::memory::data_type::f32;
constexpr auto kDirect = dnnl::algorithm::convolution_direct;

/// A convolution in oneDNN's terms.
struct Problem {
  Problem(const OpDef* op, Convolution convolution, DType precision)
      : op(op), sizes(std::move(convolution)), precision(precision) {
    for (const Slide& slide : sizes.window) {
      strides.push_back(slide.stride);
      dilates.push_back(slide.dilation - 1);
      before.push_back(slide.before);
      after.push_back(std::max<int64_t>(slide.position(slide.results - 1, slide.kernel - 1) + 1 - slide.image, 0));
    }
  }

  /// The type of the array that an op gives. It is an operand of the other two.
  DType typeOfArray(const OpDef& giver) const { return op == &giver ? DType::f32 : precision; }

  Descriptor imageOf(int64_t channels, int64_t Slide::* extent, DType dtype) const {
    Sizes dims = listOf(sizes.window, extent);
    dims.insert(dims.begin(), {sizes.batch, sizes.groups * channels});
    return {dims, typeFor(dtype), dims.size() == 3 ? Tag::nwc : dims.size() == 4 ? Tag::nhwc : Tag::ndhwc};
  }
  Descriptor image() const { return imageOf(sizes.channels, &Slide::image, typeOfArray(kDeconv)); }
  Descriptor results() const { return imageOf(sizes.filters, &Slide::results, typeOfArray(kConv)); }

  Sizes weightSizes() const {
    Sizes dims = listOf(sizes.window, &Slide::kernel);
    dims.insert(dims.begin(), {sizes.filters, sizes.channels});
    if (sizes.groups > 1) dims.insert(dims.begin(), sizes.groups);
    return dims;
  }
  Descriptor plainWeights() const { return describe(Layout::rowMajor(weightSizes()), typeOfArray(kConvWeights)); }
  Descriptor anyWeights() const { return {weightSizes(), typeFor(typeOfArray(kConvWeights)), Tag::any}; }

  dnnl::convolution_forward::primitive_desc forward(dnnl::prop_kind kind, std::span<const PostOp> postOps) const {
    const Descriptor bias =
        startsWithBias(postOps) ? Descriptor({sizes.groups * sizes.filters}, kF32, Tag::a) : Descriptor();
    return {engine(),  kind,    kDirect, image(), anyWeights(), bias,
            results(), strides, dilates, before,  after,        attributesFor(postOps, results()),
            true};
  }

  template <class Primitive>
  Primitive::primitive_desc backward() const {
    const auto hint = Problem(&kConv, sizes, precision).forward(dnnl::prop_kind::forward_training, {});
    return {engine(), kDirect, image(), anyWeights(), results(),        strides,
            dilates,  before,  after,   hint,         baseAttributes(), true};
  }

  /// Null if oneDNN has none.
  dnnl::primitive_desc_base primitiveFor(std::span<const PostOp> postOps) const {
    const OneThread oneThread;
    if (op == &kConv) return forward(dnnl::prop_kind::forward_inference, postOps);
    if (op == &kDeconv) return backward<dnnl::convolution_backward_data>();
    return backward<dnnl::convolution_backward_weights>();
  }

  const OpDef* op;
  Convolution sizes;
  DType precision;
  Sizes strides;
  Sizes dilates;
  Sizes before;
  Sizes after;
};

/// oneDNN cannot crop, and its backward pass takes time and memory for each position within a stride, even where no tap
/// falls.
bool suits(const Slide& slide) {
  constexpr int64_t kMaxSparseStride = 64;
  return slide.before >= 0 && slide.after > -slide.stride && slide.stride <= std::max(slide.kernel, kMaxSparseStride);
}

/// With the channels last, a 1x1 convolution is a GEMM. As such it can also be cut along its filters.
bool isGemm(const Convolution& sizes) {
  return sizes.groups == 1 && std::ranges::all_of(sizes.window, [](const Slide& slide) {
           return slide.kernel == 1 && slide.stride == 1 && slide.before == 0 && slide.results == slide.image;
         });
}

Array imageOperand(const LowerContext& c, size_t input, DType precision) {
  return channelsLast(c.builder(), asOperand(c.builder(), c.operand(input), precision));
}

Array weightOperand(const LowerContext& c, DType precision) {
  return c.builder().rowMajor(asOperand(c.builder(), c.operand(1), precision));
}

Matrices rowMajorMatrix(int64_t rows, int64_t columns) { return {{}, {rows, columns}, {columns, 1}}; }

/// Each of the three ops is a GEMM of two of the matrices image, weights and results.
Arrays lowerAsGemm(const LowerContext& c, const Convolution& sizes, const EpilogueOps& ops, DType precision) {
  FragmentBuilder& builder = c.builder();
  const int64_t pixels = sizes.batch * elementCount(listOf(sizes.window, &Slide::image));
  const Matrices image = rowMajorMatrix(pixels, sizes.channels);
  const Matrices weights = rowMajorMatrix(sizes.filters, sizes.channels);
  const Matrices results = rowMajorMatrix(pixels, sizes.filters);
  const Array first = imageOperand(c, 0, precision);
  if (c.node().is(kConvWeights)) {
    return emitGemm(builder, {results.transposed(), image, weights}, imageOperand(c, 1, precision), first,
                    Layout::rowMajor(c.resultSizes()), ops);
  }
  const GemmProblem problem =
      c.node().is(kConv) ? GemmProblem{image, weights.transposed(), results} : GemmProblem{results, weights, image};
  return emitGemm(builder, problem, first, weightOperand(c, precision), channelsLast(c.resultSizes()), ops);
}

/// A convolution that is cut into blocks, with a primitive for each shape of block.
struct SplitConvolution {
  SplitConvolution(const Problem& whole, int64_t count, std::span<const PostOp> postOps)
      : blocks(cutConvolution(whole.sizes, count, whole.op == &kDeconv ? Overlap::results : Overlap::image)),
        postOps(postOps) {
    std::map<Sizes, size_t> known;
    for (const ConvolutionBlock& block : blocks) {
      const Slide& slide = block.sizes.window[0];
      const Sizes shape = {block.sizes.batch, slide.image, slide.results, slide.before};
      const auto [entry, isNew] = known.try_emplace(shape, known.size());
      if (isNew) primitives.push_back(Problem(whole.op, block.sizes, whole.precision).primitiveFor(postOps));
      primitiveOfBlock.push_back(entry->second);
    }
  }

  std::vector<ConvolutionBlock> blocks;
  std::span<const PostOp> postOps;
  std::vector<dnnl::primitive_desc_base> primitives;
  std::vector<size_t> primitiveOfBlock;
};

/// One block for each thread, or smaller ones if the epilogue's loop is to find them in the cache.
int64_t blockCount(const LowerContext& c, int threads, bool hasLoop) {
  // Each block reads all the weights, which pays only for this many pixels.
  constexpr int64_t kLeastPixels = 96;
  const Sizes& sizes = c.resultSizes();
  const int64_t floatsEach = std::max(floatsInBlock(), kLeastPixels * sizes[1]);
  return hasLoop ? roundUp(divideUp(elementCount(sizes), floatsEach), threads) : threads;
}

/// Tries in turn: blocks with post-ops, blocks without, and one block without, which `hasFastConvolution` has checked.
SplitConvolution bestSplit(const LowerContext& c, const Problem& whole, const EpilogueOps& ops, int threads) {
  std::span<const PostOp> postOps;
  if (c.node().is(kConv)) postOps = allowedPostOps(ops, c.builder().options());
  for (const size_t count : {postOps.size(), size_t{0}}) {
    SplitConvolution split(whole, blockCount(c, threads, ops.needsLoop(count)), postOps.first(count));
    if (std::ranges::all_of(split.primitives, isFast)) return split;
  }
  return {whole, 1, {}};
}

/// Adds up the rows of a matrix, in their order.
Array sumOfRows(FragmentBuilder& builder, const Array& rows) {
  const int64_t count = rows.sizes()[0];
  const int64_t length = rows.sizes()[1];
  if (count == 1) return rows;
  const auto launch = [=](std::span<std::byte* const> operands, std::byte*) {
    const auto* terms = floats(operands[0]);
    auto* sums = floats(operands[1]);
    parallelForRanges(length, count * length, [&](int64_t begin, int64_t end) {
      std::copy(terms + begin, terms + end, sums + begin);
      for (int64_t row = 1; row < count; ++row) {
#pragma omp simd
        for (int64_t i = begin; i < end; ++i) sums[i] += terms[(row * length) + i];
      }
    });
  };
  Array sum = builder.allocate(DType::f32, Layout::rowMajor({length}));
  builder.emit({.implementation = "sum of partial results", .launch = launch}, {rows}, {sum});
  return sum;
}

Arrays emitImage(const LowerContext& c, const EpilogueOps& ops, DType precision) {
  FragmentBuilder& builder = c.builder();
  const Convolution sizes = Convolution::of(c);
  if (isGemm(sizes)) return lowerAsGemm(c, sizes, ops, precision);
  const Problem whole(c.node().op, sizes, precision);
  const bool isForward = c.node().is(kConv);
  const int threads = threadsForFlops(sizes.flops(), builder.threads());
  const SplitConvolution split = bestSplit(c, whole, ops, threads);

  // The primitives may differ in the layout that they want for the weights.
  Arrays inputs = {imageOperand(c, 0, precision)};
  std::vector<Descriptor> layouts;
  const auto inputFor = [&](const Descriptor& layout) -> size_t {
    const auto index = std::ranges::find(layouts, layout) - layouts.begin();
    if (index == std::ssize(layouts)) {
      layouts.push_back(layout);
      inputs.push_back(reordered(builder, weightOperand(c, precision), whole.plainWeights(), layout));
    }
    return 1 + index;
  };

  Work work{.inputArgs = {isForward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS},
            .resultArg = isForward ? DNNL_ARG_DST : DNNL_ARG_DIFF_SRC,
            .postOpArgs = argsOf(split.postOps),
            .primitives = split.primitives};
  work.chunks.resize(std::min<size_t>(threads, split.blocks.size()));
  const int64_t inputChannels = c.operand(0).sizes()[1];
  const int64_t resultChannels = c.resultSizes()[1];
  for (size_t i = 0; const ConvolutionBlock& block : split.blocks) {
    const size_t primitive = split.primitiveOfBlock[i];
    const Interval read = isForward ? block.imagePixels : block.resultPixels;
    const Interval written = isForward ? block.resultPixels : block.imagePixels;
    work.chunks[i++ * work.chunks.size() / split.blocks.size()].push_back(
        {.primitive = primitive,
         .inputs = {{{0, read.begin * inputChannels}, {inputFor(split.primitives[primitive].weights_desc(0)), 0}}},
         .resultOffset = written.begin * resultChannels,
         .rows = written,
         .columns = {0, resultChannels}});
  }
  work.flops = sizes.flops();
  return emit(builder, std::move(work), inputs,
              Epilogue(builder, ops, split.postOps.size(), channelsLast(c.resultSizes())));
}

/// Each thread computes a partial gradient from its share of the pixels, in oneDNN's layout for weights. These are
/// reordered to row-major, and summed.
Arrays emitWeights(const LowerContext& c, DType precision) {
  FragmentBuilder& builder = c.builder();
  const Convolution sizes = Convolution::of(c);
  if (isGemm(sizes)) return lowerAsGemm(c, sizes, {}, precision);
  const Problem whole(c.node().op, sizes, precision);
  const SplitConvolution split = bestSplit(c, whole, {}, threadsForFlops(sizes.flops(), builder.threads()));
  const Descriptor plain = whole.plainWeights();

  Work sums{.inputArgs = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST},
            .resultArg = DNNL_ARG_DIFF_WEIGHTS,
            .primitives = split.primitives};
  Work reorders{.inputArgs = {DNNL_ARG_FROM}, .resultArg = DNNL_ARG_TO};
  int64_t blockedFloats = 0;
  for (const dnnl::primitive_desc_base& primitive : split.primitives) {
    reorders.primitives.push_back(reorderOf(primitive.diff_weights_desc(0), plain));
    blockedFloats = std::max(blockedFloats, floatsOf(primitive.diff_weights_desc(0)));
  }
  for (int64_t i = 0; const ConvolutionBlock& block : split.blocks) {
    const size_t primitive = split.primitiveOfBlock[i];
    const Block::Input image{0, block.imagePixels.begin * sizes.groups * sizes.channels};
    const Block::Input results{1, block.resultPixels.begin * sizes.groups * sizes.filters};
    sums.chunks.push_back({Block{primitive, {image, results}, i * blockedFloats}});
    reorders.chunks.push_back({Block{primitive, {{{0, i * blockedFloats}}}, i * floatsOf(plain)}});
    ++i;
  }
  const Arrays inputs = {imageOperand(c, 0, precision), imageOperand(c, 1, precision)};
  const int64_t count = std::ssize(split.blocks);
  sums.flops = sizes.flops();
  const Array blocked = emit(builder, std::move(sums), inputs, Layout::rowMajor({count, blockedFloats}));
  const Array partials = emit(builder, std::move(reorders), {blocked}, Layout::rowMajor({count, floatsOf(plain)}));
  return {sumOfRows(builder, partials).with(Layout::rowMajor(c.resultSizes()))};
}

}  // namespace

bool hasFastConvolution(const BoundNode& node, DType precision) {
  const Convolution sizes = Convolution::of(node);
  if (isGemm(sizes)) return true;
  if (sizes.window.size() > 3 || !std::ranges::all_of(sizes.window, suits)) return false;
  try {
    return isFast(Problem(node.node().op, sizes, precision).primitiveFor({}));
  } catch (const dnnl::error&) {
    return false;
  }
}

bool hasDepthwiseKernel(const BoundNode& node) {
  if (!hasFastConvolution(node, DType::f32)) return false;
  const Problem problem(node.node().op, Convolution::of(node), DType::f32);
  return std::string_view(problem.primitiveFor({}).impl_info_str()).find("dw") != std::string_view::npos;
}

template <DType precision>
Arrays lowerConvolution(const LowerContext& c, const EpilogueOps& ops) {
  return translatingErrors([&] { return emitImage(c, ops, precision); });
}

template <DType precision>
Arrays lowerConvWeights(const LowerContext& c) {
  return translatingErrors([&] { return emitWeights(c, precision); });
}

template Arrays lowerConvolution<DType::f32>(const LowerContext&, const EpilogueOps&);
template Arrays lowerConvolution<DType::bf16>(const LowerContext&, const EpilogueOps&);
template Arrays lowerConvWeights<DType::f32>(const LowerContext&);
template Arrays lowerConvWeights<DType::bf16>(const LowerContext&);

}  // namespace dodiff::onednn
