#include "ops/formats/common/dataflow/lists.h"

#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "graph/graph.h"
#include "graph/support/lists.h"
#include "ops/formats/common/steps.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/support/require.h"

namespace dodiff::lists {
namespace {

constexpr std::string_view kOneShape = "the items of the list must all be as long as the longest";

/// Stands for the unknown shape of items. No model has tensors of this shape.
Shape unknownItem() { return {0, 0, 0, 0}; }

SDVariable asCounts(const SDVariable& x) { return castTo(asSizes(x), DType::i64); }
SDVariable asCount(const SDVariable& x) { return reshape(asCounts(x), Sizes{}); }

struct Ragged {
  /// [count, longest, ...], and the first size of each item.
  SDVariable padded;
  SDVariable lengths;
};

/// The padded items, guarded by a check that there is no padding.
SDVariable listOf(const Ragged& list) {
  const SDVariable checked = require(list.lengths, list.lengths == sizeAt(list.padded, 1), std::string(kOneShape));
  return applyOp(kGuard, {list.padded, all(checked >= 0)});
}

/// The inverse of `listOf`. Absent for any other list.
std::optional<Ragged> asRagged(const SDVariable& list) {
  Graph& graph = Graph::of(list);
  const Node* guard = &graph.producer(graph.idOf(list));
  while (guard->is(kIdentity)) guard = &graph.producer(guard->inputs[0]);
  if (!guard->is(kGuard)) return std::nullopt;
  constexpr int kMostOpsToCheck = 4;
  const Node* node = &graph.producer(guard->inputs[1]);
  for (int i = 0; i < kMostOpsToCheck && !node->inputs.empty(); ++i) {
    if (node->op->name == "require" && node->attributes.get<std::string>("rule") == kOneShape) {
      return Ragged{graph.handle(guard->inputs[0]), graph.handle(node->inputs[0])};
    }
    node = &graph.producer(node->inputs[0]);
  }
  return std::nullopt;
}

SDVariable lengthsOfEven(const SDVariable& list) { return broadcastTo(sizeAt(list, 1), sizesOf(list, 0, 1)); }

SDVariable withSize(const SDVariable& x, int64_t axis, const SDVariable& size) {
  return nn::pad(x, {0}, expandDims(size - sizeAt(x, axis), {0}), {.axes = {axis}});
}

void checkIsWritten(const SDVariable& list) {
  if (isUnwritten(list)) fail("nothing was written to its list, and the file does not give the shape of the items");
}

bool differInFirstSize(const SDVariable& list, const SDVariable& items) {
  return list.hasRank() && items.hasRank() && list.rank() > 1 && items.rank() > 1 &&
         !unify(list.getShape()[1], items.getShape()[1]);
}

}  // namespace

SDVariable zeros(const SDVariable& count, const SDVariable& itemSizes, DType dtype) {
  return broadcastTo(toVariable(0, count, dtype), joinSizes({asCount(count), asCounts(itemSizes)}));
}

SDVariable unwritten(const SDVariable& count, DType dtype) {
  return zeros(count, toVariable(unknownItem(), count), dtype);
}

bool isUnwritten(const SDVariable& list) { return list.hasRank() && partOf(list.getShape(), 1) == unknownItem(); }

SDVariable shapedLike(const SDVariable& list, const SDVariable& other) {
  return isUnwritten(list) ? zeros(length(list), sizesOf(other, 1), other.dataType()) : list;
}

bool isRagged(const SDVariable& list) { return asRagged(list).has_value(); }

SDVariable asIndex(const SDVariable& index) { return asNonNegative("the index of an item", index); }

SDVariable length(const SDVariable& list) { return sizeAt(list, 0); }

SDVariable resized(const SDVariable& list, const SDVariable& count) {
  const SDVariable size = asCount(count);
  if (isUnwritten(list)) return unwritten(size, list.dataType());
  const std::optional<Ragged> ragged = asRagged(list);
  return ragged ? listOf({withSize(ragged->padded, 0, size), withSize(ragged->lengths, 0, size)})
                : withSize(list, 0, size);
}

SDVariable item(const SDVariable& list, const SDVariable& index) {
  checkIsWritten(list);
  const SDVariable place = reshape(asIndex(index), Sizes{});
  const std::optional<Ragged> ragged = asRagged(list);
  if (!ragged) return gather(list, place);
  return stridedSlice(gather(ragged->padded, place), {0}, expandDims(gather(ragged->lengths, place), {0}), {1});
}

SDVariable items(const SDVariable& list, const SDVariable& indices) {
  checkIsWritten(list);
  const SDVariable places = asIndex(indices);
  const std::optional<Ragged> ragged = asRagged(list);
  if (!ragged) return gather(list, places);
  const SDVariable lengths = gather(ragged->lengths, places);
  return listOf({withSize(gather(ragged->padded, places), 1, maximum(max(lengths), 0)), lengths});
}

Variables concatenated(const SDVariable& list) {
  checkIsWritten(list);
  if (const std::optional<Ragged> ragged = asRagged(list)) {
    const SDVariable isFilled = range(sizeAt(ragged->padded, 1)) < expandDims(ragged->lengths, {1});
    return {booleanMask(ragged->padded, isFilled), ragged->lengths};
  }
  return {reshape(list, joinSizes({sizeAt(list, 0) * sizeAt(list, 1), sizesOf(list, 2)})), lengthsOfEven(list)};
}

SDVariable withItem(const SDVariable& list, const SDVariable& index, const SDVariable& item, Overrun overrun) {
  return withItems(list, reshape(index, {1}), expandDims(item, {0}), overrun);
}

SDVariable withItems(const SDVariable& list, const SDVariable& indices, const SDVariable& items, Overrun overrun) {
  const SDVariable places = asIndex(indices);
  SDVariable old = shapedLike(list, items);
  if (overrun == Overrun::grows) old = resized(old, maximum(length(old), countUpTo(places)));
  std::optional<Ragged> ragged = asRagged(old);
  if (!ragged && !differInFirstSize(old, items)) return scatter(old, places, items);
  if (!ragged) ragged = {old, lengthsOfEven(old)};
  const SDVariable lengths = scatter(ragged->lengths, places, lengthsOfEven(items));
  const SDVariable longest = maximum(sizeAt(ragged->padded, 1), sizeAt(items, 1));
  const SDVariable padded = scatter(withSize(ragged->padded, 1, longest), places, withSize(items, 1, longest));
  return listOf({withSize(padded, 1, maximum(max(lengths), 0)), lengths});
}

SDVariable split(const SDVariable& values, const SDVariable& lengths) {
  const SDVariable given = asNonNegative("the lengths", lengths);
  const SDVariable total = sizeAt(values, 0);
  const SDVariable counts =
      guarded(given, assertAll(sum(given) == total, "the lengths must add up to the first size of the value"));
  const SDVariable starts = expandDims(cumsum(counts, 0, {.exclusive = true}), {1});
  return listOf({gather(values, minimum(starts + range(maximum(max(given), 0)), total - 1)), counts});
}

}  // namespace dodiff::lists
