#include "runtime/cpu/conv/depthwise.h"

#include "runtime/cpu/conv/implicit_gemm.h"
#include "runtime/cpu/window/window_walk.h"
#include "runtime/kernel_support/images.h"

namespace dodiff::cpu {

Arrays lowerDepthwiseBackwardData(const LowerContext& c, const EpilogueOps& ops) {
  FragmentBuilder& builder = c.builder();
  const Convolution sizes = Convolution::of(c);
  const Array results = channelsLast(builder, c.operand());
  const Array weights = builder.inLayout(c.operand(1), filtersLast(c.operand(1).sizes()));
  // A pixel is complete only after the last window that covers it, so all ops are left to the epilogue's loop.
  const Epilogue epilogue(builder, ops, 0, channelsLast(c.resultSizes()), c.dtype());
  const int64_t pixels = elementCount(c.resultSizes()) / sizes.groups;
  return withReal(c.dtype(), [&]<class Real> {
    const WindowWalk<Real> walk(sizes.batch, sizes.groups, sizes.window, builder.threads());
    const auto run = [walk, pixels, channels = sizes.groups](std::span<std::byte* const> at, const Destination& image,
                                                             std::byte*) {
      const DenormalMode<Real> denormals;
      walk.accumulate(image.resultAs<Real>(), [&](const WindowRun& some) {
        depthwiseBackwardData(some, reals<Real>(at[0]), reals<Real>(at[1]), image.resultAs<Real>());
      });
      image.finishAll(pixels, channels, walk.threads());
    };
    return epilogue.emit({.implementation = implementationName("depthwise", walk.threads()),
                          .launch = epilogue.launchOf(run),
                          .flops = sizes.flops()},
                         {results, weights});
  });
}

Arrays lowerDepthwiseBackwardWeights(const LowerContext& c) {
  FragmentBuilder& builder = c.builder();
  const Convolution sizes = Convolution::of(c);
  const Arrays inputs = {channelsLast(builder, c.operand()), channelsLast(builder, c.operand(1))};
  const Array weights = builder.allocate(c.dtype(), filtersLast(c.resultSizes()));
  const int64_t count = elementCount(c.resultSizes());
  withReal(c.dtype(), [&]<class Real> {
    const WindowWalk<Real> walk(sizes.batch, sizes.groups, sizes.window, builder.threads());
    // Each chunk has partial sums of its own.
    const int64_t stride = roundUp(count, kPerLine<Real>);
    Sizes starts(walk.threads());
    Offsets(walk.threads(), stride).list(0, walk.threads(), 0, starts.data());
    const auto launch = [=](std::span<std::byte* const> at, std::byte* scratch) {
      const DenormalMode<Real> denormals;
      parallelFor(walk.threads(), [&](int chunk) {
        Real* sums = reals<Real>(scratch) + starts[chunk];
        std::fill_n(sums, count, Real{0});
        walk.forEachRunOf(chunk, [&](const WindowRun& run) {
          depthwiseBackwardWeights(run, reals<Real>(at[0]), reals<Real>(at[1]), sums);
        });
      });
      sumRows(reals<Real>(scratch), starts, {0, count}, {}, reals<Real>(at[2]), 0);
    };
    builder.emit({.implementation = implementationName("depthwise", walk.threads()),
                  .launch = launch,
                  .scratchBytes = bytesOf(c.dtype(), {walk.threads(), stride}),
                  .flops = sizes.flops()},
                 inputs, {weights});
  });
  return {weights};
}

}  // namespace dodiff::cpu
