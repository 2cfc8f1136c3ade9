#include "runtime/cpu/quantized/window_reader.h"

#include <cstring>
#include <ranges>

namespace dodiff::cpu {

WindowReader::WindowReader(const Convolution& sizes) : imageBytes_(sizes.channels) {
  int64_t rowBytes = sizes.channels;
  for (const Slide& slide : sizes.window | std::views::reverse) {
    axes_.insert(axes_.begin(), {slide, imageBytes_, windows_, rowBytes});
    imageBytes_ *= slide.image;
    windows_ *= slide.results;
    rowBytes *= slide.kernel;
  }
  const Slide& last = sizes.window.back();
  const auto windows = std::views::iota(int64_t{0}, last.results);
  const auto countOf = [&](const auto& test) {
    return static_cast<int64_t>(std::ranges::partition_point(windows, test) - windows.begin());
  };
  whole_ = {countOf([&](int64_t window) { return last.position(window, 0) < 0; }),
            countOf([&](int64_t window) { return last.position(window, last.kernel - 1) < last.image; })};
}

void WindowReader::read(const uint8_t* images, Interval rows, Target target) const {
  const int64_t inLine = axes_.back().slide.results;
  while (rows.size() > 0) {
    const int64_t count = std::min(rows.size(), inLine - (rows.begin % inLine));
    readLine(0, images + (rows.begin / windows_ * imageBytes_), rows.begin % windows_, count, target);
    rows.begin += count;
    target.first += count * target.stride;
  }
}

void WindowReader::readLine(size_t axis, const uint8_t* image, int64_t window, int64_t count, Target target) const {
  const auto& [slide, imageBytes, windows, rowBytes] = axes_[axis];
  if (axis + 1 < axes_.size()) {
    for (int64_t tap = 0; tap < slide.kernel; ++tap, target.first += rowBytes) {
      if (const int64_t position = slide.position(window / windows, tap); position >= 0 && position < slide.image) {
        readLine(axis + 1, image + (position * imageBytes), window % windows, count, target);
      } else {
        for (int64_t i = 0; i < count; ++i) std::memset(target.first + (i * target.stride), target.zero, rowBytes);
      }
    }
    return;
  }
  for (const int64_t end = window + count; window < end; ++window, target.first += target.stride) {
    if (slide.dilation == 1 && window >= whole_.begin && window < whole_.end) {
      std::memcpy(target.first, image + (slide.position(window, 0) * imageBytes), slide.kernel * rowBytes);
      continue;
    }
    for (int64_t tap = 0; tap < slide.kernel; ++tap) {
      if (const int64_t position = slide.position(window, tap); position >= 0 && position < slide.image) {
        std::memcpy(target.first + (tap * rowBytes), image + (position * imageBytes), rowBytes);
      } else {
        std::memset(target.first + (tap * rowBytes), target.zero, rowBytes);
      }
    }
  }
}

}  // namespace dodiff::cpu
