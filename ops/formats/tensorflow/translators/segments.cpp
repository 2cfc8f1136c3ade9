// Ops that sort slices into numbered groups, and histograms.

#include <dodiff/indexing.h>
#include <dodiff/segments.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

using SegmentReduction = SDVariable (*)(V, V, const Operand&);

SDVariable countIn(N n, size_t input) { return asNonNegative("the count", integerBeside(n[input], asSizes(n[input]))); }

Translator reducingSorted(SDVariable (*reduction)(V, V)) {
  return [reduction](N n) { return reduction(n[0], withRank(n[1], 1)); };
}

/// Slices with a negative id go to a spare segment, which is dropped.
SDVariable unsortedSegments(N n, SegmentReduction reduction) {
  const SDVariable count = integerBeside(n[0], asSizes(n[2]));
  const SDVariable given = asIndices("the ids", n[1]);
  const SDVariable ids = require(given, given < count, "an id must be below the number of segments");
  return stridedSlice(reduction(n[0], where(ids < 0, count, ids), count + 1), {0}, joinSizes({count}), {1});
}

SDVariable unsortedMinima(N n) {
  const SDVariable minima = unsortedSegments(n, unsortedSegmentMin);
  return isFloat(minima.dataType()) ? -atLeastLowest(n, -minima) : minima;
}

/// Reduces the slices that input 1 picks. The number of segments may be a last input.
Translator reducingPicked(SegmentReduction reduction) {
  return [reduction](N n) {
    n.ignore("sparse_gradient");
    const SDVariable count = n.hasInput(3) ? asSizes(n[3]) : countUpTo(asIndices("the ids", n[2]));
    return reduction(gather(n[0], asNonNegative("the indices", n[1])), withRank(n[2], 1), count);
  };
}

SDVariable stitched(N n) {
  const size_t count = n.inputCount() / 2;
  return dynamicStitch(partOf(n.inputs(), 0, count), partOf(n.inputs(), count));
}

/// Adds up the weights of each bin, along the last axis. Without any weights they are 1. Later bins are dropped.
SDVariable binTotals(V bins, V count, V weights) {
  const SDVariable missing = castTo(size(weights) == 0, DType::i64) * size(bins);
  const SDVariable terms = nn::pad(flattened(weights), {0}, joinSizes({missing}), {.value = 1});
  const SDVariable zeros = broadcastTo(scalarLike(weights, 0), joinSizes({sizesOf(bins, 0, -1), count + 1}));
  const SDVariable totals = scatterElements(zeros, minimum(asNonNegative("the bins", bins), count),
                                            reshape(terms, shape(bins)), -1, ScatterMode::add);
  return stridedSlice(totals, {0}, joinSizes({count}), {1}, {-1});
}

SDVariable binTotalsByRow(N n) {
  const SDVariable bins = n[0].hasRank() && n[0].rank() == 0 ? flattened(n[0]) : n[0];
  if (!n.flag("binary_output")) return binTotals(bins, countIn(n, 1), n[2]);
  return castTo(binTotals(bins, countIn(n, 1), onesLike(bins)) > 0, n[2].dataType());
}

/// Values outside the range count for the bin at that end.
SDVariable histogram(N n) {
  expectShape("the range", n[1], {2}, "a start and an end");
  const SDVariable values = castTo(flattened(n[0]), DType::f64);
  const SDVariable start = castTo(component(n[1], 0), DType::f64);
  const SDVariable end = castTo(component(n[1], 1), DType::f64);
  const SDVariable count = castTo(asSizes(n[2]), DType::f64);
  const SDVariable width = (end / count) - (start / count);
  const SDVariable bins = castTo(clipByValue((values - start) / width, 0, count - 1), DType::i64);
  const SDVariable token = assertAll((start < end) & (count > 0), "it needs a rising range and at least one bin") &
                           assertAll(~isNaN(values), "a value is NaN");
  return narrowed(n, "dtype", unsortedSegmentSum(onesLike(bins), guarded(bins, token), asSizes(n[2])));
}

}  // namespace

void addSegments(Translators& table) {
  table.add("SegmentSum", "scatter", reducingSorted(segmentSum));
  table.add("SegmentProd", "scatter", reducingSorted(segmentProd));
  table.add("SegmentMax", "scatter", reducingSorted(segmentMax));
  table.add("SegmentMin", "scatter", reducingSorted(segmentMin));
  table.add("SegmentMean", "scatter", reducingSorted(segmentMean));
  table.add("UnsortedSegmentSum", "scatter", [](N n) { return unsortedSegments(n, unsortedSegmentSum); });
  table.add("UnsortedSegmentProd", "scatter", [](N n) { return unsortedSegments(n, unsortedSegmentProd); });
  table.add("UnsortedSegmentMax", "scatter",
            [](N n) { return atLeastLowest(n, unsortedSegments(n, unsortedSegmentMax)); });
  table.add("UnsortedSegmentMin", "scatter", unsortedMinima);
  for (const std::string suffix : {"", "WithNumSegments"}) {
    table.add("SparseSegmentSum" + suffix, "scatter", reducingPicked(unsortedSegmentSum));
    table.add("SparseSegmentMean" + suffix, "scatter", reducingPicked(unsortedSegmentMean));
    table.add("SparseSegmentSqrtN" + suffix, "scatter", reducingPicked(unsortedSegmentSqrtN));
  }
  table.add("DynamicPartition", "",
            [](N n) { return dynamicPartition(n[0], n[1], countOfParts(n, "num_partitions")); });
  for (const char* name : {"DynamicStitch", "ParallelDynamicStitch"}) table.add(name, "scatter", stitched);
  table.add("Bincount", "", [](N n) { return binTotals(flattened(n[0]), countIn(n, 1), n[2]); });
  table.add("DenseBincount", "", binTotalsByRow);
  table.add("HistogramFixedWidth", "", histogram);
}

}  // namespace dodiff::tensorflow
