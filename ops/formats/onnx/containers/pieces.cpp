#include "ops/formats/onnx/containers/pieces.h"

#include <dodiff/indexing.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/support/family.h"
#include "ops/support/merge_axes.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"
#include "ops/support/transform_rules.h"

namespace dodiff::onnx_ops {
namespace {

int64_t axisFromStart(int64_t axis, int64_t rank) { return static_cast<int64_t>(normalizeAxis(axis, rank)); }

/// The same for a rank that may be known only when the graph runs.
SDVariable axisFromStart(int64_t axis, const SDVariable& rank) {
  if (const Tensor* known = knownValue(rank)) return scalarLike(rank, axisFromStart(axis, known->item<int64_t>()));
  const SDVariable given = scalarLike(rank, axis);
  const SDVariable checked = require(given, (given >= -rank) & (given < rank), "the items must have the axis");
  return axis < 0 ? checked + rank : checked;
}

int64_t checkedLength(int64_t length) {
  checkLimit(&Limits::expandedNodes, length, "its sequence would expand to");
  return length;
}

/// Each of `lengths` is a vector of one element.
Variables slicesOf(const SDVariable& x, const Variables& lengths, int64_t axis, KeepDims keep) {
  SDVariable begin = toVariable({0}, x);
  return mapped(lengths, [&](const SDVariable& length) {
    const SDVariable end = begin + length;
    const SDVariable piece = stridedSlice(x, std::exchange(begin, end), end, {1}, {axis});
    return keep == KeepDims::yes ? piece : squeeze(piece, {axis});
  });
}

/// The pieces of one size, which divides that of the axis, along a new axis 0.
SDVariable stackOfPieces(const SDVariable& x, int64_t each, int64_t axis, KeepDims keep) {
  const int64_t along = axisFromStart(axis, x.rank());
  if (keep == KeepDims::no) return moveAxis(x, along, 0);
  if (each == 1) return moveAxis(expandDims(x, {along + 1}), along, 0);
  const SDVariable sizes = joinSizes({sizesOf(x, 0, along), sizeAt(x, along) / each, each, sizesOf(x, along + 1)});
  return moveAxis(reshape(x, sizes), along, 0);
}

/// The pieces whose sizes are in that vector.
Sequence raggedPieces(const SDVariable& x, const SDVariable& sizes, int64_t axis, KeepDims keep) {
  const SDVariable whole = shape(x);
  const SDVariable along = axisFromStart(axis, size(whole));
  const SDVariable axes = iota(size(whole));
  const SDVariable total = sizeAt(x, axis);
  const SDVariable lengths = require(sizes, (sizes >= 0) & (sizes <= total) & (sum(sizes) == total),
                                     "the sizes of the pieces must add up to that of the axis");
  const SDVariable shapes = where(axes == along, expandDims(lengths, {1}), whole);
  SDVariable elements = flattened(x);
  if (axis != 0) {
    // A piece has one run of elements for each index of the axes before.
    const SDVariable inner = prod(where(axes > along, whole, 1));
    const SDVariable rows = iota(prod(where(axes < along, whole, 1)));
    const SDVariable starts = (expandDims(cumsum(lengths, 0, {.exclusive = true}), {1}) + rows * total) * inner;
    const SDVariable runs = broadcastTo(expandDims(lengths * inner, {1}), shape(starts));
    elements = gatherRuns(elements, flattened(starts), flattened(runs));
  }
  return Sequence::ofOneRank(elements,
                             keep == KeepDims::yes ? shapes : gather(shapes, placesBeside(along, size(whole)), 1));
}

Sequence splitBySizes(const SDVariable& x, const SDVariable& sizes, int64_t axis) {
  expectShape("the sizes of the pieces", sizes, {Dim::unknown()}, "a scalar or a vector");
  const std::optional<int64_t> count = fixedIfKnown(size(sizes));
  if (!count) return raggedPieces(x, sizes, axis, KeepDims::yes);
  const auto lengthAt = [&](int64_t i) { return stridedSlice(sizes, {i}, {i + 1}, {1}); };
  return Sequence::listed(slicesOf(x, mapped(axisRange(0, checkedLength(*count)), lengthAt), axis, KeepDims::yes));
}

Sequence splitEqually(const SDVariable& x, const SDVariable& given, int64_t axis, KeepDims keep) {
  const std::optional<int64_t> each = fixedIfKnown(given);
  if (each && *each < 1) fail("the size of the pieces must be positive, not {}", *each);
  if (each != 1) keep = KeepDims::yes;
  const SDVariable total = sizeAt(x, axis);
  if (const std::optional<int64_t> length = each ? fixedIfKnown(total) : std::nullopt) {
    const bool divides = *length % *each == 0;
    const Variables lengths(checkedLength((*length / *each) + (divides ? 0 : 1)), reshape(given, {1}));
    return Sequence::listed(slicesOf(x, lengths, axis, keep),
                            divides && *length > 0 ? stackOfPieces(x, *each, axis, keep) : SDVariable());
  }
  if (each == 1 && x.hasRank()) return Sequence::packed({stackOfPieces(x, 1, axis, keep)});
  const SDVariable positive = require(given, given > 0, "the size of the pieces must be positive");
  const SDVariable step = minimum(positive, maximum(total, 1));
  return raggedPieces(x, minimum(step, total - iota((total + step - 1) / step) * step), axis, keep);
}

/// How many axes the items gain when they are joined.
enum class NewAxes : uint8_t { none = 0, one = 1 };

SDVariable joinRagged(const Variables& parts, int64_t axis, NewAxes newAxes) {
  const auto added = static_cast<int64_t>(newAxes);
  const SDVariable& shapes = parts[1];
  const SDVariable count = sizeAt(shapes, 0);
  const SDVariable first = require(count, count > 0, "the sequence must have at least 1 item") - count;
  const SDVariable sizes = gather(shapes, first);
  const bool isMixed = parts.size() > 2;
  const SDVariable rank = isMixed ? gather(parts[2], first) : sizeAt(shapes, 1);
  const SDVariable along = axisFromStart(axis, rank + added);
  const SDVariable axes = iota(sizeAt(shapes, 1));

  SDVariable fits = newAxes == NewAxes::one ? shapes == sizes : (shapes == sizes) | (axes == along);
  if (isMixed) fits = fits & expandDims(parts[2] == rank, {1});
  const SDVariable checked = require(shapes, fits, "the items must agree in all sizes but that along the axis");
  const SDVariable extent = newAxes == NewAxes::one ? count : sum(gather(checked, along, 1));
  SDVariable elements = parts[0];
  if (axis != 0) {
    // Each item gives one run of elements for each index of the axes before.
    const SDVariable runs = prod(where(axes >= along, checked, 1), {1});
    const SDVariable rows = prod(where(axes < along, sizes, 1));
    const SDVariable starts = cumsum(runs, 0, {.exclusive = true}) * rows + expandDims(iota(rows), {1}) * runs;
    elements = gatherRuns(elements, flattened(starts), flattened(broadcastTo(runs, shape(starts))));
  }
  const SDVariable common = gather(checked, first);
  const auto between = [&](const SDVariable& begin, const SDVariable& end) {
    return stridedSlice(common, reshape(begin, {1}), reshape(end, {1}), {1});
  };
  return reshape(elements,
                 joinSizes({between(scalarLike(rank, 0), along), extent, between(along + (1 - added), rank)}));
}

SDVariable joinItems(const Sequence& sequence, int64_t axis, NewAxes newAxes) {
  if (const Variables* items = sequence.items()) {
    if (items->empty()) throw MissingElement("the sequence is empty");
    const auto expanded = [&](const SDVariable& item) { return expandDims(item, {axis}); };
    return concat(newAxes == NewAxes::one ? mapped(*items, expanded) : *items, axis);
  }
  const Variables parts = sequence.parts();
  if (parts.size() > 1) return joinRagged(parts, axis, newAxes);
  const int64_t along = axisFromStart(axis, parts[0].rank() - 1 + static_cast<int64_t>(newAxes));
  const SDVariable moved = moveAxis(parts[0], 0, along);
  return newAxes == NewAxes::one ? moved : mergeAxes(moved, along, along + 2);
}

}  // namespace

Sequence splitToSequence(const SDVariable& x, const SDVariable& sizes, int64_t axis, KeepDims keep) {
  const SDVariable integers = asIndices("the sizes of the pieces", sizes);
  return sizes.rank() > 0 ? splitBySizes(x, integers, axis) : splitEqually(x, integers, axis, keep);
}

SDVariable concatItems(const Sequence& sequence, int64_t axis) { return joinItems(sequence, axis, NewAxes::none); }
SDVariable stackItems(const Sequence& sequence, int64_t axis) { return joinItems(sequence, axis, NewAxes::one); }

}  // namespace dodiff::onnx_ops
