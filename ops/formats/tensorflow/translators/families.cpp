#include "ops/formats/tensorflow/translators/families.h"

#include <algorithm>
#include <limits>

#include "graph/graph.h"
#include "graph/match.h"
#include "graph/tensor/limits.h"
#include "ops/control_flow/ops.h"
#include "ops/formats/common/idioms.h"
#include "ops/formats/tensorflow/translators/element_types.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {

void addFamilies(Translators& table) {
  for (const auto add :
       {addBits, addDetection, addDiagonals, addImages, addIndexing, addLayers, addLinalg, addLists, addMath,
        addOrdering, addQuantization, addRandom, addRecurrent, addSegments, addSparse, addTensors}) {
    add(table);
  }
}

DType typeIn(N n, std::string_view name, DType fallback) {
  return n.has(name) ? elementType(static_cast<wire::DataType>(n.attr<int64_t>(name))) : fallback;
}

SDVariable withRank(V x, int64_t rank) { return x.hasRank() ? x : permute(x, axisRange(0, rank)); }

int64_t countOfParts(N n, std::string_view name) {
  const auto count = n.attr<int64_t>(name);
  checkLimit(&Limits::expandedNodes, std::max<int64_t>(count, 0), "it would expand to");
  return count;
}

SDVariable narrowed(N n, std::string_view name, V indices) { return castTo(indices, typeIn(n, name, DType::i32)); }

double largestOf(DType dtype) {
  switch (dtype) {
    case DType::f16:
      return 0x1.ffcp15;
    case DType::bf16:
      return 0x1.fep127;
    case DType::f32:
      return std::numeric_limits<float>::max();
    default:
      return std::numeric_limits<double>::max();
  }
}

SDVariable atLeastLowest(N n, V x) {
  return isFloat(x.dataType()) ? maximum(x, -largestOf(typeIn(n, "T", x.dataType()))) : x;
}

SDVariable sliceWithMasks(N n, V x) {
  const auto mask = [&](std::string_view name) { return n.integer(name, 0); };
  return idioms::maskedSlice(
      x, asSizes(n[1]), asSizes(n[2]), idioms::fixedIntegers(n[3]),
      {mask("begin_mask"), mask("end_mask"), mask("ellipsis_mask"), mask("new_axis_mask"), mask("shrink_axis_mask")});
}

SDVariable mirrorPadded(N n, V x, V pairs) {
  if (n.choice<bool>("mode", {{"REFLECT", false}, {"SYMMETRIC", true}})) return idioms::padSymmetrically(x, pairs);
  return idioms::padByPairs(x, asNonNegative("the paddings", pairs), {.mode = PadMode::reflect});
}

SDVariable withoutGradient(V x) { return applyOp(kStopGradient, {x}); }

SDVariable withGradientOf(V value, V surrogate) {
  return withoutGradient(value) + where(isFinite(surrogate), surrogate - withoutGradient(surrogate), 0);
}

}  // namespace dodiff::tensorflow
