// Ops that pick and draw boxes. A box is (top, left, bottom, right).

#include <cmath>

#include <dodiff/control_flow.h>
#include <dodiff/image.h>
#include <dodiff/indexing.h>
#include <dodiff/ordering.h>
#include <dodiff/statistics.h>

#include "graph/support/lists.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

constexpr double kDropped = -HUGE_VAL;

SDVariable limitIn(N n, size_t input) { return integerBeside(n[input], asSizes(n[input])); }

/// The first version has its overlap threshold as an attribute, and the first two have no threshold for scores.
SDVariable suppressed(N n) {
  expectShape("the boxes", n[0], {Dim::unknown(), 4}, "[boxes, 4]");
  const SDVariable scores = widened(n[1]);
  const SDVariable overlap = n.hasInput(3) ? widened(n[3]) : scalarLike(scores, n.real("iou_threshold", 0.5));
  const SDVariable least = n.hasInput(4) ? widened(n[4]) : scalarLike(scores, -largestOf(scores.dataType()));
  const SDVariable boxes = reshape(widened(n[0]), joinSizes({sizeAt(n[0], 0), 4}));
  return image::nonMaxSuppression(boxes, scores, limitIn(n, 2), {.iouThreshold = overlap, .scoreThreshold = least});
}

/// Picks the best box again and again, and lets `rescore` lower all scores after each. Returns the indices, and the
/// scores that they had then.
Variables pickedGreedily(N n, const std::function<SDVariable(V scores, V best)>& rescore) {
  const SDVariable least = widened(n[4]);
  const SDVariable places = iota(sizeAt(n[1], 0));
  const ScanBody pick = [&](const Variables& states, const Variables& /*items*/) {
    const SDVariable scores = where(states[0] > least, states[0], kDropped);
    const SDVariable top = max(scores);
    const SDVariable best = min(where(scores == top, places, INT64_MAX));
    const SDVariable rest = where((places == best) | (scores == kDropped), kDropped, rescore(scores, best));
    return ScanResult{{reshape(rest, shape(states[0]))}, {best, top}};
  };
  const SDVariable steps = minimum(asNonNegative("the number of boxes", limitIn(n, 2)), sizeAt(n[1], 0));
  const Variables picks = scan({withoutGradient(widened(n[1]))}, {}, pick, {.steps = steps}).outputs;
  return mapped(picks, [&](V items) { return booleanMask(items, picks[1] > kDropped); });
}

/// The intersection over union of each box with the one at `index`.
SDVariable overlapsWith(V boxes, V index) {
  const Variables corners = split(boxes, 2, 1);
  const SDVariable low = minimum(corners[0], corners[1]);
  const SDVariable high = maximum(corners[0], corners[1]);
  const SDVariable areas = prod(high - low, {1});
  const SDVariable sides = minimum(high, gather(high, index)) - maximum(low, gather(low, index));
  const SDVariable shared = prod(maximum(sides, 0), {1});
  return where(shared > 0, shared / (areas + gather(areas, index) - shared), 0);
}

/// The picks, filled up with zeros if the node asks for that, and then their number.
Variables withCount(N n, Variables picks) {
  const SDVariable count = sizeAt(picks[0], 0);
  picks[0] = castTo(picks[0], DType::i32);
  if (n.flag("pad_to_max_output_size")) {
    const SDVariable limit = joinSizes({limitIn(n, 2)});
    for (SDVariable& items : picks) items = reshape(nn::pad(items, {0}, limit - count), limit);
  }
  return joined(picks, Variables{castTo(count, DType::i32)});
}

/// With a positive sigma it is Soft-NMS, where an overlap lowers a score by a Gaussian factor and drops no box itself.
Variables suppressedWithScores(N n) {
  const SDVariable sigma = widened(n[5]);
  const auto soft = [&] {
    return pickedGreedily(
        n, [&](V scores, V best) { return scores * exp(-0.5 / sigma * square(overlapsWith(widened(n[0]), best))); });
  };
  const auto hard = [&] {
    const SDVariable picked = suppressed(n);
    return Variables{picked, gather(widened(n[1]), picked)};
  };
  n.ignoreInput(3);
  const Variables picks = ifCond(sigma > 0, soft, hard);
  return withCount(n, {picks[0], castTo(picks[1], n[1].dataType())});
}

SDVariable suppressedByOverlaps(N n) {
  const auto rescore = [&](V scores, V best) { return where(gather(n[0], best, 1) > n[3], kDropped, scores); };
  return castTo(pickedGreedily(n, rescore)[0], DType::i32);
}

/// For boxes [batch, n, classes or 1, 4] and scores [batch, n, classes]: the best boxes of each image among those that
/// stay in their class, with their scores, classes and number. Zeros fill the rest.
Variables suppressedByClass(N n) {
  const SDVariable scores = permute(n[1], {0, 2, 1});
  const SDVariable boxes = broadcastTo(permute(n[0], {0, 2, 1, 3}), joinSizes({shape(scores), 4}));
  const SDVariable batch = sizeAt(scores, 0);
  const SDVariable classes = sizeAt(scores, 1);
  const SDVariable count = sizeAt(scores, 2);
  const SDVariable lists = reshape(scores, joinSizes({batch * classes, 1, count}));
  const SDVariable picked = image::nonMaxSuppression(reshape(boxes, joinSizes({batch * classes, count, 4})), lists,
                                                     limitIn(n, 2), {.iouThreshold = n[4], .scoreThreshold = n[5]});
  const SDVariable kept =
      scatterNd(broadcastTo(scalarLike(lists, kDropped), shape(lists)), picked, gatherNd(lists, picked));

  const SDVariable total = n.flag("pad_per_class") ? minimum(limitIn(n, 3), limitIn(n, 2) * classes) : limitIn(n, 3);
  const auto filledUp = [&](V items, V sizes, double filler) {
    return nn::pad(reshape(items, sizes), {0}, joinSizes({total}), {.value = filler, .axes = {1}});
  };
  const Sorted best = topK(filledUp(kept, joinSizes({batch, classes * count}), kDropped), total);
  const SDVariable isFound = best.values > kDropped;
  const SDVariable corners =
      gatherNd(filledUp(boxes, joinSizes({batch, classes * count, 4}), 0), expandDims(best.indices, {-1}), 1);
  return {where(expandDims(isFound, {-1}), n.flag("clip_boxes", true) ? clipByValue(corners, 0, 1) : corners, 0),
          where(isFound, best.values, 0), castTo(where(isFound, best.indices / maximum(count, 1), 0), DType::f32),
          castTo(countNonZero(isFound, {1}), DType::i32)};
}

/// The colours in input 2, or TensorFlow's own if there are none: [colours, channels].
SDVariable paletteOf(N n) {
  const SDVariable channels = sizeAt(n[0], 3);
  const auto cut = [&](V colours) { return stridedSlice(colours, {0}, joinSizes({channels}), {1}, {1}); };
  const SDVariable usual = n.constant(
      Tensor::from<float>({10, 4}, {1,   1,   0, 1, 0,   0, 1, 1, 1, 0, 0,   1, 0, 1, 0, 1, 0.5, 0, 0.5, 1,  //
                                    0.5, 0.5, 0, 1, 0.5, 0, 0, 1, 0, 0, 0.5, 1, 0, 1, 1, 1, 1,   0, 1,   1}));
  SDVariable own = where(channels == 1, 1, cut(usual));
  if (!n.hasInput(2)) return own;
  const SDVariable given = sizeAt(n[2], 0);
  return gather(concat({cut(n[2]), own}, 0), iota(where(given > 0, given, sizeAt(own, 0))));
}

/// Outlines the boxes [batch, n, 4], whose coordinates go from 0 to 1. Later ones cover earlier ones.
SDVariable withBoxesDrawn(N n) {
  expectShape("the images", n[0], unknownShape(4), "[batch, height, width, channels]");
  expectShape("the boxes", n[1], {Dim::unknown(), Dim::unknown(), 4}, "[batch, boxes, 4]");
  // Whether each pixel along an axis lies within each box, and whether on one of its two edges.
  const auto along = [&](int64_t axis) {
    const SDVariable length = sizeAt(n[0], axis + 1);
    const SDVariable pixels = beforeOnes(iota(length), 1 - axis);
    const auto edge = [&](int64_t coordinate) {
      return beforeOnes(castTo(component(n[1], coordinate) * castTo(length - 1, DType::f32), DType::i64), 2);
    };
    return Variables{(pixels >= edge(axis)) & (pixels <= edge(axis + 2)),
                     (pixels == edge(axis)) | (pixels == edge(axis + 2))};
  };
  const Variables rows = along(0);
  const Variables columns = along(1);
  const SDVariable isOutline = rows[0] & columns[0] & (rows[1] | columns[1]);
  const SDVariable last = maximum(max(where(isOutline, beforeOnes(iota(sizeAt(n[1], 1)), 2), -1), {1}), -1);
  const SDVariable palette = castTo(paletteOf(n), n[0].dataType());
  return where(expandDims(last >= 0, {-1}), gather(palette, floorMod(last, sizeAt(palette, 0))), n[0]);
}

}  // namespace

void addDetection(Translators& table) {
  for (const char* name : {"NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3"}) {
    table.add(name, "non_max_suppression", [](N n) { return castTo(suppressed(n), DType::i32); });
  }
  table.add("NonMaxSuppressionV4", "non_max_suppression", [](N n) { return withCount(n, {suppressed(n)}); });
  table.add("NonMaxSuppressionV5", "non_max_suppression", suppressedWithScores);
  table.add("NonMaxSuppressionWithOverlaps", "scan", suppressedByOverlaps);
  table.add("CombinedNonMaxSuppression", "non_max_suppression", suppressedByClass);
  for (const char* name : {"DrawBoundingBoxes", "DrawBoundingBoxesV2"}) table.add(name, "", withBoxesDrawn);
}

}  // namespace dodiff::tensorflow
