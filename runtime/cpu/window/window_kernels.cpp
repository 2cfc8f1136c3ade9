#include "runtime/cpu/window/window_kernels.h"

#include <limits>

#include "graph/support/compiled_targets.h"
#include "runtime/cpu/simd/real.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/window/window_kernels.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::cpu::HWY_NAMESPACE {
namespace {

/// Some vectors of channels for some results of a run.
template <class Real, int rows, int width, class Lanes>
struct Group {
  HWY_INLINE Tile<Real, rows, width, Lanes> filled(Real value) const {
    Tile<Real, rows, width, Lanes> tile{.lanes = lanes};
    tile.forEach([&](VectorOf<Real>& x, int, int64_t) DODIFF_INLINE { x = splat(value); });
    return tile;
  }

  /// Calls `action(row, where the tap lies in that result's window)`.
  HWY_INLINE void forEachRow(const Tap& tap, const auto& action) const {
    int64_t place = window + tap.offset;
    unrolled<rows>([&](int row) DODIFF_INLINE {
      action(row, place);
      place += step;
    });
  }

  Lanes lanes;
  int64_t window;
  int64_t step;
  const int64_t* results;
  int64_t resultIndex;
  int64_t channel;
};

/// Calls `action(group)` for groups of `rows` results from `first` on, and then for smaller ones. A group takes several
/// vectors of channels where that leaves it with at most `vectors`.
template <class Real, int rows, int vectors = 1>
HWY_INLINE void forEachGroup(const WindowRun& run, const auto& action, int64_t first = 0) {
  for (; first + rows <= run.count; first += rows) {
    std::array<int64_t, rows> results;
    unrolled<rows>([&](int i) DODIFF_INLINE { results[i] = run.result + ((first + i) * run.channelCount); });
    const int64_t window = run.window + (first * run.step);
    const int64_t index = run.resultIndex + first;
    int64_t channel = run.channels.begin;
    if constexpr (constexpr int kWidth = std::min(vectors / rows, 6); kWidth > 1) {
      for (; channel + (kWidth * kLanesOf<Real>) <= run.channels.end; channel += kWidth * kLanesOf<Real>) {
        action(Group<Real, rows, kWidth, Whole>{{}, window + channel, run.step, results.data(), index, channel});
      }
    }
    for (; channel + kLanesOf<Real> <= run.channels.end; channel += kLanesOf<Real>) {
      action(Group<Real, rows, 1, Whole>{{}, window + channel, run.step, results.data(), index, channel});
    }
    if (const auto rest = static_cast<size_t>(run.channels.end - channel); rest > 0) {
      action(Group<Real, rows, 1, Partial>{{rest}, window + channel, run.step, results.data(), index, channel});
    }
  }
  if constexpr (rows > 1) forEachGroup<Real, rows / 2, vectors>(run, action, first);
}

/// `load(lanes, offset)` reads the image.
template <class Real>
HWY_INLINE void convolve(const WindowRun& run, const auto& load, const Real* weights, const PostOps& postOps,
                         Real* results) {
  forEachGroup<Real, 8, 4 * kPanelVectors>(run, [=](const auto& group) DODIFF_INLINE {
    auto sums = group.filled(0);
    for (const Tap& tap : run.taps) {
      const Real* factors = weights + (tap.index * run.channelCount) + group.channel;
      const int64_t first = group.window + tap.offset;
      sums.forEach([&](VectorOf<Real>& sum, int row, int64_t at) DODIFF_INLINE {
        sum = hn::MulAdd(group.lanes.load(factors + at), load(group.lanes, first + (row * group.step) + at), sum);
      });
    }
    sums.store(postOps, results, group.results, group.channel);
  });
}

template <class Real>
void convolveDepthwise(const WindowRun& run, const Real* image, const Real* weights, const PostOps& postOps,
                       Real* results) {
  const auto load = [=](const auto& lanes, int64_t at) DODIFF_INLINE { return lanes.load(image + at); };
  convolve(run, load, weights, postOps, results);
}

template <class Real>
void convolveStencil(const WindowRun& run, const Real* image, const Real* weights, const PostOps& postOps,
                     Real* results) {
  // The results take the place of the channels.
  WindowRun line = run;
  line.count = 1;
  line.channels = {0, run.count};
  forEachGroup<Real, 1, 4>(line, [=](const auto& group) DODIFF_INLINE {
    auto sums = group.filled(0);
    for (const Tap& tap : run.taps) {
      sums.forEach([&](VectorOf<Real>& sum, int, int64_t at) DODIFF_INLINE {
        sum = hn::MulAdd(splat(weights[tap.index]), group.lanes.load(image + (group.window + tap.offset + at)), sum);
      });
    }
    sums.store(postOps, results, group.results, group.channel);
  });
}

void convolveDepthwiseBytes(const WindowRun& run, const ByteImage& image, const float* weights, const PostOps& postOps,
                            float* results) {
  // A byte in the low bits of 2^23 makes that float larger by its value. Flipping its top bit makes it unsigned.
  constexpr float kBase = 0x1p23F;
  const int flip = image.isSigned ? 0x80 : 0;
  const hn::Rebind<int32_t, Floats> ints;
  const auto bits = hn::Set(ints, std::bit_cast<int32_t>(kBase) | flip);
  const Vector zero = splat(kBase + static_cast<float>(image.zero + flip));
  const auto* bytes = reinterpret_cast<const uint8_t*>(image.bytes);
  const auto load = [=](const auto& lanes, int64_t at) DODIFF_INLINE {
    return hn::BitCast(kFloats, hn::PromoteTo(ints, lanes.load(bytes + at)) ^ bits) - zero;
  };
  convolve(run, load, weights, postOps, results);
}

template <class Real>
HWY_INLINE auto maximaOf(const auto& group, std::span<const Tap> taps, const Real* image) {
  auto maxima = group.filled(-std::numeric_limits<Real>::infinity());
  for (const Tap& tap : taps) {
    group.forEachRow(tap, [&](int row, int64_t at) DODIFF_INLINE {
      // A mask has all bits set, which makes a NaN.
      const VectorOf<Real> x = group.lanes.load(image + at);
      maxima.values[row] = hn::Or(atLeast(maxima.values[row], x), hn::VecFromMask(kTag<Real>, hn::IsNaN(x)));
    });
  }
  return maxima;
}

template <class Real>
void maxPoolForward(const WindowRun& run, const Real* image, Real* results) {
  forEachGroup<Real, 4>(run, [=](const auto& group) DODIFF_INLINE {
    maximaOf(group, run.taps, image).store({}, results, group.results, group.channel);
  });
}

template <class T>
HWY_INLINE void maxPoolOf(const WindowRun& run, const T* image, T* results) {
  const hn::ScalableTag<T> bytes;
  for (int64_t i = 0; i < run.count; ++i) {
    for (int64_t channel = run.channels.begin; channel < run.channels.end; channel += hn::MaxLanes(bytes)) {
      const auto left = static_cast<size_t>(run.channels.end - channel);
      const int64_t window = run.window + (i * run.step) + channel;
      auto maxima = hn::Set(bytes, std::numeric_limits<T>::min());
      for (const Tap& tap : run.taps) maxima = hn::Max(maxima, hn::LoadN(bytes, image + (window + tap.offset), left));
      hn::StoreN(maxima, bytes, results + run.result + (i * run.channelCount) + channel, left);
    }
  }
}

void maxPoolOfBytes(const WindowRun& run, const std::byte* image, bool areSigned, std::byte* results) {
  if (areSigned) return maxPoolOf(run, reinterpret_cast<const int8_t*>(image), reinterpret_cast<int8_t*>(results));
  maxPoolOf(run, reinterpret_cast<const uint8_t*>(image), reinterpret_cast<uint8_t*>(results));
}

template <class Real>
void avgPoolForward(const WindowRun& run, const Real* image, const Real* weights, Real* results) {
  forEachGroup<Real, 4>(run, [=](const auto& group) DODIFF_INLINE {
    auto sums = group.filled(0);
    for (const Tap& tap : run.taps) {
      group.forEachRow(tap,
                       [&](int row, int64_t at) DODIFF_INLINE { sums.values[row] += group.lanes.load(image + at); });
    }
    sums.forEach([&](VectorOf<Real>& x, int row, int64_t)
                     DODIFF_INLINE { x *= splat(weights[group.resultIndex + row]); });
    sums.store({}, results, group.results, group.channel);
  });
}

template <class Real>
HWY_INLINE auto resultsOf(const auto& group, const Real* results) {
  auto tile = group.filled(0);
  tile.forEach([&](VectorOf<Real>& x, int row, int64_t)
                   DODIFF_INLINE { x = group.lanes.load(results + group.results[row] + group.channel); });
  return tile;
}

template <class Real>
void maxPoolBackward(const WindowRun& run, const Real* results, const Real* image, Real* totals) {
  forEachGroup<Real, 4>(run, [=](const auto& group) DODIFF_INLINE {
    const auto maxima = maximaOf(group, run.taps, image);
    auto unspent = resultsOf(group, results);
    for (const Tap& tap : run.taps) {
      group.forEachRow(tap, [&](int row, int64_t at) DODIFF_INLINE {
        const VectorOf<Real> x = group.lanes.load(image + at);
        const auto wins = hn::Or(hn::Eq(x, maxima.values[row]), hn::IsNaN(x));
        group.lanes.store(group.lanes.load(totals + at) + hn::IfThenElseZero(wins, unspent.values[row]), totals + at);
        unspent.values[row] = hn::IfThenZeroElse(wins, unspent.values[row]);
      });
    }
  });
}

template <class Real>
void avgPoolBackward(const WindowRun& run, const Real* results, const Real* weights, Real* totals) {
  forEachGroup<Real, 4>(run, [=](const auto& group) DODIFF_INLINE {
    auto shares = resultsOf(group, results);
    shares.forEach([&](VectorOf<Real>& x, int row, int64_t)
                       DODIFF_INLINE { x *= splat(weights[group.resultIndex + row]); });
    for (const Tap& tap : run.taps) {
      group.forEachRow(tap, [&](int row, int64_t at) DODIFF_INLINE {
        group.lanes.store(group.lanes.load(totals + at) + shares.values[row], totals + at);
      });
    }
  });
}

template <class Real>
void depthwiseBackwardData(const WindowRun& run, const Real* results, const Real* weights, Real* totals) {
  forEachGroup<Real, 4>(run, [=](const auto& group) DODIFF_INLINE {
    const auto given = resultsOf(group, results);
    for (const Tap& tap : run.taps) {
      const VectorOf<Real> factors = group.lanes.load(weights + (tap.index * run.channelCount) + group.channel);
      group.forEachRow(tap, [&](int row, int64_t at) DODIFF_INLINE {
        group.lanes.store(hn::MulAdd(given.values[row], factors, group.lanes.load(totals + at)), totals + at);
      });
    }
  });
}

template <class Real>
void depthwiseBackwardWeights(const WindowRun& run, const Real* image, const Real* results, Real* totals) {
  forEachGroup<Real, 8>(run, [=](const auto& group) DODIFF_INLINE {
    const auto given = resultsOf(group, results);
    for (const Tap& tap : run.taps) {
      VectorOf<Real> sum = hn::Zero(kTag<Real>);
      group.forEachRow(tap, [&](int row, int64_t at) DODIFF_INLINE {
        sum = hn::MulAdd(given.values[row], group.lanes.load(image + at), sum);
      });
      Real* total = totals + (tap.index * run.channelCount) + group.channel;
      group.lanes.store(group.lanes.load(total) + sum, total);
    }
  });
}

}  // namespace
}  // namespace dodiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::cpu {

template <class Real>
void convolveDepthwise(const WindowRun& run, const Real* image, const Real* weights, const PostOps& postOps,
                       Real* results) {
  HWY_EXPORT_T(Table, convolveDepthwise<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(run, image, weights, postOps, results);
}
DODIFF_FOR_EACH_REAL(convolveDepthwise);

template <class Real>
void convolveStencil(const WindowRun& run, const Real* image, const Real* weights, const PostOps& postOps,
                     Real* results) {
  HWY_EXPORT_T(Table, convolveStencil<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(run, image, weights, postOps, results);
}
DODIFF_FOR_EACH_REAL(convolveStencil);

HWY_EXPORT(convolveDepthwiseBytes);
void convolveDepthwiseBytes(const WindowRun& run, const ByteImage& image, const float* weights, const PostOps& postOps,
                            float* results) {
  HWY_DYNAMIC_DISPATCH(convolveDepthwiseBytes)(run, image, weights, postOps, results);
}

template <class Real>
void maxPoolForward(const WindowRun& run, const Real* image, Real* results) {
  HWY_EXPORT_T(Table, maxPoolForward<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(run, image, results);
}
DODIFF_FOR_EACH_REAL(maxPoolForward);

HWY_EXPORT(maxPoolOfBytes);
void maxPoolOfBytes(const WindowRun& run, const std::byte* image, bool areSigned, std::byte* results) {
  HWY_DYNAMIC_DISPATCH(maxPoolOfBytes)(run, image, areSigned, results);
}

template <class Real>
void avgPoolForward(const WindowRun& run, const Real* image, const Real* weights, Real* results) {
  HWY_EXPORT_T(Table, avgPoolForward<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(run, image, weights, results);
}
DODIFF_FOR_EACH_REAL(avgPoolForward);

template <class Real>
void maxPoolBackward(const WindowRun& run, const Real* results, const Real* image, Real* totals) {
  HWY_EXPORT_T(Table, maxPoolBackward<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(run, results, image, totals);
}
DODIFF_FOR_EACH_REAL(maxPoolBackward);

template <class Real>
void avgPoolBackward(const WindowRun& run, const Real* results, const Real* weights, Real* totals) {
  HWY_EXPORT_T(Table, avgPoolBackward<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(run, results, weights, totals);
}
DODIFF_FOR_EACH_REAL(avgPoolBackward);

template <class Real>
void depthwiseBackwardData(const WindowRun& run, const Real* results, const Real* weights, Real* totals) {
  HWY_EXPORT_T(Table, depthwiseBackwardData<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(run, results, weights, totals);
}
DODIFF_FOR_EACH_REAL(depthwiseBackwardData);

template <class Real>
void depthwiseBackwardWeights(const WindowRun& run, const Real* image, const Real* results, Real* totals) {
  HWY_EXPORT_T(Table, depthwiseBackwardWeights<Real>);
  HWY_DYNAMIC_DISPATCH_T(Table)(run, image, results, totals);
}
DODIFF_FOR_EACH_REAL(depthwiseBackwardWeights);

}  // namespace dodiff::cpu
#endif
