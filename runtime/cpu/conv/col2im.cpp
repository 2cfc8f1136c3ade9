#include "runtime/cpu/conv/col2im.h"

#include <algorithm>

#include "graph/threads/parallel.h"
#include "ops/nn/convolution.h"
#include "runtime/cpu/gemm/gemm.h"
#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/kernel_support/images.h"

namespace dodiff::cpu {
namespace {

/// The epilogue's loop gets about this many elements at a time.
constexpr int64_t kElementsInBlock = 1 << 13;

/// Sums terms that lie in the order batch, windows, groups, taps, channels.
template <class Real>
class Col2im {
 public:
  Col2im(Convolution sizes, int maxThreads)
      : sizes_(std::move(sizes)),
        taps_(elementCount(listOf(sizes_.window, &Slide::kernel))),
        pixelsInImage_(elementCount(listOf(sizes_.window, &Slide::image))),
        threads_(threadsForInstructions(static_cast<double>(pixels() * (channels() + kCostOfPixel)), maxThreads)) {}

  int64_t taps() const { return taps_; }
  size_t scratchBytes() const { return threads_ * bytesPerThread(); }

  void run(const Real* terms, const Destination& image, std::byte* scratch) const {
    const DenormalMode<Real> denormals;
    parallelFor(threads_, threads_, [&](int64_t chunk, int thread) {
      auto* starts = reinterpret_cast<int64_t*>(scratch + (thread * bytesPerThread()));
      forEachBlock(share(pixels(), chunk, threads_), kElementsInBlock / channels(), 1, [&](Interval block) {
        for (int64_t pixel = block.begin; pixel < block.end; ++pixel) {
          const int64_t* end = listTerms(0, pixel % pixelsInImage_, pixelsInImage_, pixel / pixelsInImage_, 0, starts);
          for (int64_t first = 0; first < channels(); first += sizes_.channels) {
            sumRows(terms + (first * taps_), {starts, end}, {first, first + sizes_.channels}, image.postOps,
                    image.resultAs<Real>(), pixel * channels());
          }
        }
        image.finishBlock(block, {0, channels()}, thread);
      });
    });
  }

 private:
  /// Of finding its terms, in instructions.
  static constexpr int64_t kCostOfPixel = 32;

  /// Of all groups.
  int64_t channels() const { return sizes_.groups * sizes_.channels; }
  int64_t pixels() const { return sizes_.batch * pixelsInImage_; }
  size_t bytesPerThread() const { return alignUp(taps_ * sizeof(int64_t)); }

  /// Writes where the terms of a pixel start, and returns the end of that list. The pixel is one of `count` along the
  /// axes from `axis` on; `window` and `tap` count along those before.
  int64_t* listTerms(size_t axis, int64_t pixel, int64_t count, int64_t window, int64_t tap, int64_t* starts) const {
    if (axis == sizes_.window.size()) {
      *starts = ((window * sizes_.groups * taps_) + tap) * sizes_.channels;
      return starts + 1;
    }
    const Slide& slide = sizes_.window[axis];
    const int64_t inner = count / slide.image;
    const int64_t position = (pixel / inner) + slide.before;
    for (int64_t own = std::min(position / slide.stride, slide.results - 1); own >= 0 && position >= 0; --own) {
      const int64_t reach = position - (own * slide.stride);
      if (reach > (slide.kernel - 1) * slide.dilation) break;
      if (reach % slide.dilation != 0) continue;
      starts = listTerms(axis + 1, pixel % inner, inner, (window * slide.results) + own,
                         (tap * slide.kernel) + (reach / slide.dilation), starts);
    }
    return starts;
  }

  Convolution sizes_;
  int64_t taps_;
  int64_t pixelsInImage_;
  int threads_;
};

template <class Real>
Arrays lowerCol2imIn(const LowerContext& c, const EpilogueOps& ops) {
  FragmentBuilder& builder = c.builder();
  const Convolution sizes = Convolution::of(c);
  const Col2im<Real> col2im(sizes, builder.threads());
  const Layout given = c.operand().layout.permuted(channelsLastOrder(c.rank()));
  const Matrices windows = Matrices::of(given, 0, c.rank() - 1);
  const int64_t columns = col2im.taps() * sizes.channels;
  const int64_t step = windows.columns.step();
  Gemm<Real> gemm({.a = {{sizes.groups, sizes.filters * step}, windows.rows, {sizes.filters, step}},
                   .b = {{sizes.groups, sizes.filters * columns}, {sizes.filters, columns}, {columns, 1}},
                   .c = {{sizes.groups, columns}, {windows.rows.count(), sizes.groups * columns}, {columns, 1}}},
                  builder.threads());
  const Array weights = gemm.prepack(builder, channelsLast(builder, c.operand(1)));

  const size_t termBytes = alignUp(bytesOf(c.dtype(), {windows.rows.count(), sizes.groups, columns}));
  const Epilogue epilogue(builder, ops, channelsLast(c.resultSizes()), c.dtype());
  const auto run = [=](std::span<std::byte* const> inputs, const Destination& image, std::byte* scratch) {
    gemm.run(reals<Real>(inputs[0]), reals<Real>(inputs[1]), {.result = scratch}, scratch + termBytes);
    col2im.run(reals<Real>(scratch), image, scratch + termBytes);
  };
  return epilogue.emit({.implementation = implementationName("GEMM and col2im", gemm.threads()),
                        .launch = epilogue.launchOf(run),
                        .scratchBytes = termBytes + std::max(gemm.scratchBytes(), col2im.scratchBytes()),
                        .flops = sizes.flops()},
                       {c.operand(), weights});
}

}  // namespace

Arrays lowerCol2im(const LowerContext& c, const EpilogueOps& ops) {
  return withReal(c.dtype(), [&]<class Real> { return lowerCol2imIn<Real>(c, ops); });
}

}  // namespace dodiff::cpu
