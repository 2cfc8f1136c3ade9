// The table, with the rows for calls, branches and checks.

#include "ops/formats/tensorflow/translators.h"

#include <array>

#include "graph/support/lists.h"
#include "ops/formats/common/dataflow/branches.h"
#include "ops/formats/tensorflow/messages.h"
#include "ops/support/family.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

Variables branch(N n) {
  const Variables arguments = partOf(n.inputs(), 1);
  const std::array sides = {n.attr<Subgraph>("else_branch"), n.attr<Subgraph>("then_branch")};
  return dataflow::importSwitch(truthOf(n[0]), sides.size(), [&](size_t side) { return sides[side].build(arguments); });
}

void addControlFlow(Translators& table) {
  for (const char* name : {"If", "StatelessIf"}) table.add(name, "if", branch);
  for (const char* name : {"PartitionedCall", "StatefulPartitionedCall"}) {
    table.add(name, "", [](N n) { return n.attr<Subgraph>("f").build(n.inputs()); });
  }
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

}  // namespace dodiff::tensorflow
