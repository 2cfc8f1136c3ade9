#include "runtime/cpu/conv/winograd.h"

#include <atomic>

#include "graph/threads/denormals.h"

namespace dodiff::cpu {
namespace {

/// How many floats the patches that a thread transforms at a time should have, at all points.
constexpr int64_t kBlockFloats = 54 << 10;
constexpr int64_t kLeastPatches = 36;
/// The filters are transformed for this many channels at a time.
constexpr int64_t kChannelsAtOnce = 32;
/// The weights' gradient is summed for so many filters, channels and patches at a time.
constexpr int64_t kSumSide = 64;
constexpr int64_t kSumPatches = 32;

constexpr Winograd kLarge = Winograd::largeTiles;

int64_t patchesAlong(Winograd method, const Slide& slide) { return divideUp(slide.results, patchStep(method)); }

int64_t patchCountOf(Winograd method, const Convolution& sizes) {
  return sizes.batch * patchesAlong(method, sizes.window[0]) * patchesAlong(method, sizes.window[1]);
}

Patches imagePatches(Winograd method, const Convolution& sizes) {
  const Slide& y = sizes.window[0];
  const Slide& x = sizes.window[1];
  return {method,   y.image, x.image, sizes.channels, patchesAlong(method, y), patchesAlong(method, x),
          y.before, x.before};
}

Patches resultPatches(Winograd method, const Convolution& sizes) {
  const Slide& y = sizes.window[0];
  const Slide& x = sizes.window[1];
  return {method, y.results, x.results, sizes.filters, patchesAlong(method, y), patchesAlong(method, x)};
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

bool suitsWinograd(Winograd method, const Convolution& sizes) {
  const auto isPlain = [](const Slide& slide) { return slide.kernel == 3 && slide.stride == 1 && slide.dilation == 1; };
  if (sizes.groups > 1 || sizes.window.size() != 2 || !std::ranges::all_of(sizes.window, isPlain) ||
      sizes.channels % laneCount() != 0 || sizes.filters % laneCount() != 0) {
    return false;
  }
  // In multiplications. The larger filters cost about as much to fetch or to make as six more patches do to multiply.
  constexpr double kOfTransformedPoint = 9;
  constexpr double kWorthwhileShare = 0.75;
  const auto patches = static_cast<double>(patchCountOf(method, sizes));
  const auto points = static_cast<double>(pointCount(method));
  const double products = (patches + 6) * points * static_cast<double>(sizes.channels * sizes.filters);
  const double transforms =
      patches * points * kOfTransformedPoint * static_cast<double>(sizes.channels + sizes.filters);
  return products + transforms < kWorthwhileShare * sizes.flops() / 2;
}

WinogradForward::WinogradForward(Winograd method, const Convolution& sizes, const Layout& weights, int maxThreads)
    : points_(pointCount(method)),
      image_(imagePatches(method, sizes)),
      results_(resultPatches(method, sizes)),
      patchCount_(patchCountOf(method, sizes)),
      weights_(Matrices::of(weights, 0, 1).transposed()),
      grid_(Grid::best(1, patchCount_, points_ * sizes.channels, sizes.filters, maxThreads)),
      blockPatches_(std::min(roundUp(std::max(kBlockFloats / points_ / sizes.channels, kLeastPatches), kMr),
                             roundUp(divideUp(patchCount_, grid_.down), kMr))),
      imagePoints_{nullptr, pointStrideFor(blockPatches_ * sizes.channels), sizes.channels, nr_},
      filterPoints_{nullptr, pointStrideFor(sizes.channels * nr_), nr_, 0},
      resultPoints_{nullptr, pointStrideFor(blockPatches_ * nr_), nr_, 0},
      imageRows_(multiplesOf(sizes.channels, blockPatches_)),
      imageColumns_(multiplesOf(1, sizes.channels)),
      resultRows_(multiplesOf(nr_, blockPatches_)),
      tapRows_(kChannelsAtOnce * kFilterTaps, bytesPerThread_),
      taps_(kChannelsAtOnce * kFilterTaps * nr_, bytesPerThread_),
      imageRoom_(points_ * imagePoints_.pointStride, bytesPerThread_),
      resultRoom_(points_ * resultPoints_.pointStride, bytesPerThread_),
      filterRoom_(panelFloats(), bytesPerThread_) {}

Array WinogradForward::prepare(ScheduleBuilder& builder, const Array& weights) {
  if (!builder.isInvariant(weights) && patchCount_ <= blockPatches_) return weights;
  // Behind the panels stands a number for each: 1 if it was transformed, or else 0.
  const auto launch = [self = *this](std::span<std::byte* const> operands, std::byte* scratch) {
    float* points = floats(operands[1]);
    parallelFor(self.panelCount(), self.threads(), [&](int64_t panel, int thread) {
      const Interval filters{panel * self.nr_, std::min((panel + 1) * self.nr_, self.results_.channels)};
      const bool isDone = self.transformPanel(floats(operands[0]), filters, points + (panel * self.panelFloats()),
                                              scratch + (thread * self.imageRoom_.start));
      points[(self.panelCount() * self.panelFloats()) + panel] = isDone ? 1 : 0;
    });
  };
  Array points = builder.allocate(DType::f32, Layout::rowMajor({panelCount() * (panelFloats() + 1)}));
  builder.emit({.implementation = implementationName("winograd filters", threads()),
                .instantiate = stateless(launch),
                .scratchBytes = threads() * imageRoom_.start,
                .signature = [count = points_] { return "winograd filters at " + std::to_string(count); }},
               {weights}, {points});
  isPrepared_ = true;
  bytesPerThread_ = filterRoom_.start;
  return points;
}

bool WinogradForward::transformPanel(const float* weights, Interval filters, float* to, std::byte* scratch) const {
  bool isDone = true;
  forEachBlock({0, image_.channels}, kChannelsAtOnce, 1, [&](Interval channels) {
    const std::span rows(tapRows_.in(scratch), channels.size() * kFilterTaps);
    weights_.rows.list(channels.begin * kFilterTaps, std::ssize(rows), weights_.columns[filters.begin], rows.data());
    packPanels(weights, rows, filters.size(), weights_.columns.step(), taps_.in(scratch));
    isDone &= filtersToPoints(image_.method, taps_.in(scratch), channels.size(), filters.size(),
                              placed(filterPoints_, to + (channels.begin * nr_)));
  });
  return isDone;
}

void WinogradForward::multiplyPanel(int64_t patches, int64_t filters, const float* panel,
                                    std::span<const float> nextPanel, std::byte* scratch) const {
  const int64_t stride = filterPoints_.pointStride;
  for (int64_t point = 0; point < points_; ++point, panel += stride) {
    const float* image = imageRoom_.in(scratch) + (point * imagePoints_.pointStride);
    multiply({.rows = patches,
              .depth = image_.channels,
              .columns = filters,
              .a = {image, imageRows_.data(), imageColumns_.data()},
              .b = {panel, nr_, 0},
              .result = resultRoom_.in(scratch) + (point * resultPoints_.pointStride),
              .resultRows = resultRows_.data(),
              .upcoming = point + 1 < points_ ? std::span(panel + stride, stride) : nextPanel});
  }
}

bool WinogradForward::run(const float* image, const float* filters, float* results, std::span<const Post> posts,
                          std::byte* scratch) const {
  if (isPrepared_ && std::ranges::count(std::span(filters + (panelCount() * panelFloats()), panelCount()), 0) > 0)
    return false;
  const FlushDenormals flush;
  std::atomic<bool> isDone = true;
  parallelFor(threads(), [&](int chunk) {
    if (!runChunk(chunk, image, filters, results, posts, scratch + (chunk * bytesPerThread_))) isDone = false;
  });
  return isDone;
}

bool WinogradForward::runChunk(int chunk, const float* image, const float* filters, float* results,
                               std::span<const Post> posts, std::byte* scratch) const {
  const Interval mine = grid_.columnsOf(chunk, results_.channels, nr_);
  bool isDone = true;
  forEachBlock(grid_.rowsOf(chunk, patchCount_), blockPatches_, kMr, [&](Interval patches) {
    if (isDone)
      imageToPoints(image_, image, patches, {0, image_.channels}, placed(imagePoints_, imageRoom_.in(scratch)));
    for (int64_t first = mine.begin; isDone && first < mine.end; first += nr_) {
      const Interval some{first, std::min(first + nr_, mine.end)};
      const float* panel = isPrepared_ ? filters + (first / nr_ * panelFloats()) : filterRoom_.in(scratch);
      isDone = isPrepared_ || transformPanel(filters, some, filterRoom_.in(scratch), scratch);
      if (!isDone) return;
      const size_t ahead = isPrepared_ && some.end < mine.end ? filterPoints_.pointStride : 0;
      multiplyPanel(patches.size(), some.size(), panel, {panel + panelFloats(), ahead}, scratch);
      isDone =
          resultsFromPoints(placed(resultPoints_, resultRoom_.in(scratch)), results_, patches, some, posts, results);
    }
  });
  return isDone;
}

WinogradBackwardWeights::WinogradBackwardWeights(const Convolution& sizes, int maxThreads)
    : image_(imagePatches(kLarge, sizes)),
      results_(resultPatches(kLarge, sizes)),
      patchCount_(patchCountOf(kLarge, sizes)),
      grid_(Grid::best(1, sizes.filters, pointCount(kLarge) * patchCount_, sizes.channels, maxThreads)) {
  const int64_t patches = std::min(patchCount_, kSumPatches);
  patchPoints_ = {nullptr, pointStrideFor(2 * patches * kSumSide), nr_, patches * nr_};
  sumPoints_ = {nullptr, pointStrideFor(kSumSide * kSumSide), kSumSide, nr_};
  filterRows_.resize(kSumSide);
  Offsets({{kSumSide / nr_, nr_}, {patchPoints_.panelStride, 1}}, 0, 2).list(0, kSumSide, 0, filterRows_.data());
  patchColumns_ = multiplesOf(nr_, patches);
  sumRows_ = multiplesOf(kSumSide, kSumSide);
  patchRoom_ = {pointCount(kLarge) * patchPoints_.pointStride, bytesPerThread_};
  sumRoom_ = {pointCount(kLarge) * sumPoints_.pointStride, bytesPerThread_};
}

void WinogradBackwardWeights::sumBlock(const float* image, const float* results, Interval filters, Interval channels,
                                       std::byte* scratch) const {
  // At each point the results follow the image, so that both are fetched ahead as one.
  const int64_t stride = patchPoints_.pointStride;
  const int64_t imageFloats = divideUp(channels.size(), nr_) * patchPoints_.panelStride;
  const auto bothFloats = static_cast<size_t>(imageFloats + (divideUp(filters.size(), nr_) * patchPoints_.panelStride));
  float* room = patchRoom_.in(scratch);
  forEachBlock({0, patchCount_}, kSumPatches, 1, [&](Interval patches) {
    imageToPoints(image_, image, patches, channels, placed(patchPoints_, room));
    resultsToPoints(results_, results, patches, filters, placed(patchPoints_, room + imageFloats));
    for (int64_t point = 0; point < pointCount(kLarge); ++point) {
      const float* start = room + (point * stride);
      multiply({.rows = filters.size(),
                .depth = patches.size(),
                .columns = channels.size(),
                .a = {start + imageFloats, filterRows_.data(), patchColumns_.data()},
                .b = {start, nr_, patchPoints_.panelStride},
                .result = sumRoom_.in(scratch) + (point * sumPoints_.pointStride),
                .resultRows = sumRows_.data(),
                .continues = patches.begin > 0,
                .upcoming = {start + stride, point + 1 < pointCount(kLarge) ? bothFloats : 0}});
    }
  });
}

bool WinogradBackwardWeights::run(const float* image, const float* results, float* weights, std::byte* scratch) const {
  std::atomic<bool> isFinite = true;
  const int64_t lanes = laneCount();
  const int64_t filterFloats = image_.channels * kFilterTaps;
  const FlushDenormals flush;
  parallelFor(threads(), [&](int chunk) {
    std::byte* own = scratch + (chunk * bytesPerThread_);
    forEachBlock(grid_.rowsOf(chunk, results_.channels, lanes), kSumSide, lanes, [&](Interval filters) {
      forEachBlock(grid_.columnsOf(chunk, image_.channels, nr_), kSumSide, nr_, [&](Interval channels) {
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

}  // namespace dodiff::cpu
