#include "runtime/cpu/window/window_walk.h"

#include "runtime/cpu/gemm/microkernel.h"

namespace dodiff::cpu {
namespace {

/// Neighbouring results along one axis, and the taps that they all have inside the image.
struct Segment {
  Interval results;
  Interval taps;
};

std::vector<Segment> segmentsOf(const Slide& slide) {
  std::vector<Segment> segments;
  for (int64_t result = 0; result < slide.results; ++result) {
    const Interval taps = slide.tapsInside(result);
    if (segments.empty() || segments.back().taps != taps) segments.push_back({{result, result}, taps});
    ++segments.back().results.end;
  }
  return segments;
}

}  // namespace

template <class Real>
WindowWalk<Real>::WindowWalk(int64_t batch, int64_t channels, const Window& window, int maxThreads)
    : batch_(batch), channels_(channels) {
  for (const Slide& slide : window) addAxis(slide);
  for (std::vector<Tap>& pattern : patterns_) {
    for (Tap& tap : pattern) tap.offset *= channels;
  }
  // Each tap takes a load as well, which waits for the cache.
  constexpr int64_t kCostOfTap = 4;
  const int64_t taps = elementCount(listOf(window, &Slide::kernel));
  const auto gridFor = [&](int threads) { return Grid::best(1, batch * positions_, channels, nr<Real>(), threads); };
  const double instructions =
      gridFor(1).cost * static_cast<double>(kCostOfTap * taps) / static_cast<double>(laneCount<Real>());
  grid_ = gridFor(threadsForInstructions(instructions, maxThreads));
}

/// Each result so far becomes a row of results along the new, innermost axis.
template <class Real>
void WindowWalk<Real>::addAxis(const Slide& slide) {
  const std::vector<Segment> segments = segmentsOf(slide);
  std::vector<std::vector<Tap>> patterns;
  for (const std::vector<Tap>& outer : patterns_) {
    for (const Segment& segment : segments) {
      std::vector<Tap>& pattern = patterns.emplace_back();
      for (const auto& [offset, index] : outer) {
        for (int64_t tap = segment.taps.begin; tap < segment.taps.end; ++tap) {
          pattern.push_back({(offset * slide.image) + (tap * slide.dilation), (index * slide.kernel) + tap});
        }
      }
    }
  }
  std::vector<Stretch> stretches;
  for (const Stretch& outer : stretches_) {
    for (int64_t i = 0; i < outer.count; ++i) {
      for (size_t pattern = outer.pattern * segments.size(); const Segment& segment : segments) {
        stretches.push_back(
            {((outer.position + (i * stride_)) * slide.image) + slide.position(segment.results.begin, 0),
             ((outer.result + i) * slide.results) + segment.results.begin, segment.results.size(), pattern++});
      }
    }
  }
  patterns_ = std::move(patterns);
  stretches_ = std::move(stretches);
  positions_ *= slide.image;
  results_ *= slide.results;
  stride_ = slide.stride;
}

template <class Real>
WindowRun WindowWalk<Real>::runOf(int64_t image, const Stretch& stretch, Interval channels) const {
  return {.count = stretch.count,
          .window = ((image * positions_) + stretch.position) * channels_,
          .step = stride_ * channels_,
          .taps = patterns_[stretch.pattern],
          .result = ((image * results_) + stretch.result) * channels_,
          .resultIndex = stretch.result,
          .channelCount = channels_,
          .channels = channels};
}

template <class Real>
void WindowWalk<Real>::clear(Real* totals, int64_t image, Interval channels) const {
  totals += image * positions_ * channels_;
  if (channels.size() == channels_) {
    std::fill_n(totals, positions_ * channels_, Real{0});
    return;
  }
  for (int64_t i = 0; i < positions_; ++i)
    std::fill_n(totals + (i * channels_) + channels.begin, channels.size(), Real{0});
}

template class WindowWalk<float>;
template class WindowWalk<double>;

}  // namespace dodiff::cpu
