#include "ops/image/roi_pooling.h"
#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using namespace image;

void suppressionRows(Table& t) {
  const auto pick = [](int64_t limit, const SuppressionOptions& options = {}) {
    return [=](Var boxes, Var scores) { return nonMaxSuppression(boxes, scores, limit, options); };
  };
  // The second box, which has its corners swapped, covers three quarters of the first. The third is apart.
  const Tensor boxes = f32({3, 4}, {0, 0, 1, 4, 1, 3, 0, 0, 5, 5, 6, 6});
  const Tensor scores = f32({2, 3, 1});
  t.add("the better box stays", pick(9), {boxes, scores}).gives(i64({1, 2}));
  t.add("an overlap at the threshold", pick(9, {0.75}), {boxes, scores}).gives(i64({1, 0, 2}));
  t.add("a limit", pick(1), {boxes, scores}).gives(i64({1}));
  t.add("a score at the threshold", pick(9, {.scoreThreshold = 1}), {boxes, scores}).gives(i64({1}));
  t.add("ties and NaN", pick(9), {boxes, f32({1, 1, kNan})}).gives(i64({0}));
  t.add("no boxes", pick(9), {random({0, 4}), random({0})}).gives(i64({0}, {}));
  t.add("centres and sizes", pick(9, {.centred = true}), {f32({2, 4}, {0, 0, 4, 4, 1, 0, 4, 4}), f32({1, 2})})
      .gives(i64({1}));
  t.add("two classes", pick(9), {boxes.reshape({1, 3, 4}), f32({1, 2, 3}, {2, 3, 1, 2, 1, 3})})
      .gives(i64({4, 3}, {0, 0, 1, 0, 0, 2, 0, 1, 2, 0, 1, 0}));
  t.add("many boxes", pick(3), {random({"b", "n", 4}), random({"b", "c", "n"})});
  t.add("too few scores", pick(9), {boxes, f32({1, 2})}).fails("needs boxes [batch, n, 4] and scores");
  t.add("a threshold above 1", pick(9, {2}), {boxes, scores}).failsToRun("is not from 0 to 1");
}

/// Pixel (y, x) holds 4y + x, so a mean of interpolated points is that of their positions.
Tensor ramp(const Sizes& shape) { return f32(shape, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}); }

void alignRows(Table& t) {
  const auto align = [](int64_t rows, int64_t columns, const RoiOptions& options = {}) {
    return [=](Var x, Var boxes, Var images) { return roiAlign(x, boxes, images, rows, columns, options); };
  };
  const Tensor x = ramp({1, 1, 4, 4});
  const Tensor box = f32({1, 4}, {0.75, 1.25, 3.25, 2.75});
  t.add("roiAlign", align(1, 2), {x, box, i64({0})}).gives(f32({1, 1, 1, 2}, {6.875, 8.125}));
  t.add("pixels at whole numbers, at half the scale", align(1, 1, {0.5, 2, false}), {x, box, i64({0})})
      .gives(f32({1, 1, 1, 1}, {5.5}));
  t.add("boxes with different numbers of points", align(1, 1),
        {x, constant(f32({3, 4}, {0, 0, 4, 4, 1, 2, 2, 3, 1, 1, 1, 1})), i32({0, 0, 0})})
      .gives(f32({3, 1, 1, 1}, {7.5, 9, 0}));
  t.add("a box outside", align(1, 1), {x, constant(f32({1, 4}, {7, 7, 8, 8})), i64({0})}).gives(f32({1, 1, 1, 1}, {0}));
  t.add("no boxes to align", align(2, 2), {x, random({0, 4}), i64({0}, {})}).gives(f32({0, 1, 2, 2}, {}));
  t.add("many boxes to align", align(2, 3, {.samplingRatio = 2}),
        {random({2, "c", 3, 4}), random({3, 4}, {0, 4}), i64({1, 0, 1})});
  t.add("a missing image", align(1, 1), {x, box, i64({1})}).failsToRun("out of range");
  t.add("no bins", align(0, 1), {x, box, i64({0})}).fails("cannot have 0 by 1 bins");
  t.add("the largest weighted pixel",
        [](Var image, Var boxes, Var images) { return roiAlignMax(image, boxes, images, 1, 1, {}); },
        {x, constant(f32({2, 4}, {0, 0, 2, 3, 1.5, 1, 2.5, 2})), i64({0, 0})})
      .gives(f32({2, 1, 1, 1}, {9, 3}));

  const auto pool = [](Var image, Var boxes) { return maxRoiPool(image, boxes, {1, 2}, 0.5); };
  t.add("maxRoiPool", pool, {x, f32({2, 5}, {0, 0, 0, 4, 2, 0, 6, 0, 12, 0})})
      .gives(f32({2, 1, 1, 2}, {5, 6, 3, 0}))
      .atKink();
  t.add("maxRoiPool of channels", pool, {random({2, "c", 3, 4}), constant(f32({1, 5}, {1, 0, 0, 6, 4}))});
  t.add("a missing image to pool", pool, {x, f32({1, 5}, {1, 0, 0, 1, 1})}).failsToRun("has no image 1");
}

void cropRows(Table& t) {
  const auto crop = [](int64_t rows, int64_t columns, const CropOptions& options = {}) {
    return [=](Var x, Var boxes, Var images) { return cropAndResize(x, boxes, images, rows, columns, options); };
  };
  const Tensor x = ramp({1, 4, 4, 1});
  const Tensor box = f32({1, 4}, {0.25, 0.25, 0.75, 1.25});
  t.add("cropAndResize", crop(1, 3, {.extrapolationValue = -1}), {x, box, i32({0})})
      .gives(f32({1, 1, 3, 1}, {6.75, 8.25, -1}));
  t.add("the nearest crop", crop(2, 3, {Interpolation::nearest}), {x, box, i32({0})})
      .gives(f32({1, 2, 3, 1}, {5, 6, 0, 9, 10, 0}));
  t.add("the whole image", crop(4, 4), {x, constant(f32({1, 4}, {0, 0, 1, 1})), i32({0})}).gives(x);
  t.add("many crops", crop(3, 2), {random({2, 3, 4, "c"}), random({3, 4}, {0, 1}), i64({1, 0, 1})});
  t.add("three coordinates", crop(1, 1), {x, random({1, 3}), i32({0})}).fails("the boxes must be [boxes, 4]");
}

}  // namespace

void detectionCases(Table& t) {
  suppressionRows(t);
  alignRows(t);
  cropRows(t);
}

}  // namespace dodiff::test
