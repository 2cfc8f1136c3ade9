// The table, with the rows for calls, branches, checks and lists.

#include "ops/formats/tensorflow/translators.h"

#include <algorithm>

#include <dodiff/control_flow.h>
#include <dodiff/indexing.h>

#include "graph/graph.h"
#include "graph/match.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "ops/formats/tensorflow/messages.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

Variables branch(N n) {
  const Variables arguments = partOf(n.inputs(), 1);
  const auto side = [&](std::string_view name) {
    return [&arguments, &function = n.attr<Subgraph>(name)] { return function.build(arguments); };
  };
  return ifCond(truthOf(n[0]), side("then_branch"), side("else_branch"));
}

SDVariable zeroItems(const SDVariable& count, const SDVariable& itemSizes, DType dtype) {
  const SDVariable sizes = joinSizes({castTo(asSizes(count), DType::i64), castTo(asSizes(itemSizes), DType::i64)});
  return broadcastTo(toVariable(0, count, dtype), sizes);
}

SDVariable reserve(N n) {
  const Tensor* known = knownValue(n[0]);
  const bool isDefinite =
      known != nullptr && std::ranges::all_of(toVector<int64_t>(*known), [](int64_t size) { return size >= 0; });
  return zeroItems(n[1], isDefinite ? n[0] : toVariable({0}, n[1]), typeIn(n, "element_dtype", DType::f32));
}

/// Input 0. Items that were never written are zeros, of the shape in that input.
SDVariable readableList(N n, size_t itemSizes) {
  const SDVariable& sizes = n[itemSizes];
  return isUnwrittenList(n[0]) ? zeroItems(sizeAt(n[0], 0), sizes, n[0].dataType()) : n[0];
}

SDVariable setItem(N n) {
  if (n.flag("resize_if_index_out_of_bounds")) fail("lists that grow are not supported");
  return withItems(n[0], expandDims(asListIndex(n[1]), {0}), expandDims(n[2], {0}));
}

void addControlFlow(Translators& table) {
  for (const char* name : {"If", "StatelessIf"}) table.add(name, "if", branch);
  for (const char* name : {"PartitionedCall", "StatefulPartitionedCall"}) {
    table.add(name, "", [](N n) { return n.attr<Subgraph>("f").build(n.inputs()); });
  }
  table.add("TensorListReserve", "", reserve);
  table.add("TensorListFromTensor", "", [](N n) {
    n.ignoreInput(1);  // The shape of the items, which the tensor tells.
    return n[0];
  });
  table.add("TensorListStack", "", [](N n) { return readableList(n, 1); });
  table.add("TensorListGetItem", "gather", [](N n) { return gather(readableList(n, 2), asListIndex(n[1])); });
  table.add("TensorListSetItem", "scatter", setItem);
  table.add("TensorListLength", "shape", [](N n) { return castTo(sizeAt(n[0], 0), DType::i32); });
}

Variables finiteValues(N n) {
  return {n[0], assertAll(isFinite(n[0]), fmt::format("it found NaN or an infinity: {:?}", n.text("message", "")))};
}

SDVariable withEnsuredShape(N n) {
  if (!n.has("shape")) return n[0];
  const auto& sizes = n.attr<Sizes>("shape");
  SDVariable fits = size(shape(n[0])) == std::ssize(sizes);
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis] >= 0) fits = fits & (sizeAt(n[0], axis) == sizes[axis]);
  }
  return guarded(n[0], assertAll(fits, fmt::format("its input must have the shape {}", toString(sizes))));
}

void addChecks(Translators& table) {
  table.add("Assert", "assert", [](N n) {
    return assertAll(n[0], fmt::format("the assertion failed: {:?}", n.attr<std::string>("message")));
  });
  for (const char* name : {"CheckNumerics", "CheckNumericsV2"}) table.add(name, "assert", finiteValues);
  table.add("EnsureShape", "assert", withEnsuredShape);
}

}  // namespace

const Translators& translators() {
  static const Translators all = [] {
    Translators table;
    addFamilies(table);
    addControlFlow(table);
    addChecks(table);
    return table;
  }();
  return all;
}

SDVariable truthOf(const SDVariable& condition) {
  if (!condition.hasRank()) return reshape(castTo(condition, DType::boolean), Sizes{});
  return condition.rank() == 0 ? castTo(condition, DType::boolean) : size(condition) > 0;
}

bool isUnwrittenList(const SDVariable& list) { return list.hasRank() && list.rank() == 2 && list.getShape()[1] == 0; }

SDVariable asListIndex(const SDVariable& index) { return asNonNegative("the index of an item", index); }

SDVariable withItems(const SDVariable& list, const SDVariable& indices, const SDVariable& items) {
  const SDVariable old = isUnwrittenList(list) ? zeroItems(sizeAt(list, 0), sizesOf(items, 1), items.dataType()) : list;
  return scatter(old, indices, items);
}

}  // namespace dodiff::tensorflow
