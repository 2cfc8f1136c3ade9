#include "runtime/onednn/convolution_blocks.h"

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

/// That many strips, or one if some strip would lie in the padding alone.
std::vector<Rows> stripsOf(const Slide& slide, int64_t count, Overlap overlap) {
  std::vector<Rows> strips;
  for (int64_t strip = 0; count > 1 && strip < count; ++strip) {
    const Interval mine = share(slide.results, strip, count);
    strips.push_back(overlap == Overlap::image ? rowsForResults(slide, mine) : rowsForImage(slide, mine));
  }
  const bool isCut = count > 1 && std::ranges::all_of(strips, [](const Rows& rows) { return rows.image.size() > 0; });
  return isCut ? strips : std::vector<Rows>{{{0, slide.image}, {0, slide.results}}};
}

/// The pixels of some rows of some images, whose rows are counted by `extent`.
Interval pixelsOf(const Window& window, int64_t Slide::* extent, Interval batch, Interval rows) {
  const int64_t height = window[0].*extent;
  const int64_t perRow = elementCount(listOf(window, extent)) / height;
  return {((batch.begin * height) + rows.begin) * perRow, (((batch.end - 1) * height) + rows.end) * perRow};
}

}  // namespace

std::vector<ConvolutionBlock> cutConvolution(const Convolution& whole, int64_t count, Overlap overlap) {
  const Slide& slide = whole.window[0];
  const int64_t batches = std::min(count, whole.batch);
  const std::vector<Rows> strips = stripsOf(slide, std::min(divideUp(count, whole.batch), slide.results), overlap);
  std::vector<ConvolutionBlock> blocks;
  for (int64_t i = 0; i < batches; ++i) {
    const Interval batch = share(whole.batch, i, batches);
    for (const auto& [image, results] : strips) {
      ConvolutionBlock& block = blocks.emplace_back(whole, pixelsOf(whole.window, &Slide::image, batch, image),
                                                    pixelsOf(whole.window, &Slide::results, batch, results));
      block.sizes.batch = batch.size();
      Slide& own = block.sizes.window[0];
      own.image = image.size();
      own.results = results.size();
      own.before = image.begin - slide.position(results.begin, 0);
      own.after = own.position(own.results - 1, own.kernel - 1) + 1 - own.image;
    }
  }
  return blocks;
}

}  // namespace dodiff::onednn
