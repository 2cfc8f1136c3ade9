#include "runtime/onednn/convolution_parts.h"

#include "runtime/schedule/chunks.h"

namespace dodiff::onednn {
namespace {

struct Rows {
  Interval image;
  Interval results;
};

/// Some results, and the rows of the image that they read.
Rows rowsForResults(const Slide& slide, Interval results) {
  return {{std::max<int64_t>(slide.position(results.begin, 0), 0),
           std::min(slide.position(results.end - 1, slide.kernel - 1) + 1, slide.image)},
          results};
}

/// The rows of the image from the start of one window to that of another, and all results that read them.
Rows rowsForImage(const Slide& slide, Interval windows) {
  const auto startOf = [&](int64_t window) { return std::clamp<int64_t>(slide.position(window, 0), 0, slide.image); };
  const int64_t overlapping = (slide.kernel - 1) * slide.dilation / slide.stride;
  return {{startOf(windows.begin), windows.end == slide.results ? slide.image : startOf(windows.end)},
          {std::max<int64_t>(windows.begin - overlapping, 0), windows.end}};
}

/// That many bands, or one if some band would lie in the padding alone.
std::vector<Rows> bandsOf(const Slide& slide, int64_t count, Overlap overlap) {
  std::vector<Rows> bands;
  for (int64_t band = 0; count > 1 && band < count; ++band) {
    const Interval mine = share(slide.results, band, count);
    bands.push_back(overlap == Overlap::image ? rowsForResults(slide, mine) : rowsForImage(slide, mine));
  }
  const bool isCut = count > 1 && std::ranges::all_of(bands, [](const Rows& rows) { return rows.image.size() > 0; });
  return isCut ? bands : std::vector<Rows>{{{0, slide.image}, {0, slide.results}}};
}

}  // namespace

std::vector<ConvolutionPart> cutConvolution(const Convolution& whole, int threads, Overlap overlap) {
  const Slide& slide = whole.window[0];
  const int64_t batches = std::min<int64_t>(threads, whole.batch);
  const std::vector<Rows> bands = bandsOf(slide, std::min(divideUp(threads, whole.batch), slide.results), overlap);
  std::vector<ConvolutionPart> parts;
  for (int64_t i = 0; i < batches; ++i) {
    for (const auto& [image, results] : bands) {
      ConvolutionPart& part = parts.emplace_back(whole, share(whole.batch, i, batches), image, results);
      part.sizes.batch = part.batch.size();
      Slide& own = part.sizes.window[0];
      own.image = image.size();
      own.results = results.size();
      own.before = image.begin - slide.position(results.begin, 0);
      own.after = own.position(own.results - 1, own.kernel - 1) + 1 - own.image;
    }
  }
  return parts;
}

}  // namespace dodiff::onednn
