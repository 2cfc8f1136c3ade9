#include "runtime/api/dump.h"

#include <set>

#include <fmt/ranges.h>

#include "graph/copy.h"
#include "graph/print/print.h"
#include "graph/support/fail.h"
#include "graph/support/suggestion.h"
#include "graph/walk.h"
#include "passes/pipeline.h"
#include "passes/specialize/extract_and_fold.h"
#include "runtime/exec/graph_executor.h"
#include "runtime/exec/print_plan.h"
#include "runtime/lower/lower.h"

namespace dodiff {
namespace {

void checkDims(const Graph& graph, const DumpOptions& options) {
  std::set<std::string> names;
  for (const ValueId input : graph.inputs()) {
    for (const Dim& dim : graph.type(input).shape.value_or(Shape{})) {
      if (const std::optional<std::string> name = dim.name()) names.insert(*name);
    }
  }
  for (const auto& [name, size] : options.dims) {
    if (!names.contains(name))
      fail("no input has a size named {:?}; the names are {::?}{}", name, names, suggestion(name, names));
    if (size < 0) fail("the size {:?} cannot be {}", name, size);
  }
}

Type withSizes(Type type, const DumpOptions& options) {
  if (!type.shape) return type;
  for (Dim& dim : *type.shape) {
    const auto given = options.dims.find(dim.name().value_or(""));
    if (!dim.isNumber()) dim = given == options.dims.end() ? 1 : given->second;
  }
  return type;
}

/// The nodes of a value, and of what was made from it, with those up to `radius` edges before and after them.
std::vector<bool> neighbourhood(const Graph& graph, const std::string& name, int64_t radius) {
  const std::function<bool(const Graph&, const Node&)> standsFor = [&](const Graph& owner, const Node& node) {
    const auto holds = [&](const Region& region) {
      return std::ranges::any_of(region->nodes(),
                                 [&](const Node& inner) { return !inner.isLeaf() && standsFor(*region, inner); });
    };
    return node.origin.source == name || std::ranges::any_of(node.regions, holds) ||
           std::ranges::any_of(node.outputs, [&](ValueId output) { return owner.name(output) == name; });
  };
  // The distance from the nearest such node to each node, and from each node to the nearest such node.
  const size_t count = graph.nodes().size();
  std::vector<int64_t> after(count, INT32_MAX);
  std::vector<int64_t> before(count, INT32_MAX);
  for (NodeId id = 0; id < count; ++id) {
    if (standsFor(graph, graph.node(id))) after[id] = before[id] = 0;
    for (const ValueId input : graph.node(id).inputs)
      after[id] = std::min(after[id], after[graph.value(input).producer] + 1);
  }
  std::vector<bool> shown(count);
  for (NodeId id = count; id-- > 0;) {
    for (const ValueId input : graph.node(id).inputs) {
      int64_t& distance = before[graph.value(input).producer];
      distance = std::min(distance, before[id] + 1);
    }
    shown[id] = std::min(before[id], after[id]) <= std::min<int64_t>(radius, INT32_MAX - 1);
  }
  return shown;
}

std::string print(std::vector<View> views, const DumpOptions& dump) {
  for (View& view : views) {
    if (!dump.around.empty()) view.shown = neighbourhood(view.graph, dump.around, dump.radius);
  }
  if (dump.format == DumpFormat::dot) return printDot(views, dump.foldDepth);
  if (dump.format == DumpFormat::json) return printJson(views);
  std::string text;
  for (const View& view : views)
    text += printText(view, dump.format == DumpFormat::text ? Colours::none : Colours::terminal);
  return text;
}

Graph afterPass(Graph graph, const std::vector<Pass>& passes, const std::string& last) {
  const auto names = passes | std::views::transform(&Pass::name);
  if (std::ranges::count(names, last) == 0) {
    fail("there is no pass named {:?} among {}{}", last, fmt::join(names, ", "), suggestion(last, names));
  }
  for (const Pass& pass : passes) {
    pass.run(graph);
    if (pass.name == last) break;
  }
  return graph;
}

std::string printCompiled(Graph graph, const DumpOptions& dump, const CompileOptions& compile) {
  std::vector<Type> types;
  for (const ValueId input : graph.inputs()) types.push_back(withSizes(graph.type(input), dump));
  const GraphExecutor executor(std::move(graph), compile);
  const Target target = kernelTarget(executor.options());
  const std::vector<GraphExecutor::Preview> previews = executor.preview(types);
  std::deque<Graph> halfDone;
  std::vector<View> views;
  for (const auto& [source, call, plan] : previews) {
    if (!plan) {
      views.push_back({*source, {}, {"not planned ahead of the run"}});
    } else if (!dump.afterPass.empty()) {
      Graph& shown = halfDone.emplace_back();
      withSymbolicInputs(*source, call, [&, &source = source](std::span<const Value> facts) {
        shown = boundToCall(afterPass(*source, passesFor(facts, target), dump.afterPass));
      });
      views.push_back({shown});
    } else {
      views.push_back(dump.stage == DumpStage::plan ? viewOf(*plan) : View{plan->graph()});
    }
  }
  return print(std::move(views), dump);
}

}  // namespace

std::string dumpModel(const Model& model, const DumpOptions& dump, const CompileOptions& compile) {
  const Graph& graph = *model.graph;
  checkDims(graph, dump);
  if (!dump.around.empty()) graph.resolve(VariableRef(dump.around));
  if (!dump.afterPass.empty() && dump.stage != DumpStage::optimized)
    fail("only the optimized stage can end after a pass");
  const bool takesAll = dump.outputs.items().empty();
  if (dump.stage == DumpStage::graph && takesAll) {
    const bool hasOverview = dump.around.empty() && dump.format != DumpFormat::dot;
    return print({{graph, {}, hasOverview ? Overview(model).lines() : std::vector<std::string>()}}, dump);
  }
  const ValueIds outputs = takesAll ? defaultOutputs(graph) : graph.resolve(dump.outputs);
  if (dump.stage != DumpStage::graph) return printCompiled(extractAndFold(graph, outputs), dump, compile);
  const Graph part = extractWithFeeds(graph, outputs);
  return print({{part}}, dump);
}

}  // namespace dodiff
