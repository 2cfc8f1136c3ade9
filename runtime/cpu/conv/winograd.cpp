#include "runtime/cpu/conv/winograd.h"

#include <atomic>

#include "graph/support/machine.h"
#include "graph/threads/denormals.h"

namespace dodiff::cpu {
namespace {

/// Fewer tiles at a time would not repay reading the filters.
constexpr int64_t kLeastTiles = 36;
/// The filters are transformed for this many channels at a time.
constexpr int64_t kChannelsAtOnce = 32;
/// The weights' gradient is summed for so many filters, channels and tiles at a time.
constexpr int64_t kSumSide = 64;
constexpr int64_t kSumTiles = 32;

constexpr Winograd kLarge = Winograd::f4x4;

/// The size of the transformed tiles that a thread works on at a time. They share the level-2 cache with the filters.
int64_t floatsInBlockOfTiles() { return cacheSizes().level2 / int64_t{sizeof(float)} * 27 / 64; }

/// The grid for GEMMs of these sizes at each point.
Grid gridFor(int64_t m, int64_t k, int64_t n, int maxThreads) {
  const double instructions =
      Grid::best(1, m, n, nr<float>(), 1).cost * static_cast<double>(k) / static_cast<double>(laneCount<float>());
  return Grid::best(1, m, n, nr<float>(), threadsForInstructions(instructions, maxThreads));
}

int64_t tilesAlong(Winograd method, const Slide& slide) { return divideUp(slide.results, tileStep(method)); }

int64_t tileCountOf(Winograd method, const Convolution& sizes) {
  return sizes.batch * tilesAlong(method, sizes.window[0]) * tilesAlong(method, sizes.window[1]);
}

Tiling imageTiling(Winograd method, const Convolution& sizes) {
  const Slide& y = sizes.window[0];
  const Slide& x = sizes.window[1];
  return {method, y.image, x.image, sizes.channels, tilesAlong(method, y), tilesAlong(method, x), y.before, x.before};
}

Tiling resultTiling(Winograd method, const Convolution& sizes) {
  const Slide& y = sizes.window[0];
  const Slide& x = sizes.window[1];
  return {method, y.results, x.results, sizes.filters, tilesAlong(method, y), tilesAlong(method, x)};
}

/// An odd number of cache lines between the points keeps them out of each other's sets of the cache.
int64_t pointStrideFor(int64_t floats) { return (divideUp(floats, kPerLine<float>) | 1) * kPerLine<float>; }

Sizes multiplesOf(int64_t step, int64_t count) {
  Sizes multiples(count);
  Offsets(count, step).list(0, count, 0, multiples.data());
  return multiples;
}

TransformedTiles placed(TransformedTiles points, float* data) {
  points.data = data;
  return points;
}

}  // namespace

bool suitsWinograd(Winograd method, const Convolution& sizes) {
  const auto isPlain = [](const Slide& slide) { return slide.kernel == 3 && slide.stride == 1 && slide.dilation == 1; };
  if (sizes.groups > 1 || sizes.window.size() != 2 || !std::ranges::all_of(sizes.window, isPlain) ||
      sizes.channels % laneCount<float>() != 0 || sizes.filters % laneCount<float>() != 0) {
    return false;
  }
  // In multiplications. The larger filters cost about as much to fetch or to make as six more tiles do to multiply.
  constexpr double kOfTransformedPoint = 9;
  constexpr double kWorthwhileShare = 0.75;
  const auto tiles = static_cast<double>(tileCountOf(method, sizes));
  const auto points = static_cast<double>(pointCount(method));
  const double products = (tiles + 6) * points * static_cast<double>(sizes.channels * sizes.filters);
  const double transforms = tiles * points * kOfTransformedPoint * static_cast<double>(sizes.channels + sizes.filters);
  return products + transforms < kWorthwhileShare * sizes.flops() / 2;
}

WinogradForward::WinogradForward(Winograd method, const Convolution& sizes, const Layout& weights, int maxThreads)
    : points_(pointCount(method)),
      image_(imageTiling(method, sizes)),
      results_(resultTiling(method, sizes)),
      tileCount_(tileCountOf(method, sizes)),
      weights_(Matrices::of(weights, 0, 1).transposed()),
      grid_(gridFor(tileCount_, points_ * sizes.channels, sizes.filters, maxThreads)),
      blockTiles_(std::min(roundUp(std::max(floatsInBlockOfTiles() / points_ / sizes.channels, kLeastTiles), kMr),
                           roundUp(divideUp(tileCount_, grid_.down), kMr))),
      imagePoints_{nullptr, pointStrideFor(blockTiles_ * sizes.channels), sizes.channels, nr_},
      filterPoints_{nullptr, pointStrideFor(sizes.channels * nr_), nr_, 0},
      resultPoints_{nullptr, pointStrideFor(blockTiles_ * nr_), nr_, 0},
      imageRows_(multiplesOf(sizes.channels, blockTiles_)),
      imageColumns_(multiplesOf(1, sizes.channels)),
      resultRows_(multiplesOf(nr_, blockTiles_)),
      tapRows_(kChannelsAtOnce * kFilterTaps, bytesPerThread_),
      taps_(kChannelsAtOnce * kFilterTaps * nr_, bytesPerThread_),
      imageSlice_(points_ * imagePoints_.pointStride, bytesPerThread_),
      resultSlice_(points_ * resultPoints_.pointStride, bytesPerThread_),
      filterSlice_(panelFloats(), bytesPerThread_) {}

Array WinogradForward::prepack(FragmentBuilder& builder, const Array& weights) {
  if (!builder.isInvariant(weights) && tileCount_ <= blockTiles_) return weights;
  // The panels are followed by a flag for each: 1 if it was transformed, or 0 if its filters need exact taps.
  const auto launch = [self = *this](std::span<std::byte* const> operands, std::byte* scratch) {
    float* points = floats(operands[1]);
    parallelFor(self.panelCount(), self.threads(), [&](int64_t panel, int thread) {
      const Interval filters{panel * self.nr_, std::min((panel + 1) * self.nr_, self.results_.channels)};
      const bool isDone = self.transformPanel(floats(operands[0]), filters, points + (panel * self.panelFloats()),
                                              scratch + (thread * self.imageSlice_.start));
      points[(self.panelCount() * self.panelFloats()) + panel] = isDone ? 1 : 0;
    });
  };
  Array points = builder.allocate(DType::f32, Layout::rowMajor({panelCount() * (panelFloats() + 1)}));
  builder.emit({.implementation = implementationName("winograd filters", threads()),
                .launch = launch,
                .scratchBytes = threads() * imageSlice_.start,
                .signature = [count = points_] { return "winograd filters at " + std::to_string(count); }},
               {weights}, {points});
  isPrepacked_ = true;
  bytesPerThread_ = filterSlice_.start;
  return points;
}

bool WinogradForward::transformPanel(const float* weights, Interval filters, float* to, std::byte* scratch) const {
  bool isDone = true;
  forEachBlock({0, image_.channels}, kChannelsAtOnce, 1, [&](Interval channels) {
    const std::span rows(tapRows_.in(scratch), channels.size() * kFilterTaps);
    weights_.rows.list(channels.begin * kFilterTaps, std::ssize(rows), weights_.columns[filters.begin], rows.data());
    packB(weights, rows, filters.size(), weights_.columns.step(), taps_.in(scratch));
    isDone &= filterTransform(image_.method, taps_.in(scratch), channels.size(), filters.size(),
                              placed(filterPoints_, to + (channels.begin * nr_)));
  });
  return isDone;
}

void WinogradForward::multiplyPanel(int64_t tiles, int64_t filters, const float* panel,
                                    std::span<const float> nextPanel, std::byte* scratch) const {
  const int64_t stride = filterPoints_.pointStride;
  for (int64_t point = 0; point < points_; ++point, panel += stride) {
    const float* image = imageSlice_.in(scratch) + (point * imagePoints_.pointStride);
    macrokernel<float>(
        {.m = tiles,
         .k = image_.channels,
         .n = filters,
         .a = {image, imageRows_.data(), imageColumns_.data()},
         .b = {panel, nr_, 0},
         .c = resultSlice_.in(scratch) + (point * resultPoints_.pointStride),
         .cRows = resultRows_.data(),
         .prefetch = std::as_bytes(point + 1 < points_ ? std::span(panel + stride, stride) : nextPanel)});
  }
}

bool WinogradForward::run(const float* image, const float* filters, const Destination& results,
                          std::byte* scratch) const {
  if (isPrepacked_ && std::ranges::count(std::span(filters + (panelCount() * panelFloats()), panelCount()), 0) > 0)
    return false;
  const FlushDenormals flush;
  std::atomic<bool> isDone = true;
  parallelFor(threads(), [&](int chunk) {
    if (!runChunk(chunk, image, filters, results, scratch + (chunk * bytesPerThread_))) isDone = false;
  });
  return isDone;
}

bool WinogradForward::runChunk(int chunk, const float* image, const float* filters, const Destination& results,
                               std::byte* scratch) const {
  const Interval mine = grid_.columnsOf(chunk, results_.channels, nr_);
  bool isDone = true;
  forEachBlock(grid_.rowsOf(chunk, tileCount_), blockTiles_, kMr, [&](Interval tiles) {
    if (isDone)
      inputTransform(image_, image, tiles, {0, image_.channels}, placed(imagePoints_, imageSlice_.in(scratch)));
    for (int64_t first = mine.begin; isDone && first < mine.end; first += nr_) {
      const Interval some{first, std::min(first + nr_, mine.end)};
      const float* panel = isPrepacked_ ? filters + (first / nr_ * panelFloats()) : filterSlice_.in(scratch);
      isDone = isPrepacked_ || transformPanel(filters, some, filterSlice_.in(scratch), scratch);
      if (!isDone) return;
      const size_t ahead = isPrepacked_ && some.end < mine.end ? filterPoints_.pointStride : 0;
      multiplyPanel(tiles.size(), some.size(), panel, {panel + panelFloats(), ahead}, scratch);
      isDone = outputTransform(placed(resultPoints_, resultSlice_.in(scratch)), results_, tiles, some, results.postOps,
                               results.resultAs<float>());
    }
    if (isDone && results.hasLoop()) finishTiles(tiles, mine, results, chunk);
  });
  return isDone;
}

/// Neighbouring tiles cover a stretch of pixels in each of their rows.
void WinogradForward::finishTiles(Interval tiles, Interval filters, const Destination& results, int thread) const {
  const int64_t side = tileStep(results_.method);
  for (int64_t tile = tiles.begin; tile < tiles.end;) {
    const int64_t line = tile / results_.across;
    const int64_t count = std::min(tiles.end, (line + 1) * results_.across) - tile;
    const int64_t top = line % results_.down * side;
    const int64_t left = tile % results_.across * side;
    const int64_t right = std::min(left + (count * side), results_.width);
    for (int64_t y = top; y < std::min(top + side, results_.height); ++y) {
      const int64_t start = ((line / results_.down * results_.height) + y) * results_.width;
      results.finishBlock({start + left, start + right}, filters, thread);
    }
    tile += count;
  }
}

WinogradBackwardWeights::WinogradBackwardWeights(const Convolution& sizes, int maxThreads)
    : image_(imageTiling(kLarge, sizes)),
      results_(resultTiling(kLarge, sizes)),
      tileCount_(tileCountOf(kLarge, sizes)),
      grid_(gridFor(sizes.filters, pointCount(kLarge) * tileCount_, sizes.channels, maxThreads)) {
  const int64_t tiles = std::min(tileCount_, kSumTiles);
  tilePoints_ = {nullptr, pointStrideFor(2 * tiles * kSumSide), nr_, tiles * nr_};
  sumPoints_ = {nullptr, pointStrideFor(kSumSide * kSumSide), kSumSide, nr_};
  filterRows_.resize(kSumSide);
  Offsets({{kSumSide / nr_, nr_}, {tilePoints_.panelStride, 1}}, 0, 2).list(0, kSumSide, 0, filterRows_.data());
  tileColumns_ = multiplesOf(nr_, tiles);
  sumRows_ = multiplesOf(kSumSide, kSumSide);
  tileSlice_ = {pointCount(kLarge) * tilePoints_.pointStride, bytesPerThread_};
  sumSlice_ = {pointCount(kLarge) * sumPoints_.pointStride, bytesPerThread_};
}

void WinogradBackwardWeights::sumBlock(const float* image, const float* results, Interval filters, Interval channels,
                                       std::byte* scratch) const {
  // At each point the results follow the image, so that both are fetched ahead as one.
  const int64_t stride = tilePoints_.pointStride;
  const int64_t imageFloats = divideUp(channels.size(), nr_) * tilePoints_.panelStride;
  const auto bothFloats = static_cast<size_t>(imageFloats + (divideUp(filters.size(), nr_) * tilePoints_.panelStride));
  float* slice = tileSlice_.in(scratch);
  forEachBlock({0, tileCount_}, kSumTiles, 1, [&](Interval tiles) {
    inputTransform(image_, image, tiles, channels, placed(tilePoints_, slice));
    outputGradientTransform(results_, results, tiles, filters, placed(tilePoints_, slice + imageFloats));
    for (int64_t point = 0; point < pointCount(kLarge); ++point) {
      const float* start = slice + (point * stride);
      macrokernel<float>(
          {.m = filters.size(),
           .k = tiles.size(),
           .n = channels.size(),
           .a = {start + imageFloats, filterRows_.data(), tileColumns_.data()},
           .b = {start, nr_, tilePoints_.panelStride},
           .c = sumSlice_.in(scratch) + (point * sumPoints_.pointStride),
           .cRows = sumRows_.data(),
           .accumulates = tiles.begin > 0,
           .prefetch = std::as_bytes(std::span(start + stride, point + 1 < pointCount(kLarge) ? bothFloats : 0))});
    }
  });
}

bool WinogradBackwardWeights::run(const float* image, const float* results, float* weights, std::byte* scratch) const {
  std::atomic<bool> isFinite = true;
  const int64_t lanes = laneCount<float>();
  const int64_t filterFloats = image_.channels * kFilterTaps;
  const FlushDenormals flush;
  parallelFor(threads(), [&](int chunk) {
    std::byte* own = scratch + (chunk * bytesPerThread_);
    forEachBlock(grid_.rowsOf(chunk, results_.channels, lanes), kSumSide, lanes, [&](Interval filters) {
      forEachBlock(grid_.columnsOf(chunk, image_.channels, nr_), kSumSide, nr_, [&](Interval channels) {
        sumBlock(image, results, filters, channels, own);
        float* first = weights + (filters.begin * filterFloats) + (channels.begin * kFilterTaps);
        if (!filterGradientTransform(placed(sumPoints_, sumSlice_.in(own)), filters.size(), channels.size(), first,
                                     filterFloats)) {
          isFinite = false;
        }
      });
    });
  });
  return isFinite;
}

}  // namespace dodiff::cpu
