#include "graph/settable.h"

#include <algorithm>
#include <set>

#include "graph/assumed_sizes.h"
#include "graph/build.h"
#include "graph/copy.h"
#include "graph/open_sizes.h"
#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/walk.h"

namespace dodiff {
namespace {

thread_local bool areSizesOpen = false;

enum class Aspect : uint8_t { sizes, elements };

/// Which aspect of an operand the given aspect of the results depends on.
Aspect aspectOf(const Node& node, size_t input, Aspect ofResults) {
  const Role role = node.op->role(input);
  if (role == Role::shape || node.op->traits.controlFlow) return Aspect::elements;
  return role == Role::sizesOnly ? Aspect::sizes : ofResults;
}

/// Conservative: a needless `true` only costs an op that is folded at compile time. So the search is cut off early,
/// which keeps the time to build a graph linear.
bool mayChange(const SDVariable& x, Aspect asked) {
  constexpr size_t kMostVisits = 128;
  const Graph& graph = Graph::of(x);
  std::vector pending = {std::pair(graph.idOf(x), asked)};
  std::set<std::pair<ValueId, Aspect>> visited;
  while (!pending.empty() && visited.size() < kMostVisits) {
    const auto [value, aspect] = pending.back();
    pending.pop_back();
    if (!visited.emplace(value, aspect).second) continue;
    const Node& node = graph.producer(value);
    const bool isNamed = graph.names().isChosen(value);
    // A placeholder without a name is the parameter of a body, and may stand for anything.
    if (isNamed ? aspect == Aspect::elements && graph.value(value).constant : node.is(kPlaceholder)) return true;
    if (aspect == Aspect::sizes && hasAssumedSizes(node)) return true;
    for (size_t i = 0; i < node.inputs.size(); ++i) pending.emplace_back(node.inputs[i], aspectOf(node, i, aspect));
  }
  return !pending.empty();
}

DTypes checkUnchanged(const InferContext& c) {
  const auto& values = c.attr<std::vector<double>>("values");
  if (c.constant(0) == nullptr || toVector<double>(*c.constant(0)) != values) {
    fail("the graph was built for one value of this {}: {}", c.type(), c.attr<std::string>("reason"));
  }
  return {c.dtype()};
}

}  // namespace

const OpDef kFixed{
    .name = "fixed",
    .traits = {.movesData = true, .zeroGradient = true},
    .operands = {Role::data},
    .attributes = {{"values", std::vector<double>()}, {"reason", std::string()}},
    .inferTypes = checkUnchanged,
    .inferShapes = [](const InferContext& c) { return Shapes{c.shape()}; },
    .view = [](const InferContext&, const Layout& layout, const Sizes&) { return layout; },
};

OpenSizes::OpenSizes() : areOpen_(areSizesOpen, true) {}

bool OpenSizes::areOpen() { return areSizesOpen; }

bool valueMayChange(const SDVariable& x) { return mayChange(x, Aspect::elements); }

bool sizesMayChange(const SDVariable& x) {
  return areSizesOpen || (!Graph::of(x).weak_from_this().expired() && mayChange(x, Aspect::sizes));
}

void fixValue(const SDVariable& x, const std::string& reason) {
  applyOp(kFixed, {x}, {{"values", toVector<double>(*knownValue(x))}, {"reason", reason}});
}

std::map<ValueId, std::string> sourcesOfFixedValues(const Graph& graph, ValueId first) {
  std::map<ValueId, std::string> sources;
  for (ValueId id = first; id < graph.valueCount(); ++id) {
    const Node& node = graph.producer(id);
    if (!node.is(kFixed)) continue;
    for (const ValueId source : reachedInputs(graph, node.inputs, [&](ValueId value) { return value < first; })) {
      if (graph.value(source).constant) sources.emplace(source, node.attributes.get<std::string>("reason"));
    }
  }
  return sources;
}

void checkFeedable(const Graph& graph, std::span<const ValueId> fed) {
  ValueIds fixed;
  for (const Node& node : graph.nodes()) {
    if (node.is(kFixed)) fixed.push_back(node.outputs[0]);
  }
  for (const ValueId value : fed) {
    if (fixed.empty() || graph.producer(value).is(kPlaceholder)) continue;
    // Copying infers the `fixed` nodes anew, which throws if their operand is no longer known.
    withContext([&] { return fmt::format("cannot feed {:?}", graph.name(value)); },
                [&] { return extractWithFeeds(graph, fixed, {&value, 1}); });
  }
}

}  // namespace dodiff
