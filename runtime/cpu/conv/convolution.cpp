#include "runtime/cpu/conv/convolution.h"

#include "graph/threads/denormals.h"
#include "runtime/cpu/conv/implicit_gemm.h"
#include "runtime/cpu/conv/winograd.h"
#include "runtime/cpu/pool/window_walk.h"
#include "runtime/schedule/images.h"

namespace dodiff::cpu {
namespace {

using Operands = std::span<std::byte* const>;

bool isDepthwise(const Convolution& sizes) { return sizes.groups > 1 && sizes.channels == 1 && sizes.filters == 1; }

/// Without strides, the transpose of a convolution is another, by the mirrored weights.
Convolution transposed(Convolution sizes) {
  std::swap(sizes.channels, sizes.filters);
  for (Slide& slide : sizes.window) {
    std::swap(slide.image, slide.results);
    slide.before = ((slide.kernel - 1) * slide.dilation) - slide.before;
    slide.after = ((slide.kernel - 1) * slide.dilation) - slide.after;
  }
  return sizes;
}

Array mirrored(Array weights, int64_t groups) {
  Layout& layout = weights.layout;
  for (size_t axis = 2; axis < layout.rank(); ++axis) {
    layout.offset += (layout.sizes[axis] - 1) * layout.strides[axis];
    layout.strides[axis] *= -1;
  }
  if (groups == 1) {
    std::swap(layout.sizes[0], layout.sizes[1]);
    std::swap(layout.strides[0], layout.strides[1]);
  }
  return weights;
}

std::string_view nameOf(Winograd method) { return method == Winograd::smallTiles ? "winograd 2x2" : "winograd 4x4"; }

/// A convolution whose results are wanted.
struct Job {
  Kernel direct(Arrays& inputs) const;
  Kernel winograd(Winograd method, Arrays& inputs) const;
  Kernel depthwise(Arrays& inputs) const;

  ScheduleBuilder* builder;
  Convolution sizes;
  Finish finish;
};

// These take the image and the weights as `inputs`, and change them into what their kernel reads.

Kernel Job::direct(Arrays& inputs) const {
  ConvForward convolution(sizes, inputs[0].layout, inputs[1].layout, builder->threads());
  inputs[1] = convolution.prepare(*builder, inputs[1]);
  const auto launch = [convolution, finish = finish](Operands at, std::byte* scratch) {
    convolution.run(floats(at[0]), floats(at[1]), floats(at.back()), finish.bind(at).list(), scratch);
  };
  return {.implementation = implementationName("tiles", convolution.threads()),
          .instantiate = stateless(launch),
          .scratchBytes = convolution.scratchBytes()};
}

Kernel Job::winograd(Winograd method, Arrays& inputs) const {
  inputs[0] = channelsLast(*builder, inputs[0]);
  WinogradForward fast(method, sizes, inputs[1].layout, builder->threads());
  const ConvForward safe(sizes, inputs[0].layout, inputs[1].layout, builder->threads());
  inputs.push_back(fast.prepare(*builder, inputs[1]));
  const auto launch = [fast, safe, finish = finish](Operands at, std::byte* scratch) {
    const Posts posts = finish.bind(at);
    if (fast.run(floats(at[0]), floats(at[2]), floats(at.back()), posts.list(), scratch)) return;
    safe.run(floats(at[0]), floats(at[1]), floats(at.back()), posts.list(), scratch);
  };
  return {.implementation = implementationName(nameOf(method), fast.threads()),
          .instantiate = stateless(launch),
          .scratchBytes = std::max(fast.scratchBytes(), safe.scratchBytes())};
}

Kernel Job::depthwise(Arrays& inputs) const {
  inputs = {channelsLast(*builder, inputs[0]), builder->inLayout(inputs[1], filtersLast(inputs[1].sizes()))};
  const WindowWalk walk(sizes.batch, sizes.groups, sizes.window, builder->threads());
  const auto launch = [walk, finish = finish](Operands at, std::byte*) {
    const Posts posts = finish.bind(at);
    const FlushDenormals flush;
    walk.forEachRun([&](const WindowRun& run) {
      convolveChannels(run, floats(at[0]), floats(at[1]), posts.list(), floats(at.back()));
    });
  };
  return {.implementation = implementationName("depthwise", walk.threads()), .instantiate = stateless(launch)};
}

std::optional<Winograd> winogradFor(const LowerContext& c, const Convolution& sizes) {
  if (c.attr<bool>("exact")) return std::nullopt;
  if (c.builder().options().largeWinogradTiles && suitsWinograd(Winograd::largeTiles, sizes))
    return Winograd::largeTiles;
  return suitsWinograd(Winograd::smallTiles, sizes) ? std::optional(Winograd::smallTiles) : std::nullopt;
}

}  // namespace

bool suitsConvolution(const Graph& graph, const Node& node) {
  if (graph.type(node.inputs[0]).dtype != DType::f32) return false;
  const Convolution sizes = Convolution::of(graph, node);
  const bool isStrided = std::ranges::any_of(sizes.window, [](const Slide& slide) { return slide.stride > 1; });
  if (sizes.flops() == 0 || (node.is(kDeconv) && isStrided)) return false;
  if (isDepthwise(sizes)) return !node.is(kConvWeights);
  return sizes.groups == 1 && suitsTiles(node.is(kDeconv) ? sizes.channels : sizes.filters, sizes.flops());
}

Arrays lowerConvolution(const LowerContext& c, const Epilogue& epilogue) {
  Convolution sizes = Convolution::of(c.graph(), c.node());
  Arrays inputs = {c.operand(0), c.operand(1)};
  if (c.node().is(kDeconv)) {
    sizes = transposed(sizes);
    inputs[1] = mirrored(inputs[1], sizes.groups);
  }
  const Layout layout = channelsLast(c.resultType().sizes());
  const Job job{&c.builder(), sizes, Finish(c.builder(), epilogue, layout, 1)};
  const std::optional<Winograd> method = winogradFor(c, sizes);
  Kernel kernel = isDepthwise(sizes) ? job.depthwise(inputs)
                  : method           ? job.winograd(*method, inputs)
                                     : job.direct(inputs);
  kernel.flops = sizes.flops();
  const Array result = c.builder().allocate(DType::f32, layout);
  c.builder().emit(std::move(kernel), job.finish.after(inputs), {result});
  return {result};
}

Arrays lowerConvWeights(const LowerContext& c) {
  ScheduleBuilder& builder = c.builder();
  const Convolution sizes = Convolution::of(c.graph(), c.node());
  std::optional<WinogradBackwardWeights> fast;
  if (winogradFor(c, sizes) == Winograd::largeTiles) fast.emplace(sizes, builder.threads());
  const Array image = fast ? channelsLast(builder, c.operand(0)) : c.operand(0);
  const Array results = channelsLast(builder, c.operand(1));
  const ConvBackwardWeights direct(sizes, image.layout, results.layout, builder.threads());
  const auto launch = [fast, direct](Operands at, std::byte* scratch) {
    if (fast && fast->run(floats(at[0]), floats(at[1]), floats(at[2]), scratch)) return;
    direct.run(floats(at[0]), floats(at[1]), floats(at[2]), scratch);
  };
  const Array weights = builder.allocate(c.resultType());
  builder.emit({.implementation = fast ? implementationName(nameOf(Winograd::largeTiles), fast->threads())
                                       : implementationName("tiles", direct.threads()),
                .instantiate = stateless(launch),
                .scratchBytes = std::max(fast ? fast->scratchBytes() : 0, direct.scratchBytes()),
                .flops = sizes.flops()},
               {image, results}, {weights});
  return {weights};
}

}  // namespace dodiff::cpu
