#include "runtime/cpu/conv/implicit_gemm.h"

#include <cstring>

#include "runtime/kernel_support/images.h"
#include "runtime/schedule/copy.h"

namespace dodiff::cpu {
namespace {

/// The sizes of the image with the padding that some window covers.
Sizes paddedSizes(Sizes sizes, const Window& window) {
  for (size_t axis = 2; const Slide& slide : window) {
    const int64_t end = std::max(slide.position(slide.results - 1, slide.kernel - 1) + 1, slide.image);
    sizes[axis++] = std::max<int64_t>(slide.before, 0) + end;
  }
  return sizes;
}

Sizes weightSizesOf(const Convolution& sizes) {
  Sizes weights = listOf(sizes.window, &Slide::kernel);
  weights.insert(weights.begin(), {sizes.filters, sizes.channels});
  return weights;
}

void launchCopy(const Launch& copy, const float* from, float* to) {
  copy(std::array{reinterpret_cast<std::byte*>(const_cast<float*>(from)), reinterpret_cast<std::byte*>(to)}, nullptr);
}

}  // namespace

Im2colView::Im2colView(const Layout& image, const Window& window, int threads)
    : order_(channelsLastOrder(image.rank())) {
  if (image.sizes[1] == 1 || std::abs(image.strides[1]) > 1) std::ranges::sort(order_);
  const Sizes padded = paddedSizes(image.sizes, window);
  const Layout source = padded == image.sizes ? image : Layout::packed(padded, order_);
  Layout inside{image.sizes, source.strides};
  Layout results = source;
  Layout taps = source;
  results.sizes[1] = 1;
  for (size_t axis = 2; const Slide& slide : window) {
    (slide.before > 0 ? inside.offset : start_) += std::abs(slide.before) * source.strides[axis];
    results.sizes[axis] = slide.results;
    results.strides[axis] *= slide.stride;
    taps.sizes[axis] = slide.kernel;
    taps.strides[axis++] *= slide.dilation;
  }
  matrix_ = {{}, {results, 0, results.rank()}, {taps.permuted(order_), 1, taps.rank()}};
  if (padded == image.sizes) return;

  bytes_ = alignUp(static_cast<size_t>(elementCount(padded)) * sizeof(float));
  threads_ = threadsForInstructions(static_cast<double>(bytes_) / 4, threads);
  copy_ = copyKernel(DType::f32, {{image, inside}}, threads).instantiate();
}

Matrices Im2colView::matrixOf(const Layout& weights) const {
  return Matrices::of(weights.permuted(order_), 0, 1).transposed();
}

const float* Im2colView::in(const float* image, std::byte* scratch) const {
  if (!copy_) return image + start_;
  parallelFor(threads_, [&](int chunk) {
    const Interval mine = share(static_cast<int64_t>(bytes_), chunk, threads_, kAlignment);
    std::memset(scratch + mine.begin, 0, mine.size());
  });
  launchCopy(copy_, image, floats(scratch));
  return floats(scratch) + start_;
}

Layout filtersLast(const Sizes& sizes) {
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end() - 1, 1);
  return Layout::packed(sizes, order);
}

ConvForward::ConvForward(const Convolution& sizes, const Layout& image, const Layout& weights, int maxThreads,
                         int64_t epilogueCost)
    : im2col_(image, sizes.window, maxThreads),
      gemm_({.a = im2col_.matrix(),
             .b = im2col_.matrixOf(weights),
             .c = {{}, {im2col_.matrix().rows.count(), sizes.filters}, {sizes.filters, 1}}},
            maxThreads, epilogueCost) {}

void ConvForward::run(const float* image, const float* weights, const Destination& results, std::byte* scratch) const {
  gemm_.run(im2col_.in(image, scratch), weights, results, scratch + im2col_.scratchBytes());
}

ConvBackwardWeights::ConvBackwardWeights(const Convolution& sizes, const Layout& image, const Layout& results,
                                         int maxThreads)
    : im2col_(image, sizes.window, maxThreads),
      sums_(filtersLast(weightSizesOf(sizes))),
      gemm_({.a = im2col_.matrix().transposed(),
             .b = Matrices::of(results.permuted(channelsLastOrder(results.rank())), 0, results.rank() - 1),
             .c = im2col_.matrixOf(sums_)},
            maxThreads),
      bytes_(im2col_.scratchBytes() + gemm_.scratchBytes()),
      sumsSlice_(elementCount(sums_.sizes), bytes_) {}

void ConvBackwardWeights::run(const float* image, const float* results, float* weights, std::byte* scratch) const {
  gemm_.run(im2col_.in(image, scratch), results, {.result = sumsSlice_.in(scratch)}, scratch + im2col_.scratchBytes());
  const int64_t filters = sums_.sizes[0];
  const int64_t rows = elementCount(sums_.sizes) / filters;
  const int chunks = threadsForInstructions(static_cast<double>(rows * filters), threads());
  parallelFor(chunks, [&](int chunk) {
    const Interval mine = share(rows, chunk, chunks, kFloatsPerLine);
    transposeMatrix(sumsSlice_.in(scratch) + (mine.begin * filters), filters, mine.size(), filters,
                    weights + mine.begin, rows);
  });
}

}  // namespace dodiff::cpu
