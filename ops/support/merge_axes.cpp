#include "ops/support/merge_axes.h"

#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/support/family.h"

namespace dodiff {

SDVariable mergeAxes(const SDVariable& x, int64_t begin, int64_t end) {
  if (end == begin + 1) return x;
  // Unlike `prod`, single multiplications keep track of symbolic sizes.
  SDVariable merged = constantBeside(x, toTensor({1}));
  for (int64_t axis = begin; axis < end; ++axis) merged *= sizesOf(x, axis, axis + 1);
  return reshape(x, concat({sizesOf(x, 0, begin), merged, sizesOf(x, end)}, 0));
}

}  // namespace dodiff
