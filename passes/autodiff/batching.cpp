#include "passes/autodiff/batching.h"

#include <algorithm>

#include <dodiff/control_flow.h>

#include "graph/copy.h"
#include "graph/tensor/polynomial.h"
#include "graph/walk.h"
#include "ops/control_flow/body.h"
#include "ops/support/family.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

MappedValues batchRegion(const Graph& region, const MappedValues& arguments, const SDVariable& size);

Variables valuesOf(const MappedValues& list) { return mapped(list, std::mem_fn(&MappedValue::value)); }

/// Calls the function on one example after the other.
Variables scanOverBatch(const MappedValues& arguments, const SDVariable& size, const Traced& function) {
  Variables sequences;
  for (const MappedValue& argument : arguments) {
    if (argument.isBatched) sequences.push_back(argument.value);
  }
  const ScanBody step = [&](const Variables& /*states*/, const Variables& items) {
    Variables example = valuesOf(arguments);
    for (size_t i = 0, next = 0; i < example.size(); ++i) {
      if (arguments[i].isBatched) example[i] = items[next++];
    }
    return ScanResult{.outputs = function(example)};
  };
  return scan({}, sequences, step, {.steps = reshape(size, {})}).outputs;
}

/// Whether a batched operand says what sizes or axes the op has.
bool examplesDecideShapes(const Node& node, const MappedValues& operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].isBatched && node.op->role(i) == Role::shape) return true;
  }
  return false;
}

bool hasUnknownSizes(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.outputs, [&](ValueId output) {
    const std::optional<Shape>& shape = graph.type(output).shape;
    return !shape || std::ranges::any_of(*shape, hasUnknown);
  });
}

/// The results by the op's batching rule, or nothing.
MappedValues byBatchingRule(const Graph& source, const Node& node, const MappedValues& operands,
                            const SDVariable& size) {
  const OpDef& op = *node.op;
  const BatchRule rule = op.batch ? op.batch : op.traits.elementwise ? batchByBroadcasting : BatchRule();
  const auto hasRank = [&](ValueId id) { return source.type(id).shape.has_value(); };
  const bool areRanked =
      std::ranges::all_of(node.outputs, hasRank) && std::ranges::all_of(valuesOf(operands), &SDVariable::hasRank);
  if (!rule || !areRanked || (!op.traits.controlFlow && examplesDecideShapes(node, operands))) return {};

  MappedValues results;
  const std::vector<bool> isBatched = mapped(operands, std::mem_fn(&MappedValue::isBatched));
  for (const SDVariable& result : rule({node, valuesOf(operands), isBatched, size, batchRegion})) {
    if (!result.hasRank()) return {};
    results.push_back({result, result.rank() > std::ssize(source.type(node.outputs[results.size()]).shape.value())});
  }
  return results;
}

MappedValues batchRegion(const Graph& region, const MappedValues& arguments, const SDVariable& size) {
  const std::shared_ptr<const Graph> informed = informedBy(region, mapped(arguments, exampleFacts));
  MappedValues values(region.valueCount());
  for (size_t i = 0; i < arguments.size(); ++i) values[region.inputs()[i]] = arguments[i];
  const auto valueOf = [&](ValueId id) { return values[id]; };
  const auto isGiven = [&](ValueId id) { return static_cast<bool>(values[id].value); };
  for (const NodeId id : nodesUpTo(*informed, region.outputs(), isGiven)) {
    const Node& node = informed->node(id);
    const MappedValues results = batchNode(*informed, node, mapped(node.inputs, valueOf), size);
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
  }
  return mapped(region.outputs(), valueOf);
}

}  // namespace

MappedValues batchNode(const Graph& source, const Node& node, const MappedValues& operands, const SDVariable& size) {
  Graph& graph = Graph::of(size);
  const ScopedValue<Origin> origin(graph.origin, source.originOf(node));
  MappedValues read = operands;
  for (size_t i = 0; i < read.size(); ++i) {
    if (node.op->role(i) == Role::sizesOnly) read[i] = {exampleLike(read[i])};
  }
  const Traced copy = [&](const Variables& given) {
    return graph.handles(graph.addCopy(source, node, graph.idsOf(given)).outputs);
  };
  if (std::ranges::none_of(read, &MappedValue::isBatched)) {
    return mapped(copy(valuesOf(read)), [](const SDVariable& result) { return MappedValue{result}; });
  }
  if (MappedValues results = byBatchingRule(source, node, read, size); !results.empty()) return results;
  const Traits& traits = node.op->traits;
  const bool dataDecide = traits.dynamicShape || traits.controlFlow || examplesDecideShapes(node, read);
  if (dataDecide && hasUnknownSizes(source, node)) throw Ragged{};
  return mapped(scanOverBatch(read, size, copy), [](const SDVariable& result) { return MappedValue{result, true}; });
}

Variables mapOverBatch(const Region& region, const MappedValues& arguments, const SDVariable& size) {
  try {
    return mapped(batchRegion(*region, arguments, size),
                  [&](const MappedValue& result) { return withBatchAxis(result, size); });
  } catch (const Ragged&) {
    return scanOverBatch(arguments, size,
                         [&](const Variables& example) { return Closure{region}(Graph::of(size), example); });
  }
}

}  // namespace dodiff
