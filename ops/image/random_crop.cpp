#include <dodiff/image.h>
#include <dodiff/random.h>
#include <dodiff/slicing.h>

#include "ops/support/family.h"
#include "ops/support/operands.h"

namespace dodiff {

SDVariable image::randomCrop(const SDVariable& x, const IntList& sizes) {
  const SDVariable list = castTo(toVariable(sizes, x), DType::i64);
  expectShape("randomCrop: the sizes", list, {x.rank()}, fmt::format("one for each axis of {}", typeOf(x)));
  const SDVariable room = maximum(shape(x) - list, 0);
  const SDVariable starts = minimum(random::uniform(shape(room), 0, room + 1, DType::i64), room);
  SDVariable block = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    block = dynamicSlice(block, component(starts, axis), component(list, axis), axis);
  }
  return block;
}

}  // namespace dodiff
