#include "ops/control_flow/trace.h"

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/transaction.h"
#include "graph/walk.h"
#include "ops/math/random.h"

namespace dodiff {
namespace {

void refuseDeclarations(const Graph& graph, ValueId first) {
  for (ValueId id = first; id < graph.valueCount(); ++id) {
    const Node& node = graph.producer(id);
    if (!node.is(kVariable) && !node.is(kPlaceholder)) continue;
    fail("the {} {:?} is declared inside its function; declare it before, and use it there", node.op->name,
         graph.name(id));
  }
}

/// For each value of the transaction, whether it stays in the graph. The transaction's constants go with whatever reads
/// them.
std::vector<bool> hoistedValues(const Graph& graph, ValueId first, const std::function<bool(const Node&)>& isHoisted) {
  std::vector<bool> hoisted(graph.valueCount() - first);
  const auto isAvailable = [&](ValueId id) {
    return id < first || hoisted[id - first] || graph.producer(id).is(kConstant);
  };
  for (ValueId id = first; id < graph.valueCount(); ++id) {
    const Node& node = graph.producer(id);
    const bool isWanted = node.is(kRandomKey) || (isHoisted && !node.isLeaf() && isHoisted(node));
    hoisted[id - first] = isWanted && std::ranges::all_of(node.inputs, isAvailable);
  }
  return hoisted;
}

}  // namespace

void releaseNames(Graph& graph, ValueId first) {
  for (ValueId id = first; id < graph.valueCount(); ++id) graph.names().markMadeUp(id);
}

Variables Closure::operator()(Graph& graph, const Variables& arguments) const {
  const auto first = static_cast<ValueId>(graph.valueCount());
  Variables results = inlineRegion(graph, *region, joined(arguments, captures));
  releaseNames(graph, first);
  return results;
}

Region regionOf(const Graph& graph, const ValueIds& parameters, const ValueIds& results) {
  const auto region = std::make_shared<Graph>();
  GraphCopier copier(graph, *region);
  for (const ValueId id : parameters) {
    const ValueId parameter = region->addParameter({.type = graph.type(id), .elements = graph.value(id).elements});
    if (graph.names().isChosen(id)) region->names().choose(parameter, graph.name(id));
    copier.bind(id, parameter);
  }
  region->setOutputs(copier.copyUpTo(results));
  return region;
}

Closure trace(Graph& graph, const Types& parameters, const Traced& function,
              const std::function<bool(const Node&)>& isHoisted) {
  Transaction transaction(graph);
  const ValueId first = transaction.first();
  const ValueIds arguments = mapped(parameters, [&](const Type& type) { return graph.addParameter({.type = type}); });
  const ValueIds results = graph.idsOf(function(graph.handles(arguments)));
  refuseDeclarations(graph, first + static_cast<ValueId>(arguments.size()));

  const std::vector<bool> hoisted = hoistedValues(graph, first, isHoisted);
  const ValueIds captures =
      reachedInputs(graph, results, [&](ValueId id) { return id < first || hoisted[id - first]; });
  Region region = regionOf(graph, joined(arguments, captures), results);
  releaseNames(graph, first);
  std::vector<size_t> keys;
  for (size_t i = 0; i < captures.size(); ++i) {
    if (captures[i] >= first && graph.producer(captures[i]).is(kRandomKey)) keys.push_back(i);
  }
  return {std::move(region), transaction.commit(graph.handles(captures)), keys};
}

Variables carryKeys(Closure& body, size_t states) {
  if (body.keys.empty()) return {};
  Graph step;
  const Graph& region = *body.region;
  ValueIds parameters = mapped(region.inputs(), [&](ValueId id) { return step.addParameter(region.value(id)); });
  Variables arguments = step.handles(parameters);
  const size_t firstCapture = parameters.size() - body.captures.size();
  // No draw has a negative number, so these keys are independent of the draws and of each other.
  const auto derived = [](const SDVariable& key, int64_t label) {
    return mixKeys(key, toVariable(label, key, DType::i64));
  };
  Variables firstKeys;
  Variables keys;
  for (const size_t i : body.keys | std::views::reverse) {
    firstKeys.push_back(body.captures[i]);
    keys.push_back(arguments[firstCapture + i]);
    arguments[firstCapture + i] = derived(keys.back(), -1);
    body.captures.erase(body.captures.begin() + static_cast<ptrdiff_t>(i));
    parameters.erase(parameters.begin() + static_cast<ptrdiff_t>(firstCapture + i));
  }
  const auto afterStates = [&](const ValueIds& list, const Variables& inserted) {
    return joined(partOf(list, 0, states), step.idsOf(inserted), partOf(list, states));
  };
  const ValueIds results = step.idsOf(inlineRegion(step, region, arguments));
  const Variables nextKeys = mapped(keys, [&](const SDVariable& key) { return derived(key, -2); });
  body = {regionOf(step, afterStates(parameters, keys), afterStates(results, nextKeys)), body.captures};
  return firstKeys;
}

}  // namespace dodiff
