#include <limits>

#include <dodiff/indexing.h>
#include <dodiff/segments.h>
#include <dodiff/slicing.h>

#include "ops/support/elementwise.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The ids as i64, once it is clear that there is one for each slice of x.
SDVariable idsFor(const SDVariable& x, const SDVariable& ids) {
  if (x.hasRank() &&
      (ids.rank() > x.rank() || !canMatch(std::span<const Dim>(x.getShape()).first(ids.rank()), ids.getShape()))) {
    fail("the ids {} need the shape of the first axes of {}", typeOf(ids), typeOf(x));
  }
  return asIndices("the ids", ids);
}

SDVariable below(const SDVariable& ids, const Operand& count) {
  return require(ids, (ids >= 0) & (ids < count), "an id must be at least 0 and below the number of groups");
}

class Groups {
 public:
  Groups(const SDVariable& x, const SDVariable& ids, const Operand& count)
      : x_(x), count_(integerBeside(x, count)), ids_(below(idsFor(x, ids), count_)) {}
  Groups(const SDVariable& x, const SDVariable& ids) : Groups(x, ids, countUpTo(idsFor(x, ids))) {}

  SDVariable sums() const { return combined(x_, ScatterMode::add, 0); }
  SDVariable products() const { return combined(x_, ScatterMode::mul, 1); }
  SDVariable lasts() const { return combined(x_, ScatterMode::replace, 0); }
  SDVariable maxima() const { return combined(x_, ScatterMode::max, -kInfinity); }
  SDVariable minima() const { return combined(x_, ScatterMode::min, kInfinity); }

  /// The sums, each over what `divisor` makes of its number of slices.
  SDVariable averages(SDVariable (*divisor)(const SDVariable&)) const {
    const SDVariable totals = combined(castTo(x_, countingType(x_.dataType())), ScatterMode::add, 0);
    return castTo(totals / divisor(castTo(maximum(sizes(totals), 1), totals.dataType())), x_.dataType());
  }

  SDVariable zeroIfEmpty(const SDVariable& results) const { return where(sizes(results) == 0, 0, results); }

 private:
  SDVariable combined(const SDVariable& x, ScatterMode mode, double neutral) const {
    // For integers, the cast turns an infinity into the end of their range.
    const SDVariable start = constantBeside(x, Tensor::scalar(neutral).castTo(x.dataType()));
    return scatter(broadcastTo(start, joinSizes({count_, sizesOf(x, ids_.rank())})), ids_, x, 0, mode);
  }

  /// The number of slices in each group, lined up with the results.
  SDVariable sizes(const SDVariable& results) const {
    return linedAlong(combined(onesLike(ids_), ScatterMode::add, 0), results, 0);
  }

  SDVariable x_;
  SDVariable count_;
  SDVariable ids_;
};

}  // namespace

SDVariable unsortedSegmentSum(const SDVariable& x, const SDVariable& ids, const Operand& count) {
  return Groups(x, ids, count).sums();
}

SDVariable unsortedSegmentProd(const SDVariable& x, const SDVariable& ids, const Operand& count) {
  return Groups(x, ids, count).products();
}

SDVariable unsortedSegmentMax(const SDVariable& x, const SDVariable& ids, const Operand& count) {
  return Groups(x, ids, count).maxima();
}

SDVariable unsortedSegmentMin(const SDVariable& x, const SDVariable& ids, const Operand& count) {
  return Groups(x, ids, count).minima();
}

SDVariable unsortedSegmentMean(const SDVariable& x, const SDVariable& ids, const Operand& count) {
  return Groups(x, ids, count).averages(identity);
}

SDVariable unsortedSegmentSqrtN(const SDVariable& x, const SDVariable& ids, const Operand& count) {
  return Groups(x, ids, count).averages(sqrt);
}

SDVariable segmentSum(const SDVariable& x, const SDVariable& ids) { return Groups(x, ids).sums(); }
SDVariable segmentProd(const SDVariable& x, const SDVariable& ids) { return Groups(x, ids).products(); }
SDVariable segmentMean(const SDVariable& x, const SDVariable& ids) { return Groups(x, ids).averages(identity); }

SDVariable segmentMax(const SDVariable& x, const SDVariable& ids) {
  const Groups groups(x, ids);
  return groups.zeroIfEmpty(groups.maxima());
}

SDVariable segmentMin(const SDVariable& x, const SDVariable& ids) {
  const Groups groups(x, ids);
  return groups.zeroIfEmpty(groups.minima());
}

Variables dynamicPartition(const SDVariable& x, const SDVariable& ids, int64_t count) {
  if (count < 1) fail("dynamicPartition needs at least one group, not {}", count);
  const SDVariable groups = below(idsFor(x, ids), count);
  Variables parts;
  for (int64_t group = 0; group < count; ++group) parts.push_back(booleanMask(x, groups == group));
  return parts;
}

SDVariable dynamicStitch(const Variables& ids, const Variables& parts) {
  if (parts.empty() || ids.size() != parts.size()) {
    fail("dynamicStitch needs ids for each of one or more parts, but got {} for {}", ids.size(), parts.size());
  }
  Variables places;
  Variables slices;
  for (size_t i = 0; i < parts.size(); ++i) {
    places.push_back(flattened(idsFor(parts[i], ids[i])));
    slices.push_back(reshape(parts[i], joinSizes({size(ids[i]), sizesOf(parts[i], ids[i].rank())})));
  }
  return Groups(concat(slices, 0), concat(places, 0)).lasts();
}

}  // namespace dodiff
