#include "runtime/simd/winograd.h"

#include <atomic>

namespace dodiff::simd {
namespace {

/// How many floats the patches that a thread transforms at a time should have at each point.
constexpr int64_t kFloatsPerPoint = 1536;
constexpr int64_t kLeastPatches = 36;
/// The filters are transformed for this many channels at a time.
constexpr int64_t kChannelsAtOnce = 32;
/// The weights' gradient is summed for so many filters, channels and patches at a time.
constexpr int64_t kSumSide = 64;
constexpr int64_t kSumPatches = 32;

int64_t patchesAlong(const Slide& slide) { return divideUp(slide.results, kPatchStep); }

int64_t patchCountOf(const Convolution& sizes) {
  return sizes.batch * patchesAlong(sizes.window[0]) * patchesAlong(sizes.window[1]);
}

Patches imagePatches(const Convolution& sizes) {
  const Slide& y = sizes.window[0];
  const Slide& x = sizes.window[1];
  return {y.image, x.image, sizes.channels, patchesAlong(y), patchesAlong(x), y.before, x.before};
}

Patches resultPatches(const Convolution& sizes) {
  const Slide& y = sizes.window[0];
  const Slide& x = sizes.window[1];
  return {y.results, x.results, sizes.filters, patchesAlong(y), patchesAlong(x)};
}

/// An odd number of cache lines between the points keeps them out of each other's sets of the cache.
int64_t pointStrideFor(int64_t floats) { return (divideUp(floats, kFloatsPerLine) | 1) * kFloatsPerLine; }

Sizes multiplesOf(int64_t step, int64_t count) {
  Sizes multiples(count);
  Offsets(count, step).list(0, count, 0, multiples.data());
  return multiples;
}

AtPoints placed(AtPoints points, float* data) {
  points.data = data;
  return points;
}

}  // namespace

bool suitsWinograd(const Convolution& sizes) {
  const auto isPlain = [](const Slide& slide) { return slide.kernel == 3 && slide.stride == 1 && slide.dilation == 1; };
  if (sizes.groups > 1 || sizes.window.size() != 2 || !std::ranges::all_of(sizes.window, isPlain) ||
      sizes.channels % laneCount() != 0 || sizes.filters % laneCount() != 0) {
    return false;
  }
  // In multiplications. The larger filters cost about as much to fetch or to make as six more patches do to multiply.
  constexpr double kOfTransform = 320;
  constexpr double kWorthwhileShare = 0.75;
  const auto patches = static_cast<double>(patchCountOf(sizes));
  const double products = (patches + 6) * static_cast<double>(kPoints * sizes.channels * sizes.filters);
  const double transforms = patches * kOfTransform * static_cast<double>(sizes.channels + sizes.filters);
  return products + transforms < kWorthwhileShare * sizes.flops() / 2;
}

WinogradResults::WinogradResults(const Convolution& sizes, const Layout& weights, int maxThreads)
    : image_(imagePatches(sizes)),
      results_(resultPatches(sizes)),
      patchCount_(patchCountOf(sizes)),
      weights_(Matrices::of(weights, 0, 1).transposed()),
      grid_(Grid::best(1, patchCount_, kPoints * sizes.channels, sizes.filters, maxThreads)),
      blockPatches_(std::min(roundUp(std::max(kFloatsPerPoint / sizes.channels, kLeastPatches), kTileRows),
                             roundUp(divideUp(patchCount_, grid_.down), kTileRows))),
      imagePoints_{nullptr, pointStrideFor(blockPatches_ * sizes.channels), sizes.channels, panel_},
      filterPoints_{nullptr, pointStrideFor(sizes.channels * panel_), panel_, 0},
      resultPoints_{nullptr, pointStrideFor(blockPatches_ * panel_), panel_, 0},
      imageRows_(multiplesOf(sizes.channels, blockPatches_)),
      imageColumns_(multiplesOf(1, sizes.channels)),
      resultRows_(multiplesOf(panel_, blockPatches_)),
      tapRows_(kChannelsAtOnce * kFilterTaps, bytesPerThread_),
      taps_(kChannelsAtOnce * kFilterTaps * panel_, bytesPerThread_),
      imageRoom_(kPoints * imagePoints_.pointStride, bytesPerThread_),
      resultRoom_(kPoints * resultPoints_.pointStride, bytesPerThread_),
      filterRoom_(panelFloats(), bytesPerThread_) {}

Array WinogradResults::prepare(Scheduler& scheduler, const Array& weights) {
  if (!scheduler.isInvariant(weights) && patchCount_ <= blockPatches_) return weights;
  const int64_t filters = results_.channels;
  const auto launch = [self = *this, filters](std::span<std::byte* const> operands, std::byte* scratch) {
    onThreads(self.threads(), [&](int thread) {
      const Interval mine = share(filters, thread, self.threads(), self.panel_);
      for (int64_t first = mine.begin; first < mine.end; first += self.panel_) {
        self.transformPanel(floats(operands[0]), {first, std::min(first + self.panel_, mine.end)},
                            floats(operands[1]) + (first / self.panel_ * self.panelFloats()),
                            scratch + (thread * self.imageRoom_.start));
      }
    });
  };
  Array points = scheduler.allocate(DType::f32, Layout::rowMajor({divideUp(filters, panel_), panelFloats()}));
  scheduler.emit({.implementation = implementationName("winograd filters", threads()),
                  .instantiate = stateless(launch),
                  .scratchBytes = threads() * imageRoom_.start,
                  .signature = [] { return "winograd filters"; }},
                 {weights}, {points});
  isPrepared_ = true;
  bytesPerThread_ = filterRoom_.start;
  return points;
}

void WinogradResults::transformPanel(const float* weights, Interval filters, float* to, std::byte* scratch) const {
  forEachBlock({0, image_.channels}, kChannelsAtOnce, 1, [&](Interval channels) {
    const std::span rows(tapRows_.in(scratch), channels.size() * kFilterTaps);
    weights_.rows.list(channels.begin * kFilterTaps, std::ssize(rows), weights_.columns[filters.begin], rows.data());
    packPanels(weights, rows, filters.size(), weights_.columns.step(), taps_.in(scratch));
    filtersToPoints(taps_.in(scratch), channels.size(), filters.size(),
                    placed(filterPoints_, to + (channels.begin * panel_)));
  });
}

void WinogradResults::multiplyPanel(int64_t patches, int64_t filters, const float* panel,
                                    std::span<const float> nextPanel, std::byte* scratch) const {
  const int64_t stride = filterPoints_.pointStride;
  for (int64_t point = 0; point < kPoints; ++point, panel += stride) {
    const float* image = imageRoom_.in(scratch) + (point * imagePoints_.pointStride);
    multiply({.rows = patches,
              .depth = image_.channels,
              .columns = filters,
              .a = {image, imageRows_.data(), imageColumns_.data()},
              .b = {panel, panel_, 0},
              .result = resultRoom_.in(scratch) + (point * resultPoints_.pointStride),
              .resultRows = resultRows_.data(),
              .upcoming = point + 1 < kPoints ? std::span(panel + stride, stride) : nextPanel});
  }
}

bool WinogradResults::run(const float* image, const float* filters, float* results, std::span<const Post> posts,
                          std::byte* scratch) const {
  std::atomic<bool> isFinite = true;
  onThreads(threads(), [&](int thread) {
    std::byte* own = scratch + (thread * bytesPerThread_);
    const Interval mine = grid_.columnsOf(thread, results_.channels, panel_);
    forEachBlock(grid_.rowsOf(thread, patchCount_), blockPatches_, kTileRows, [&](Interval patches) {
      imageToPoints(image_, image, patches, {0, image_.channels}, placed(imagePoints_, imageRoom_.in(own)));
      for (int64_t first = mine.begin; first < mine.end; first += panel_) {
        const Interval some{first, std::min(first + panel_, mine.end)};
        const float* panel = isPrepared_ ? filters + (first / panel_ * panelFloats()) : filterRoom_.in(own);
        if (!isPrepared_) transformPanel(filters, some, filterRoom_.in(own), own);
        const size_t ahead = isPrepared_ && some.end < mine.end ? filterPoints_.pointStride : 0;
        multiplyPanel(patches.size(), some.size(), panel, {panel + panelFloats(), ahead}, own);
        if (!resultsFromPoints(placed(resultPoints_, resultRoom_.in(own)), results_, patches, some, posts, results)) {
          isFinite = false;
        }
      }
    });
  });
  return isFinite;
}

WinogradWeights::WinogradWeights(const Convolution& sizes, int maxThreads)
    : image_(imagePatches(sizes)),
      results_(resultPatches(sizes)),
      patchCount_(patchCountOf(sizes)),
      grid_(Grid::best(1, sizes.filters, kPoints * patchCount_, sizes.channels, maxThreads)) {
  const int64_t patches = std::min(patchCount_, kSumPatches);
  patchPoints_ = {nullptr, pointStrideFor(2 * patches * kSumSide), panel_, patches * panel_};
  sumPoints_ = {nullptr, pointStrideFor(kSumSide * kSumSide), kSumSide, panel_};
  filterRows_.resize(kSumSide);
  Offsets({{kSumSide / panel_, panel_}, {patchPoints_.panelStride, 1}}, 0, 2).list(0, kSumSide, 0, filterRows_.data());
  patchColumns_ = multiplesOf(panel_, patches);
  sumRows_ = multiplesOf(kSumSide, kSumSide);
  patchRoom_ = {kPoints * patchPoints_.pointStride, bytesPerThread_};
  sumRoom_ = {kPoints * sumPoints_.pointStride, bytesPerThread_};
}

void WinogradWeights::sumBlock(const float* image, const float* results, Interval filters, Interval channels,
                               std::byte* scratch) const {
  // At each point the results follow the image, so that both are fetched ahead as one.
  const int64_t stride = patchPoints_.pointStride;
  const int64_t imageFloats = divideUp(channels.size(), panel_) * patchPoints_.panelStride;
  const auto bothFloats =
      static_cast<size_t>(imageFloats + (divideUp(filters.size(), panel_) * patchPoints_.panelStride));
  float* room = patchRoom_.in(scratch);
  forEachBlock({0, patchCount_}, kSumPatches, 1, [&](Interval patches) {
    imageToPoints(image_, image, patches, channels, placed(patchPoints_, room));
    resultsToPoints(results_, results, patches, filters, placed(patchPoints_, room + imageFloats));
    for (int64_t point = 0; point < kPoints; ++point) {
      const float* start = room + (point * stride);
      multiply({.rows = filters.size(),
                .depth = patches.size(),
                .columns = channels.size(),
                .a = {start + imageFloats, filterRows_.data(), patchColumns_.data()},
                .b = {start, panel_, patchPoints_.panelStride},
                .result = sumRoom_.in(scratch) + (point * sumPoints_.pointStride),
                .resultRows = sumRows_.data(),
                .continues = patches.begin > 0,
                .upcoming = {start + stride, point + 1 < kPoints ? bothFloats : 0}});
    }
  });
}

bool WinogradWeights::run(const float* image, const float* results, float* weights, std::byte* scratch) const {
  std::atomic<bool> isFinite = true;
  const int64_t lanes = laneCount();
  const int64_t filterFloats = image_.channels * kFilterTaps;
  onThreads(threads(), [&](int thread) {
    std::byte* own = scratch + (thread * bytesPerThread_);
    forEachBlock(grid_.rowsOf(thread, results_.channels, lanes), kSumSide, lanes, [&](Interval filters) {
      forEachBlock(grid_.columnsOf(thread, image_.channels, panel_), kSumSide, panel_, [&](Interval channels) {
        sumBlock(image, results, filters, channels, own);
        float* first = weights + (filters.begin * filterFloats) + (channels.begin * kFilterTaps);
        if (!filtersFromPoints(placed(sumPoints_, sumRoom_.in(own)), filters.size(), channels.size(), first,
                               filterFloats)) {
          isFinite = false;
        }
      });
    });
  });
  return isFinite;
}

}  // namespace dodiff::simd
