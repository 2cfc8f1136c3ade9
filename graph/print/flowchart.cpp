#include "graph/print/flowchart.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "graph/infer.h"
#include "graph/model/sharing.h"
#include "graph/print/labels.h"
#include "graph/structure.h"
#include "graph/support/lists.h"
#include "graph/walk.h"

namespace dodiff {
namespace {

bool isWeight(const Value& value) {
  if (!value.constant) return value.variable != nullptr;
  return value.constant->size() > (isFloat(value.type.dtype) ? 1 : kMaxInferredElements);
}

/// The operand whose elements are all that the node gives, if there is one. Exporters join a cache to an empty array.
std::optional<ValueId> passedOn(const Graph& graph, const Node& node) {
  if (isIdentity(node)) return node.inputs[0];
  if (!node.op->traits.movesData || !node.op->traits.variadic) return std::nullopt;
  const auto hasElements = [&](ValueId input) {
    return !graph.type(input).isConcrete() || elementCount(graph.type(input).sizes()) > 0;
  };
  if (std::ranges::count_if(node.inputs, hasElements) != 1) return std::nullopt;
  const ValueId only = *std::ranges::find_if(node.inputs, hasElements);
  return graph.type(only) == graph.type(node.outputs[0]) ? std::optional(only) : std::nullopt;
}

/// Whether the node makes a scalar or a few integers from constants and sizes.
bool isSizeArithmetic(const Graph& graph, const Node& node, const std::vector<bool>& holdsData) {
  const auto isData = [&](ValueId input) { return holdsData[graph.value(input).producer]; };
  const Type& type = graph.type(node.outputs[0]);
  return std::ranges::none_of(node.inputs, isData) && node.regions.empty() && type.isConcrete() &&
         type.shape->size() <= (isFloat(type.dtype) ? 0U : 1U);
}

/// For each node, whether it gives an output, a result that nothing reads, or data for one of those.
std::vector<bool> dataNodes(const Graph& graph) {
  std::vector<bool> holdsData;
  for (const Node& node : graph.nodes()) {
    holdsData.push_back(node.isLeaf() ? isDrawn(graph, node) || isWeight(graph.value(node.outputs[0]))
                                      : isDrawn(graph, node) && !isSizeArithmetic(graph, node, holdsData));
  }
  const std::vector<size_t> uses = useCounts(graph);
  std::vector<bool> isNeeded(holdsData.size());
  for (const ValueId output : graph.outputs()) isNeeded[graph.value(output).producer] = true;
  for (NodeId id = holdsData.size(); id-- > 0;) {
    const Node& node = graph.node(id);
    const bool isUnread = std::ranges::all_of(node.outputs, [&](ValueId output) { return uses[output] == 0; });
    isNeeded[id] = holdsData[id] && (isNeeded[id] || isUnread);
    if (!isNeeded[id]) continue;
    for (const ValueId input : node.inputs) isNeeded[graph.value(input).producer] = true;
  }
  return isNeeded;
}

/// Sizes that are no numbers count as equal, since exporters name them anew for each layer.
std::string signatureOf(const Type& type) {
  const auto numberOf = [](const Dim& dim) { return dim.isNumber() ? fmt::to_string(dim) : "?"; };
  return fmt::format("{}{}", type.dtype, mapped(type.shape.value_or(Shape{}), numberOf));
}

/// The value that this one is a view of, if that is a leaf. Long chains of views are not followed.
ValueId viewedLeaf(const Graph& graph, ValueId value) {
  constexpr int kMostViews = 8;
  ValueId viewed = value;
  for (int i = 0; i < kMostViews && graph.producer(viewed).op->view; ++i) viewed = graph.producer(viewed).inputs[0];
  return graph.producer(viewed).isLeaf() ? viewed : value;
}

/// The texts that `Vertex::signature` and `Vertex::constants` number.
struct Signature {
  void add(const Graph& graph, const Node& node) {
    structure += fmt::format("{} {}({})", node.origin.gradient, node.op->name, toString(node.attributes));
    for (const ValueId input : node.inputs) addOperand(graph, behindIdentities(graph, input));
    for (const ValueId output : node.outputs) structure += signatureOf(graph.type(output));
    for (const Region& region : node.regions) {
      for (const Node& inner : region->nodes()) {
        add(*region, inner);
        structure += fmt::format("{};", inner.inputs);
      }
      structure += fmt::to_string(region->outputs());
    }
  }

  void addOperand(const Graph& graph, ValueId operand) {
    const Value& value = graph.value(operand);
    structure += signatureOf(value.type);
    if (value.constant && !isWeight(value)) constants += structureOf(*value.constant);
    const ValueId leaf = viewedLeaf(graph, operand);
    if (leaf != operand && isWeight(graph.value(leaf))) add(graph, graph.producer(operand));
  }

  std::string structure;
  std::string constants;
};

}  // namespace

Flowchart::Flowchart(const View& view, std::vector<Argument> arguments) : graph(&view.graph) {
  for (size_t i = 0; i < arguments.size(); ++i) arguments_[graph->inputs()[i]] = std::move(arguments[i]);
  std::vector<std::optional<size_t>> sources(graph->valueCount());
  for (const ValueId input : graph->inputs()) {
    if (!view.shows(graph->value(input).producer) || !isDrawn(*graph, graph->producer(input)) || weightOf(input))
      continue;
    sources[input] = inputCount++;
    vertices.push_back({&graph->producer(input)});
  }
  const std::vector<bool> isData = dataNodes(*graph);
  const std::set<ValueId> results(graph->outputs().begin(), graph->outputs().end());
  std::map<std::string, size_t> numbers;
  const auto numberOf = [&](const std::string& text) {
    return numbers.try_emplace(text, numbers.size()).first->second;
  };
  for (NodeId id = 0; id < graph->nodes().size(); ++id) {
    const Node& node = graph->node(id);
    if (node.isLeaf() || !view.shows(id) || !isData[id]) continue;
    if (const std::optional<ValueId> operand = passedOn(*graph, node)) {
      sources[node.outputs[0]] = sources[*operand];
    } else if (results.contains(node.outputs[0]) || !weightOf(node.outputs[0])) {
      Signature signature;
      signature.add(*graph, node);
      addOp({&node, numberOf(signature.structure), numberOf(signature.constants)}, sources);
    }
  }
  for (const ValueId output : graph->outputs()) {
    if (sources[output]) outputs.push_back({*sources[output], output});
  }
}

Flowchart Flowchart::reordered(std::span<const size_t> order) const {
  std::vector<size_t> positions(order.size());
  for (size_t i = 0; i < order.size(); ++i) positions[order[i]] = i;
  Flowchart copy = *this;
  for (size_t i = 0; i < order.size(); ++i) {
    copy.vertices[i] = vertices[order[i]];
    for (Edge& edge : copy.vertices[i].operands) edge.source = positions[edge.source];
  }
  for (Edge& edge : copy.outputs) edge.source = positions[edge.source];
  return copy;
}

std::vector<Flowchart::Argument> Flowchart::argumentsOf(const Node& node, const Graph& region) const {
  if (region.inputs().size() > node.inputs.size()) return {};
  return mapped(partOf(node.inputs, node.inputs.size() - region.inputs().size()),
                [&](ValueId operand) { return Argument{nameOf(operand), weightOf(operand)}; });
}

std::string Flowchart::nameOf(ValueId value) const {
  const auto argument = arguments_.find(value);
  return argument == arguments_.end() ? graph->name(value) : argument->second.name;
}

std::optional<Flowchart::Weight> Flowchart::weightOf(ValueId value) const {
  const ValueId leaf = viewedLeaf(*graph, value);
  if (const auto argument = arguments_.find(leaf); argument != arguments_.end()) return argument->second.weight;
  if (!isWeight(graph->value(leaf))) return std::nullopt;
  const std::vector<Alias>& aliases = graph->names().aliasesOf(leaf);
  return Weight{aliases.empty() ? graph->name(leaf) : aliases[0].name, graph->type(leaf).sizes()};
}

void Flowchart::addOp(Vertex vertex, std::vector<std::optional<size_t>>& sources) {
  for (const ValueId output : vertex.node->outputs) sources[output] = vertices.size();
  for (const ValueId input : vertex.node->inputs) {
    if (sources[input]) vertex.operands.push_back({*sources[input], input});
    const std::optional<Weight> weight = weightOf(input);
    if (weight && (!vertex.weight || elementCount(weight->sizes) > elementCount(vertex.weight->sizes)))
      vertex.weight = weight;
  }
  vertices.push_back(std::move(vertex));
}

}  // namespace dodiff
