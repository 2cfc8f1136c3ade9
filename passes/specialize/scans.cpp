#include "passes/specialize/scans.h"

#include <algorithm>
#include <map>

#include <fmt/ranges.h>

#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/infer.h"
#include "graph/structure.h"
#include "graph/support/fail.h"
#include "graph/tensor/guards.h"
#include "graph/walk.h"
#include "ops/control_flow/scan.h"
#include "ops/support/sizes.h"

namespace dodiff {
namespace {

bool isScan(const Node& node) { return node.is(kScan); }

Graph withOutputs(Graph body, ValueIds outputs) {
  body.setOutputs(std::move(outputs));
  return body;
}

/// A key that is equal for scans with the same operands and recurrence. Their bodies then number their values alike.
std::string recurrenceKey(const Node& scan) {
  const Graph& body = *scan.regions[0];
  return fmt::format("{}{}{}", scan.inputs, toString(scan.attributes),
                     structureOf(withOutputs(body, partOf(body.outputs(), 0, BodyParts(scan).states))));
}

/// The index of a value in `outputs`, not looking at the states, or the size of `outputs` if it is not there.
size_t outputIndex(ValueId value, const ValueIds& outputs, size_t states) {
  return std::find(outputs.begin() + static_cast<ptrdiff_t>(states), outputs.end(), value) - outputs.begin();
}

/// Which parameters and results of a body are live. A live state parameter makes the result live that feeds it in the
/// next step, so this iterates to a fixpoint.
struct LiveScanOperands {
  LiveScanOperands(const Graph& body, size_t states, std::vector<bool> read)
      : parameters(body.inputs().size()), results(std::move(read)) {
    for (bool changed = true; std::exchange(changed, false);) {
      const std::vector<bool> reached = reachedNodes(body, filtered(body.outputs(), results));
      for (size_t i = 0; i < parameters.size(); ++i) {
        parameters[i] = reached[body.value(body.inputs()[i]).producer] || (i < states && results[i]);
        if (i < states && parameters[i] && !results[i]) changed = results[i] = true;
      }
    }
  }

  template <class T>
  static std::vector<T> filtered(const std::vector<T>& items, const std::vector<bool>& isKept) {
    std::vector<T> kept;
    for (size_t i = 0; i < items.size(); ++i) {
      if (isKept[i]) kept.push_back(items[i]);
    }
    return kept;
  }

  std::vector<bool> parameters;
  std::vector<bool> results;
};

Variables pruneScan(const Site& site, std::span<const size_t> uses, const NodeTest& hasKernel) {
  const BodyParts parts(site.node());
  const Graph body = specialize(*site.region(0), stepFacts({site.graph(), site.node()}), hasKernel);
  const LiveScanOperands live(body, parts.states,
                              mapped(site.node().outputs, [&](ValueId id) { return uses[id] > 0; }));
  if (std::ranges::count(joined(live.parameters, live.results), false) == 0) return {};

  const auto countOf = [&](size_t begin, size_t end) {
    return static_cast<int64_t>(std::ranges::count(partOf(live.parameters, begin, end), true));
  };
  Attributes attributes = site.attributes();
  attributes.set("states", countOf(0, parts.states));
  attributes.set("sequences", countOf(parts.states, parts.firstCapture()));
  const Variables operands =
      joined(Variables{site.arg()}, LiveScanOperands::filtered(partOf(site.args(), 1), live.parameters));
  const Region pruned = regionOf(body, LiveScanOperands::filtered(body.inputs(), live.parameters),
                                 LiveScanOperands::filtered(body.outputs(), live.results));
  const Variables kept = applyAll(kScan, operands, attributes, {pruned});
  size_t next = 0;
  // A dead result still needs some replacement, which nothing will read.
  return mapped(live.results, [&](bool isKept) { return isKept ? kept[next++] : site.arg(); });
}

}  // namespace

std::vector<Value> stepFacts(const InferContext& scan) {
  const std::vector<Role> roles = rolesOf(scan.node());
  std::vector<Value> facts;
  for (const Value& argument : stepArguments(BodyParts(scan.node()), argumentsOf(scan))) {
    const bool isSmall = argument.type.isConcrete() && elementCount(argument.type.sizes()) <= kMaxInferredElements;
    facts.push_back(isSmall || roles[facts.size() + 1] == Role::shape ? argument : Value{.type = argument.type});
  }
  return facts;
}

void mergeScans(Graph& graph) {
  if (std::ranges::count_if(graph.nodes(), isScan) < 2) return;
  struct Merged {
    ValueIds outputs;
    Variables results;
  };
  std::map<std::string, Merged> merged;
  std::map<const Node*, Merged*> mergedOf;
  for (const Node& node : graph.nodes() | std::views::filter(isScan)) {
    const ValueIds& own = node.regions[0]->outputs();
    const size_t states = BodyParts(node).states;
    ValueIds& all = (mergedOf[&node] = &merged.try_emplace(recurrenceKey(node), own).first->second)->outputs;
    for (const ValueId output : partOf(own, states)) {
      if (outputIndex(output, all, states) == all.size()) all.push_back(output);
    }
  }
  const Rule share = [&](const Site& site) {
    if (!site.is(kScan)) return Variables{};
    auto& [all, results] = *mergedOf.at(&site.node());
    if (results.empty()) {
      const auto body = std::make_shared<Graph>(withOutputs(*site.region(0), all));
      results = applyAll(kScan, site.args(), site.attributes(), {body});
    }
    const size_t states = BodyParts(site.node()).states;
    return joined(partOf(results, 0, states), mapped(partOf(site.region(0)->outputs(), states), [&](ValueId id) {
                    return results[outputIndex(id, all, states)];
                  }));
  };
  rewrite(graph, {&share, 1});
}

Variables specializeScan(const Site& site, const NodeTest& hasKernel) {
  const size_t states = BodyParts(site.node()).states;
  const Types types = typesOf(site.graph(), site.node().outputs);
  if (areEqual(knownDims(site.arg())[0], 0) == true) {
    const auto none = [&](const Type& type) {
      return broadcastTo(site.constant(Tensor::zeros(type.dtype, {})), type.shape.value());
    };
    const auto rows = partOf(types, states);
    if (!std::ranges::all_of(rows, &Type::isBindable)) fail("the sizes of its results are not known");
    return joined(partOf(site.args(), 1, states + 1), mapped(rows, none));
  }
  if (std::ranges::all_of(types, &Type::isBindable)) return {};
  const auto body =
      std::make_shared<Graph>(specialize(*site.region(0), stepFacts({site.graph(), site.node()}), hasKernel));
  return applyAll(kScan, site.args(), site.attributes(), {body});
}

void pruneScans(Graph& graph, const NodeTest& hasKernel) {
  std::vector<size_t> uses;
  const Rule prune = [&](const Site& site) { return site.is(kScan) ? pruneScan(site, uses, hasKernel) : Variables{}; };
  for (bool fired = std::ranges::any_of(graph.nodes(), isScan); fired; fired = rewrite(graph, {&prune, 1})) {
    uses = useCounts(graph);
  }
}

}  // namespace dodiff
