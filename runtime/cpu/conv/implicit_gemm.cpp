#include "runtime/cpu/conv/implicit_gemm.h"

#include <cstring>

#include "runtime/kernel_support/images.h"
#include "runtime/schedule/copy.h"

namespace dodiff::cpu {
namespace {

/// The size of the image with the padding that some window covers.
int64_t paddedSize(const Slide& slide) {
  return std::max<int64_t>(slide.before, 0) +
         std::max(slide.position(slide.results - 1, slide.kernel - 1) + 1, slide.image);
}

Sizes paddedSizes(Sizes sizes, const Window& window) {
  std::ranges::transform(window, sizes.begin() + 2, paddedSize);
  return sizes;
}

Sizes weightSizesOf(const Convolution& sizes) {
  Sizes weights = listOf(sizes.window, &Slide::kernel);
  weights.insert(weights.begin(), {sizes.groups * sizes.filters, sizes.channels});
  return weights;
}

/// Makes a batch of a matrix whose columns are the filters of all groups.
Matrices inGroups(const Matrices& matrix, const Convolution& sizes) {
  const int64_t step = matrix.columns.step();
  return {{sizes.groups, sizes.filters * step}, matrix.rows, {sizes.filters, step}};
}

template <class Real>
void launchCopy(const Launch& copy, const Real* from, Real* to) {
  copy(std::array{reinterpret_cast<std::byte*>(const_cast<Real*>(from)), reinterpret_cast<std::byte*>(to)}, nullptr);
}

}  // namespace

bool hasModestPadding(const Window& window) {
  constexpr int64_t kSlack = 64;
  return std::ranges::all_of(window, [](const Slide& slide) {
    return paddedSize(slide) <= (4 * (slide.image + (slide.results * slide.kernel))) + kSlack;
  });
}

template <class Real>
Im2colView<Real>::Im2colView(const Layout& image, const Convolution& sizes, int threads)
    : order_(channelsLastOrder(image.rank())) {
  const Window& window = sizes.window;
  if (image.sizes[1] == 1 || std::abs(image.strides[1]) > 1) std::ranges::sort(order_);
  const Sizes padded = paddedSizes(image.sizes, window);
  const Layout source = padded == image.sizes ? image : Layout::packed(padded, order_);
  Layout inside{image.sizes, source.strides};
  Layout results = source;
  Layout taps = source;
  results.sizes[1] = 1;
  taps.sizes[1] = sizes.channels;
  for (size_t axis = 2; const Slide& slide : window) {
    (slide.before > 0 ? inside.offset : start_) += std::abs(slide.before) * source.strides[axis];
    results.sizes[axis] = slide.results;
    results.strides[axis] *= slide.stride;
    taps.sizes[axis] = slide.kernel;
    taps.strides[axis++] *= slide.dilation;
  }
  matrix_ = {{sizes.groups, sizes.channels * source.strides[1]},
             {results, 0, results.rank()},
             {taps.permuted(order_), 1, taps.rank()}};
  if (padded == image.sizes) return;

  bytes_ = alignUp(static_cast<size_t>(elementCount(padded)) * sizeof(Real));
  threads_ = threadsForInstructions(static_cast<double>(bytes_) / 4, threads);
  copy_ = copyKernel(dtypeOf<Real>(), {{image, inside}}, threads).launch;
}

template <class Real>
Matrices Im2colView<Real>::matrixOf(const Layout& weights) const {
  return Matrices::of(weights.permuted(order_), 0, 1).transposed();
}

template <class Real>
const Real* Im2colView<Real>::in(const Real* image, std::byte* scratch) const {
  if (!copy_) return image + start_;
  parallelFor(threads_, [&](int chunk) {
    const Interval mine = share(static_cast<int64_t>(bytes_), chunk, threads_, kAlignment);
    std::memset(scratch + mine.begin, 0, mine.size());
  });
  launchCopy(copy_, image, reals<Real>(scratch));
  return reals<Real>(scratch) + start_;
}

Layout filtersLast(const Sizes& sizes) {
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end() - 1, 1);
  return Layout::packed(sizes, order);
}

Arrays weightsOfGroups(const Array& weights, int64_t groups) {
  Layout layout = weights.layout;
  layout.sizes[0] /= groups;
  Arrays parts;
  for (int64_t group = 0; group < groups; ++group, layout.offset += layout.sizes[0] * layout.strides[0]) {
    parts.push_back(weights.with(layout));
  }
  return parts;
}

template <class Real>
ConvForward<Real>::ConvForward(const Convolution& sizes, const Layout& image, const Layout& weights, int maxThreads,
                               int64_t epilogueCost)
    : filters_(sizes.filters),
      im2col_(image, sizes, maxThreads),
      gemm_({.a = {{}, im2col_.matrix().rows, im2col_.matrix().columns},
             .b = im2col_.matrixOf(weights),
             .c = {{}, {im2col_.matrix().rows.count(), sizes.groups * sizes.filters}, {sizes.filters, 1}}},
            maxThreads, epilogueCost) {}

template <class Real>
Arrays ConvForward<Real>::prepack(FragmentBuilder& builder, Arrays weights) {
  for (Array& group : weights) group = gemm_.prepack(builder, group);
  return weights;
}

template <class Real>
void ConvForward<Real>::run(const Real* image, std::span<std::byte* const> weights, Destination results,
                            std::byte* scratch) const {
  const Real* start = im2col_.in(image, scratch);
  const Offsets& groups = im2col_.matrix().batch;
  for (int64_t group = 0; group < groups.count(); ++group, results.firstColumn += filters_) {
    gemm_.run(start + groups[group], reals<Real>(weights[group]), results, scratch + im2col_.scratchBytes());
  }
}

template <class Real>
ConvBackwardWeights<Real>::ConvBackwardWeights(const Convolution& sizes, const Layout& image, const Layout& results,
                                               int maxThreads)
    : im2col_(image, sizes, maxThreads),
      sums_(filtersLast(weightSizesOf(sizes))),
      gemm_({.a = im2col_.matrix().transposed(),
             .b = inGroups(Matrices::of(results.permuted(channelsLastOrder(results.rank())), 0, results.rank() - 1),
                           sizes),
             .c = inGroups(im2col_.matrixOf(sums_), sizes)},
            maxThreads),
      bytes_(im2col_.scratchBytes() + gemm_.scratchBytes()),
      sumsSlice_(elementCount(sums_.sizes), bytes_) {}

template <class Real>
void ConvBackwardWeights<Real>::run(const Real* image, const Real* results, Real* weights, std::byte* scratch) const {
  gemm_.run(im2col_.in(image, scratch), results, {.result = sumsSlice_.in(scratch)}, scratch + im2col_.scratchBytes());
  const int64_t filters = sums_.sizes[0];
  const int64_t rows = elementCount(sums_.sizes) / filters;
  const int chunks = threadsForInstructions(static_cast<double>(rows * filters), threads());
  parallelFor(chunks, [&](int chunk) {
    const Interval mine = share(rows, chunk, chunks, kPerLine<Real>);
    transposeMatrix(sumsSlice_.in(scratch) + (mine.begin * filters), filters, mine.size(), filters,
                    weights + mine.begin, rows);
  });
}

template class ConvForward<float>;
template class ConvForward<double>;
template class ConvBackwardWeights<float>;
template class ConvBackwardWeights<double>;

}  // namespace dodiff::cpu
