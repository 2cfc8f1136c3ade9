#include "ops/support/window.h"

#include <algorithm>

#include "graph/build.h"
#include "graph/support/fail.h"
#include "graph/tensor/guards.h"
#include "graph/tensor/limits.h"
#include "ops/support/named_choices.h"

namespace dodiff {
namespace {

constexpr NamedChoices<cnn::Padding, 3> kPadding{"padding", {"given", "same", "sameLower"}};

/// The i below `count` for which `start + i * step` lies within `bounds`.
Interval stepsWithin(int64_t start, int64_t step, int64_t count, Interval bounds) {
  const auto firstAt = [&](int64_t bound) { return std::clamp<int64_t>((bound - start + step - 1) / step, 0, count); };
  return {firstAt(bounds.begin), std::max(firstAt(bounds.begin), firstAt(bounds.end))};
}

bool isBelow(const Dim& size, int64_t least) { return isLess(size, least) == true; }

}  // namespace

Interval Slide::tapsWithin(int64_t result, Interval positions) const {
  return stepsWithin(position(result, 0), dilation, kernel, positions);
}

Interval Slide::resultsInside(int64_t tap) const { return stepsWithin(position(0, tap), stride, results, {0, image}); }

Sizes listOf(const Window& window, int64_t Slide::* member) {
  Sizes list;
  for (const Slide& slide : window) list.push_back(slide.*member);
  return list;
}

std::vector<TapRun> tapRunsOf(const Window& window) {
  std::vector<TapRun> runs = {{0, 0, 0, 1, 1}};
  for (const Slide& slide : window) {
    size_t runsPerTap = 0;
    for (const TapRun& run : runs) runsPerTap += run.length;
    std::vector<TapRun> inner;
    for (int64_t tap = 0; tap < slide.kernel; ++tap) {
      const Interval inside = slide.resultsInside(tap);
      if (inside.size() == 0) continue;
      checkLimit(&Limits::memoryBytes, (inner.size() + runsPerTap) * sizeof(TapRun),
                 "the table of the window's taps would take at least");
      for (const TapRun& run : runs) {
        for (int64_t i = 0; i < run.length; ++i) {
          inner.push_back({(run.tap * slide.kernel) + tap, ((run.firstResult + i) * slide.results) + inside.begin,
                           ((run.firstPosition + (i * run.step)) * slide.image) + slide.position(inside.begin, tap),
                           inside.size(), slide.stride});
        }
      }
    }
    runs = std::move(inner);
  }
  std::ranges::stable_sort(runs, {}, &TapRun::tap);
  return runs;
}

WindowRule::WindowRule(const Attributes& attributes, size_t rank) : padding_(kPadding.of(attributes)) {
  if (rank < 3) fail("an image needs axes for the batch, the channels and space, but the rank is {}", rank);
  const size_t axes = rank - 2;
  const Sizes strides = forEachAxis("strides", attributes.get<Sizes>("strides"), axes, 1);
  const Sizes dilations = forEachAxis("dilations", attributes.get<Sizes>("dilations"), axes, 1);
  const Sizes pads = forEachSide(attributes.get<Sizes>("pads"), axes);
  if (std::ranges::min(strides) < 1) fail("the strides {} must be positive", toString(strides));
  if (std::ranges::min(dilations) < 1) fail("the dilations {} must be positive", toString(dilations));
  if (padding_ != cnn::Padding::given && pads != Sizes(pads.size())) {
    fail("the pads {} contradict \"same\" padding; give only one of them", toString(pads));
  }
  for (size_t i = 0; i < axes; ++i) {
    slides_.push_back({.stride = strides[i], .dilation = dilations[i], .before = pads[i], .after = pads[axes + i]});
  }
  overhangs_.resize(axes);
}

void WindowRule::allowOverhang(const Sizes& kernel) {
  for (size_t i = 0; i < slides_.size(); ++i) {
    overhangs_[i] = std::min(slides_[i].stride, spanOf(i, kernel[i]).number() - slides_[i].after) - 1;
  }
}

Dim WindowRule::spanOf(size_t axis, const Dim& kernel) const {
  if (isBelow(kernel, 1)) fail("the kernel's size must be positive, but is {}", kernel);
  return ((kernel - 1) * slides_[axis].dilation) + 1;
}

Shape WindowRule::resultSizes(const Shape& image, const Shape& kernel) const {
  Shape results;
  for (size_t i = 0; const Slide& slide : slides_) {
    const Dim span = spanOf(i, kernel[i]);
    const Dim padded = image[i] + slide.before + slide.after;
    const Dim room = padding_ == cnn::Padding::given ? padded + overhangs_[i] - span : image[i] - 1;
    if (isBelow(room, 0)) {
      fail("the window spans {} along axis {}, where the padded image has only {}", span, i + 2, padded);
    }
    results.push_back((room + slide.stride) / slide.stride);
    ++i;
  }
  return results;
}

Shape WindowRule::imageSizes(const Shape& results, const Shape& kernel) const {
  Shape image;
  for (size_t i = 0; const Slide& slide : slides_) {
    const Dim extra = spanOf(i, kernel[i]) - slide.stride - slide.before - slide.after;
    image.push_back((results[i] * slide.stride) + (padding_ == cnn::Padding::given ? extra : Dim(0)));
    ++i;
  }
  return image;
}

Window WindowRule::resolve(const Sizes& image, const Sizes& kernel) const {
  const Shape results = resultSizes(toShape(image), toShape(kernel));
  Window window = slides_;
  for (size_t i = 0; Slide& slide : window) {
    slide.image = image[i];
    slide.kernel = kernel[i];
    slide.results = results[i++].number();
    if (padding_ == cnn::Padding::given) continue;
    const int64_t total = std::max<int64_t>(slide.position(slide.results - 1, slide.kernel - 1) + 1 - slide.image, 0);
    slide.before = padding_ == cnn::Padding::same ? total / 2 : total - (total / 2);
    slide.after = total - slide.before;
  }
  return window;
}

Attributes windowAttributes(const Sizes& strides, const Sizes& pads, cnn::Padding padding, const Sizes& dilations) {
  return {{"strides", strides}, {"pads", pads}, kPadding.entry(padding), {"dilations", dilations}};
}

Sizes forEachAxis(std::string_view name, const Sizes& list, size_t axes, int64_t fallback) {
  if (std::ranges::any_of(list, [](int64_t item) { return item < INT32_MIN || item > INT32_MAX; })) {
    fail("an item of the {} {} is too large", name, toString(list));
  }
  if (list.size() <= 1) return Sizes(axes, list.empty() ? fallback : list[0]);  // NOLINT(modernize-return-braced-*)
  if (list.size() != axes) fail("the {} {} cannot be for {} spatial axes", name, toString(list), axes);
  return list;
}

Sizes forEachSide(const Sizes& pads, size_t axes) {
  if (pads.size() == 2 * axes) return forEachAxis("pads", pads, 2 * axes, 0);
  const Sizes half = forEachAxis("pads", pads, axes, 0);
  Sizes both = half;
  both.insert(both.end(), half.begin(), half.end());
  return both;
}

const SDVariable& withSpatialAxes(const SDVariable& x, int64_t axes) {
  if (x.hasRank() && x.rank() != axes + 2) {
    fail("{:?} is {}, but needs axes for the batch, the channels and {}-D space", x.name(), typeOf(x), axes);
  }
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): it is used within the caller's expression
}

Shape imageShape(const Dim& batch, const Dim& channels, Shape spatial) {
  spatial.insert(spatial.begin(), {batch, channels});
  return spatial;
}

}  // namespace dodiff
