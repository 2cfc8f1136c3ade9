#include <algorithm>

#include "ops/control_flow/loop.h"
#include "ops/control_flow/scan.h"
#include "ops/control_flow/transform_rules.h"
#include "ops/support/family.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

/// A place in a list of parameters or results: the value at that index of the original list, or its tangent.
struct Slot {
  size_t index;
  bool isTangent;
};
using Slots = std::vector<Slot>;

/// Lists that are made of groups, such as states and outputs, stay so: the tangents of each group follow its values.
/// `groupEnds` are the indices at which one group ends and another begins.
Slots withTangents(const std::vector<bool>& hasTangent, std::vector<size_t> groupEnds) {
  groupEnds.push_back(hasTangent.size());
  Slots slots;
  for (size_t begin = 0; const size_t end : groupEnds) {
    for (size_t i = begin; i < end; ++i) slots.push_back({i, false});
    for (size_t i = begin; i < end; ++i) {
      if (hasTangent[i]) slots.push_back({i, true});
    }
    begin = end;
  }
  return slots;
}

int64_t countWithin(const Slots& slots, size_t begin, size_t end) {
  return std::ranges::count_if(slots, [&](const Slot& slot) { return slot.index >= begin && slot.index < end; });
}

/// What holds for the parameters whenever a region runs.
std::vector<Value> parameterFacts(const ForwardContext& c) {
  if (c.node().is(kIf)) return argumentsOf(c);
  const BodyParts parts(c.node());
  if (c.node().is(kScan)) return stepArguments(parts, argumentsOf(c));
  return inferSteps(*c.region(0), parts.states, argumentsOf(c)).arguments;
}

Region regionWithTangents(const ForwardContext& c, const Graph& region, const Slots& parameters, const Slots& results) {
  const std::shared_ptr<Graph> graph = informedBy(region, parameterFacts(c));
  Variables moving;
  Variables directions;
  const ValueIds inputs = mapped(parameters, [&](const Slot& slot) {
    const ValueId value = region.inputs()[slot.index];
    if (!slot.isTangent) return value;
    moving.push_back(graph->handle(value));
    directions.push_back(graph->handle(graph->addParameter({.type = graph->type(value)})));
    return graph->idOf(directions.back());
  });

  Variables moved;
  for (const Slot& slot : results) {
    if (slot.isTangent) moved.push_back(graph->handle(region.outputs()[slot.index]));
  }
  Variables tangents = c.pushForward(moved, moving, directions);
  ValueIds outputs;
  for (size_t next = 0; const Slot& slot : results) {
    const SDVariable value = graph->handle(region.outputs()[slot.index]);
    const SDVariable result = slot.isTangent ? tangents[next++] : value;
    outputs.push_back(graph->idOf(result ? result : zerosLike(value)));
  }
  return regionOf(*graph, inputs, outputs);
}

}  // namespace

Variables forwardThroughRegions(const ForwardContext& c) {
  const size_t resultCount = c.node().outputs.size();
  const size_t states = c.node().is(kIf) ? 0 : BodyParts(c.node()).states;
  const size_t firstCapture = c.node().is(kIf) ? 0 : BodyParts(c.node()).firstCapture();
  const size_t endOfOutputs = resultCount - (c.node().is(kLoop) ? 1 : 0);
  const size_t firstPadded = endOfOutputs - (c.node().is(kLoop) ? static_cast<size_t>(c.attr<int64_t>("padded")) : 0);

  std::vector<bool> resultMoves(resultCount);
  for (const Region& region : c.node().regions) {
    const ValueSet active =
        activeInBody(*region, states, [&](size_t i) { return static_cast<bool>(c.tangent(i + 1)); });
    const std::vector<bool> isReached = reachedResults(*region, states, active, [&](size_t i) { return c.needs(i); });
    for (size_t i = 0; i < resultCount; ++i) {
      resultMoves[i] = resultMoves[i] || (isReached[i] && (i < states || active.contains(region->outputs()[i])));
    }
  }
  if (std::ranges::count(resultMoves, true) == 0) return Variables(resultCount);
  std::vector<bool> parameterMoves = partOf(resultMoves, 0, states);
  for (size_t i = states + 1; i < c.inputCount(); ++i) parameterMoves.push_back(static_cast<bool>(c.tangent(i)));

  const Slots parameters = withTangents(parameterMoves, {states, firstCapture});
  const Slots results = withTangents(resultMoves, {states, firstPadded, endOfOutputs});
  Attributes attributes = c.attributes();
  if (!c.node().is(kIf)) attributes.set("states", countWithin(parameters, 0, states));
  if (c.node().is(kScan)) attributes.set("sequences", countWithin(parameters, states, firstCapture));
  if (c.node().is(kLoop)) attributes.set("padded", countWithin(results, firstPadded, endOfOutputs));

  const Variables operands = mapped(parameters, [&](const Slot& slot) {
    return slot.isTangent ? tangentOrZeros(c, slot.index + 1) : c.arg(slot.index + 1);
  });
  const Variables all = applyAll(*c.node().op, joined(Variables{c.arg()}, operands), attributes,
                                 mapped(c.node().regions, [&](const Region& region) {
                                   return regionWithTangents(c, *region, parameters, results);
                                 }));
  Variables tangents(resultCount);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].isTangent) tangents[results[i].index] = all[i];
  }
  return tangents;
}

}  // namespace dodiff
