#include "runtime/cpu/conv/convolution.h"

#include "graph/support/lists.h"
#include "runtime/cpu/conv/implicit_gemm.h"
#include "runtime/cpu/conv/winograd.h"
#include "runtime/cpu/window/window_walk.h"
#include "runtime/kernel_support/images.h"

namespace dodiff::cpu {
namespace {

using Operands = std::span<std::byte* const>;

constexpr std::string_view kImplicitGemm = "implicit GEMM";

std::string_view nameOf(Winograd method) { return method == Winograd::f2x2 ? "Winograd 2x2" : "Winograd 4x4"; }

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

Array mirrored(Array weights) {
  Layout& layout = weights.layout;
  for (size_t axis = 2; axis < layout.rank(); ++axis) {
    layout.offset += (layout.sizes[axis] - 1) * layout.strides[axis];
    layout.strides[axis] *= -1;
  }
  return weights;
}

/// A `conv` or `deconv` node as a forward convolution.
struct Forward {
  Forward(const LowerContext& c, const EpilogueOps& ops, std::string_view name)
      : name(name),
        sizes(Convolution::of(c)),
        weights(c.operand(1)),
        isTransposed(c.node().is(kDeconv)),
        epilogue(c.builder(), ops, channelsLast(c.resultSizes()), c.dtype()) {
    if (!isTransposed) return;
    sizes = transposed(sizes);
    weights = mirrored(weights);
  }

  /// The weights of each group, as [filters, channels, taps...].
  Arrays groups() const {
    Arrays parts = weightsOfGroups(weights, sizes.groups);
    if (!isTransposed) return parts;
    for (Array& part : parts) {
      std::swap(part.layout.sizes[0], part.layout.sizes[1]);
      std::swap(part.layout.strides[0], part.layout.strides[1]);
    }
    return parts;
  }

  /// `run` is as `Epilogue::launchOf` takes it.
  Arrays emit(const Arrays& inputs, int threads, size_t scratchBytes, auto run) const {
    return epilogue.emit({.implementation = implementationName(name, threads),
                          .launch = epilogue.launchOf(std::move(run)),
                          .scratchBytes = scratchBytes,
                          .flops = sizes.flops()},
                         inputs);
  }

  std::string_view name;
  Convolution sizes;
  Array weights;
  bool isTransposed;
  Epilogue epilogue;
};

Arrays lowerWinograd(const LowerContext& c, const EpilogueOps& ops, Winograd method) {
  const Forward forward(c, ops, nameOf(method));
  const int threads = c.builder().threads();
  const Array image = channelsLast(c.builder(), c.operand());
  const Array weights = forward.groups()[0];
  WinogradForward winograd(method, forward.sizes, weights.layout, threads);
  const ConvForward<float> exact(forward.sizes, image.layout, weights.layout, threads, ops.cost());
  const Array filters = winograd.prepack(c.builder(), weights);
  const auto run = [winograd, exact](Operands at, const Destination& result, std::byte* scratch) {
    if (!winograd.run(floats(at[0]), floats(at[2]), result, scratch))
      exact.run(floats(at[0]), at.subspan(1), result, scratch);
  };
  return forward.emit({image, weights, filters}, winograd.threads(),
                      std::max(winograd.scratchBytes(), exact.scratchBytes()), run);
}

/// A copy with the channels last, in which each channel comes `times` times in a row.
Array withRepeatedChannels(FragmentBuilder& builder, const Array& image, int64_t times) {
  if (times == 1) return channelsLast(builder, image);
  Layout repeated = image.layout.permuted(channelsLastOrder(image.layout.rank()));
  repeated.sizes.push_back(times);
  repeated.strides.push_back(0);
  Sizes sizes = image.sizes();
  sizes[1] *= times;
  return builder.copy(image.with(repeated), Layout::rowMajor(repeated.sizes)).with(channelsLast(sizes));
}

Arrays emitWeights(const LowerContext& c, const Arrays& inputs, std::string_view name, int threads, size_t scratchBytes,
                   Launch launch) {
  const Array weights = c.allocateResult();
  c.builder().emit({.implementation = implementationName(name, threads),
                    .launch = std::move(launch),
                    .scratchBytes = scratchBytes,
                    .flops = Convolution::of(c).flops()},
                   inputs, {weights});
  return {weights};
}

}  // namespace

Arrays lowerImplicitGemm(const LowerContext& c, const EpilogueOps& ops) {
  const Forward forward(c, ops, kImplicitGemm);
  return withReal(c.dtype(), [&]<class Real> {
    const Arrays groups = forward.groups();
    ConvForward<Real> kernel(forward.sizes, c.operand().layout, groups[0].layout, c.builder().threads(), ops.cost());
    const Arrays weights = kernel.prepack(c.builder(), groups);
    const auto run = [kernel](Operands at, const Destination& result, std::byte* scratch) {
      kernel.run(reals<Real>(at[0]), at.subspan(1), result, scratch);
    };
    return forward.emit(joined(Arrays{c.operand()}, weights), kernel.threads(), kernel.scratchBytes(), run);
  });
}

Arrays lowerWinograd2x2(const LowerContext& c, const EpilogueOps& ops) { return lowerWinograd(c, ops, Winograd::f2x2); }

Arrays lowerWinograd4x4(const LowerContext& c, const EpilogueOps& ops) { return lowerWinograd(c, ops, Winograd::f4x4); }

bool isStencil(const Convolution& sizes) {
  // Each result at the border lists its own taps.
  constexpr int64_t kMostTaps = 512;
  return sizes.groups == 1 && sizes.channels == 1 && sizes.filters == 1 && sizes.window.back().stride == 1 &&
         elementCount(listOf(sizes.window, &Slide::kernel)) <= kMostTaps;
}

Arrays lowerDepthwise(const LowerContext& c, const EpilogueOps& ops) {
  const Forward forward(c, ops, "depthwise");
  const Array image = withRepeatedChannels(c.builder(), c.operand(), forward.sizes.filters);
  const Array weights = c.builder().inLayout(forward.weights, filtersLast(forward.weights.sizes()));
  return withReal(c.dtype(), [&]<class Real> {
    const WindowWalk<Real> walk(forward.sizes.batch, image.sizes()[1], forward.sizes.window, c.builder().threads());
    const auto convolve =
        isStencil(forward.sizes) && !ops.hasOperandPerColumn() ? convolveStencil<Real> : convolveDepthwise<Real>;
    const auto launch = [walk, convolve](Operands at, const Destination& result, std::byte*) {
      walk.fill(result, [&](const WindowRun& run, Real* results) {
        convolve(run, reals<Real>(at[0]), reals<Real>(at[1]), result.postOps, results);
      });
    };
    return forward.emit({image, weights}, walk.threads(), 0, launch);
  });
}

Arrays lowerImplicitGemmWeights(const LowerContext& c) {
  const Array results = channelsLast(c.builder(), c.operand(1));
  return withReal(c.dtype(), [&]<class Real> {
    const ConvBackwardWeights<Real> kernel(Convolution::of(c), c.operand().layout, results.layout,
                                           c.builder().threads());
    const auto launch = [kernel](Operands at, std::byte* scratch) {
      kernel.run(reals<Real>(at[0]), reals<Real>(at[1]), reals<Real>(at[2]), scratch);
    };
    return emitWeights(c, {c.operand(), results}, kImplicitGemm, kernel.threads(), kernel.scratchBytes(), launch);
  });
}

/// The implicit GEMM runs only if Winograd's method meets a value that is not finite.
Arrays lowerWinograd4x4Weights(const LowerContext& c) {
  const Convolution sizes = Convolution::of(c);
  const Array image = channelsLast(c.builder(), c.operand());
  const Array results = channelsLast(c.builder(), c.operand(1));
  const WinogradBackwardWeights winograd(sizes, c.builder().threads());
  const ConvBackwardWeights<float> exact(sizes, image.layout, results.layout, c.builder().threads());
  const auto launch = [winograd, exact](Operands at, std::byte* scratch) {
    if (winograd.run(floats(at[0]), floats(at[1]), floats(at[2]), scratch)) return;
    exact.run(floats(at[0]), floats(at[1]), floats(at[2]), scratch);
  };
  return emitWeights(c, {image, results}, nameOf(Winograd::f4x4), winograd.threads(),
                     std::max(winograd.scratchBytes(), exact.scratchBytes()), launch);
}

}  // namespace dodiff::cpu
