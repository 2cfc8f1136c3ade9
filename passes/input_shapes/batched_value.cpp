#include "passes/input_shapes/batched_value.h"

#include <dodiff/slicing.h>

#include "ops/support/family.h"
#include "ops/support/merge_axes.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

/// x's sizes, with these in the place of one.
SDVariable sizesWith(const SDVariable& x, int64_t axis, const SDVariable& sizes) {
  return concat({sizesOf(x, 0, axis), sizes, sizesOf(x, axis + 1)}, 0);
}

/// With the axes [outer, examples, inner] in the place of the one that holds them.
SDVariable withExamplesApart(const SDVariable& x, const BatchAxis& place, const Dim& examples) {
  const Dim inner = x.getShape()[place.axis] / (place.outer * examples);
  return reshape(x, sizesWith(x, place.axis, toVariable(Shape{place.outer, examples, inner}, x)));
}

}  // namespace

BatchedValue BatchSizes::repeated(const SDVariable& x, const BatchAxis& place) const {
  const auto alongOwnAxis = [&](const SDVariable& y, int64_t axis) {
    const SDVariable first = old == 1 ? y : stridedSlice(y, {0}, {1}, {1}, {axis});
    Shape sizes(y.rank() - axis, 1);
    sizes[0] = next;
    return broadcastTo(first, sizes);
  };
  if (x.getShape()[place.axis] == old) return {alongOwnAxis(x, place.axis), place};
  return {mergeAxes(alongOwnAxis(withExamplesApart(x, place, old), place.axis + 1), place.axis, place.axis + 3), place};
}

MappedValue BatchSizes::stacked(const BatchedValue& x) const {
  if (!x.place) return {x.value, x.isStacked};
  const int64_t axis = x.place->axis;
  if (x.value.getShape()[axis] == next) return {expandDims(moveAxis(x.value, axis, 0), {axis + 1}), true};
  return {mergeAxes(moveAxis(withExamplesApart(x.value, *x.place, next), axis + 1, 0), axis + 1, axis + 3), true};
}

BatchedValue BatchSizes::unstacked(const SDVariable& x, int64_t axis) {
  return {moveAxis(squeeze(x, {axis + 1}), 0, axis), BatchAxis{axis}};
}

SDVariable BatchSizes::oldLike(const BatchedValue& x) const {
  if (!x.place) return exampleLike({x.value, x.isStacked});
  const Dim size = x.value.getShape()[x.place->axis] / next * old;
  return broadcastTo(scalarLike(x.value, 0), sizesWith(x.value, x.place->axis, toVariable(Shape{size}, x.value)));
}

}  // namespace dodiff
