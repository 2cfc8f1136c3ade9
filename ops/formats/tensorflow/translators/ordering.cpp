// Ops that rank, search and compare the elements of a list.

#include <cmath>
#include <set>

#include <dodiff/arrange.h>
#include <dodiff/indexing.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>
#include <dodiff/statistics.h>

#include "graph/support/lists.h"
#include "ops/formats/common/idioms.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

/// NaN is passed over, as if it were the `worst` number.
Translator searching(SDVariable (*search)(V, int64_t, KeepDims, Tie), double worst) {
  return [=](N n) {
    const SDVariable x = isFloat(n[0].dataType()) ? where(isNaN(n[0]), worst, n[0]) : n[0];
    const SDVariable places = search(x, idioms::fixedInteger(n[1]), KeepDims::no, Tie::first);
    return castTo(places, typeIn(n, "output_type", DType::i64));
  };
}

/// It is an attribute in the first version of an op, and that input in the second.
SDVariable kOf(N n, size_t input) { return n.has("k") ? n.inputOrAttribute(input, "k") : n[input]; }

Variables largest(N n) {
  n.ignore("sorted");  // They are either way.
  const Sorted found = topK(n[0], kOf(n, 1));
  return {found.values, narrowed(n, "index_type", found.indices)};
}

SDVariable nthElement(N n) {
  const SortOrder order = n.flag("reverse") ? SortOrder::descending : SortOrder::ascending;
  return gather(sort(n[0], -1, order).values, asNonNegative("the place", n[1]), -1);
}

/// Ties count as inside. It is false for a target that is no class, and for a row that is not finite.
SDVariable isInTopK(N n) {
  const SDVariable isTarget = iota(sizeAt(n[0], -1)) == expandDims(asIndices("the targets", n[1]), {-1});
  const SDVariable better = countNonZero(n[0] > sum(where(isTarget, n[0], 0), {-1}, KeepDims::yes), {-1});
  return any(isTarget, {-1}) & all(isFinite(n[0]), {-1}) & (better < integerBeside(better, kOf(n, 2)));
}

/// Where each element along the last axis comes in a stable sort.
SDVariable ranksOf(V x) { return sort(sort(x).indices).indices; }

/// For each value, how many elements of its sorted row are less. Those come before it when both lists are merged.
SDVariable lowerBounds(V sorted, V values) {
  const SDVariable merged =
      splitV(ranksOf(concat({values, sorted}, -1)), joinSizes({sizeAt(values, -1), sizeAt(sorted, -1)}), -1)[0];
  return where(isNaN(values), 0, merged - ranksOf(values));
}

/// The same with the elements that are equal to it.
SDVariable upperBounds(V sorted, V values) {
  const SDVariable merged =
      splitV(ranksOf(concat({sorted, values}, -1)), joinSizes({sizeAt(sorted, -1), sizeAt(values, -1)}), -1)[1];
  return merged - ranksOf(values);
}

SDVariable buckets(N n) {
  const auto& listed = n.attr<std::vector<double>>("boundaries");
  const DType dtype = n[0].dataType() == DType::f64 ? DType::f64 : DType::f32;
  const SDVariable boundaries = n.constant(Tensor::from<double>({std::ssize(listed)}, listed).castTo(dtype));
  return castTo(countNonZero(~(expandDims(castTo(n[0], dtype), {-1}) < boundaries), {-1}), DType::i32);
}

/// The different slices along the axis in input 1, or the elements of a vector, in the order in which they first occur.
/// Then the place of each slice among them, and how often they occur.
Variables distinctSlices(N n) {
  const Sizes given = n.hasInput(1) ? idioms::fixedIntegers(n[1]) : Sizes{};
  if (given.size() > 1) fail("it takes at most one axis, but got {}", toString(given));
  if (given.empty()) expectShape("without an axis, the input", n[0], {Dim::unknown()}, "a vector");
  const auto axis = static_cast<int64_t>(given.empty() ? 0 : normalizeAxis(given[0], n[0].rank()));
  const SDVariable length = joinSizes({sizeAt(n[0], axis)});
  Unique found = unique(n[0], {.axis = axis, .sorted = false});
  if (isFloat(n[0].dataType())) {
    // A slice with NaN equals no other, so it gets a number of its own.
    const SDVariable places = iota(sizeAt(n[0], axis));
    const SDVariable owners = broadcastTo(linedAlong(places, n[0], axis), shape(n[0]));
    const SDVariable nans = scatter(zerosLike(places), owners, castTo(isNaN(n[0]), DType::i64), 0, ScatterMode::add);
    found = unique(where(nans > 0, -1 - places, reshape(found.inverse, length)), {.sorted = false});
  }
  return {gather(n[0], found.indices, axis), narrowed(n, "out_idx", reshape(found.inverse, length)),
          narrowed(n, "out_idx", found.counts)};
}

bool isFixedList(V x) { return isInteger(x.dataType()) && knownValue(x) != nullptr && x.rank() == 1; }

/// The difference as constants. `tf.tensordot` takes its permutations from one.
Variables differenceOfFixedLists(N n) {
  const Sizes items = idioms::fixedIntegers(n[0]);
  const Sizes listed = idioms::fixedIntegers(n[1]);
  const std::set<int64_t> others(listed.begin(), listed.end());
  Sizes places = axisRange(0, std::ssize(items));
  std::erase_if(places, [&](int64_t place) { return others.contains(items[place]); });
  const SDVariable indices = toVariable(places, n[0]);
  return {gather(n[0], indices), narrowed(n, "out_idx", indices)};
}

/// NaN is in no list.
Variables difference(N n) {
  if (isFixedList(n[0]) && isFixedList(n[1])) return differenceOfFixedLists(n);
  const SDVariable others = withRank(n[1], 1);
  const ListDifference found =
      listDiff(withRank(n[0], 1), isFloat(others.dataType()) ? booleanMask(others, ~isNaN(others)) : others);
  return {found.values, narrowed(n, "out_idx", found.indices)};
}

}  // namespace

void addOrdering(Translators& table) {
  table.add("ArgMax", "argmax", searching(argmax, -HUGE_VAL));
  table.add("ArgMin", "argmin", searching(argmin, HUGE_VAL));
  for (const std::string version : {"", "V2"}) {
    table.add("TopK" + version, "top_indices", largest);
    table.add("InTopK" + version, "", isInTopK);
    table.add("Unique" + version, "unique_indices", [](N n) { return partOf(distinctSlices(n), 0, 2); });
    table.add("UniqueWithCounts" + version, "unique_indices", distinctSlices);
  }
  table.add("NthElement", "top_indices", nthElement);
  table.add("LowerBound", "", [](N n) { return narrowed(n, "out_type", lowerBounds(n[0], n[1])); });
  table.add("UpperBound", "", [](N n) { return narrowed(n, "out_type", upperBounds(n[0], n[1])); });
  table.add("Bucketize", "", buckets);
  table.add("ListDiff", "", difference);
  table.add("InvertPermutation", "", invertPermutation);
}

}  // namespace dodiff::tensorflow
