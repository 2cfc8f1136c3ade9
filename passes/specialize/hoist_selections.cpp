#include "passes/specialize/hoist_selections.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/polynomial.h"
#include "ops/nn/block_mmul.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "passes/rewrite/edit.h"

namespace dodiff {
namespace {

/// A slice along one axis, or a gather of one index.
struct Selection {
  const Node* node;
  /// It counts from the end, as broadcasting does, and is not the last.
  int64_t axis;
};

std::optional<Selection> asSelection(const Graph& graph, const Node& node) {
  if (!(node.is(kSlice) || node.is(kGather)) || !graph.type(node.inputs[0]).shape) return std::nullopt;
  const InferContext c(graph, node);
  std::optional<Sizes> axes;
  if (node.is(kSlice) && c.inputCount() > 4) axes = c.ints(4);
  if (node.is(kGather) && c.type(1).shape == Shape{}) axes = Sizes{c.attr<int64_t>("axis")};
  if (!axes || axes->size() != 1) return std::nullopt;
  const size_t axis = normalizeAxis(axes->front(), c.rank());
  if (axis + 1 == c.rank() || c.shape()[axis] == 1) return std::nullopt;
  return Selection{&node, static_cast<int64_t>(axis) - static_cast<int64_t>(c.rank())};
}

bool isMatmul(const Node& node) { return node.is(kMmul) || node.is(kBlockMmul); }

/// The operands that have the axis in full. Absent if it is not known which those are.
std::optional<std::vector<size_t>> unbroadcastOperands(const InferContext& c, int64_t axis) {
  std::vector<size_t> operands;
  Shape sizes;
  for (size_t i = 0; i < c.inputCount(); ++i) {
    if (!c.type(i).shape) return std::nullopt;
    if (std::ssize(c.shape(i)) < -axis || c.shape(i).end()[axis] == 1) continue;
    operands.push_back(i);
    sizes.push_back(c.shape(i).end()[axis]);
  }
  const bool areEqual = sizes.size() == 1 || std::ranges::all_of(sizes, [&](const Dim& size) {
                          return size == sizes[0] && !hasUnknown(size);
                        });
  return areEqual && !operands.empty() ? std::optional(operands) : std::nullopt;
}

/// If the node treats each index of the axis alone: the operands that run along it.
std::optional<std::vector<size_t>> operandsAlong(const Graph& graph, const Node& node, int64_t axis) {
  const InferContext c(graph, node);
  if (node.op->traits.elementwise || node.is(kIdentity)) return unbroadcastOperands(c, axis);
  if (node.inputs.empty() || !c.type().shape) return std::nullopt;
  std::optional<Sizes> mixed;
  if (node.is(kBlockMmul) || (node.is(kMmul) && c.type(1).shape && c.rank(1) == 2)) mixed = Sizes{-1};
  if (node.is(kSoftmax) || node.is(kLogSoftmax)) mixed = Sizes{c.attr<int64_t>("axis")};
  const bool keepsAxes = node.is(kStandardize) || (node.op->traits.reduction && c.attr<bool>("keepDims"));
  if (keepsAxes && c.inputCount() == 2) mixed = c.ints(1);
  if (!mixed || axisMask(*mixed, c.rank()).end()[axis]) return std::nullopt;
  return std::vector<size_t>{0};
}

/// Nodes, each with the operands of which it reads only the selected rows.
using Narrowed = std::map<NodeId, std::vector<size_t>>;

/// The nodes of which nothing reads other rows.
Narrowed narrowedBy(const Graph& graph, std::span<const size_t> uses, const Selection& selection) {
  Narrowed narrowed;
  // A value comes up after all its readers have.
  std::map<ValueId, size_t, std::greater<>> selectingUses = {{selection.node->inputs[0], 1}};
  for (const auto& [value, count] : selectingUses) {
    const Node& node = graph.producer(value);
    const auto isOtherwiseUsed = [&](ValueId result) { return uses[result] != (result == value ? count : 0); };
    if (std::ranges::any_of(node.outputs, isOtherwiseUsed)) continue;
    const std::optional<std::vector<size_t>> operands = operandsAlong(graph, node, selection.axis);
    if (!operands) continue;
    for (const size_t i : *operands) ++selectingUses[node.inputs[i]];
    narrowed[graph.value(value).producer] = *operands;
  }
  return narrowed;
}

/// Builds those nodes anew on the selected rows, and returns what replaces the selection.
SDVariable rebuilt(Graph& graph, const Narrowed& narrowed, const Selection& selection) {
  const Node& selector = *selection.node;
  const Variables bounds = graph.handles(selector.inputs);
  std::map<ValueId, SDVariable> selected;
  const auto select = [&](ValueId value) {
    if (selected.contains(value)) return selected[value];
    const SDVariable x = graph.handle(value);
    return selected[value] = selector.is(kSlice)
                                 ? stridedSlice(x, bounds[1], bounds[2], bounds[3], {selection.axis})
                                 : applyOp(kGather, {x, expandDims(bounds[1], {0})}, {{"axis", selection.axis}});
  };
  for (const auto& [id, along] : narrowed) {
    const Node& node = graph.node(id);
    const ScopedValue origin(graph.origin, graph.originOf(node));
    Variables operands = graph.handles(node.inputs);
    for (const size_t i : along) operands[i] = select(node.inputs[i]);
    const Variables results = applyAll(*node.op, operands, node.attributes);
    for (size_t i = 0; i < results.size(); ++i) selected[node.outputs[i]] = results[i];
  }
  const SDVariable rows = selected.at(selector.inputs[0]);
  return selector.is(kSlice) ? rows : squeeze(rows, {selection.axis});
}

}  // namespace

std::vector<size_t> elementUses(const Graph& graph) {
  std::vector<size_t> uses(graph.valueCount());
  for (const ValueId output : graph.outputs()) ++uses[output];
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (std::ranges::none_of(node.outputs, [&](ValueId result) { return uses[result] > 0; })) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) uses[node.inputs[i]] += node.op->role(i) != Role::sizesOnly ? 1 : 0;
  }
  return uses;
}

void hoistRowSelections(Graph& graph) {
  const std::vector<size_t> uses = elementUses(graph);
  GraphEdit edit(graph);
  bool hasChanged = false;
  for (NodeId id = 0; id < edit.oldNodes(); ++id) {
    const std::optional<Selection> selection = asSelection(graph, graph.node(id));
    if (!selection || uses[graph.node(id).outputs[0]] == 0) continue;
    const Narrowed narrowed = narrowedBy(graph, uses, *selection);
    if (std::ranges::none_of(narrowed, [&](const auto& entry) { return isMatmul(graph.node(entry.first)); })) continue;
    const ScopedValue origin(graph.origin, graph.originOf(graph.node(id)));
    edit.replace(graph.node(id).outputs[0], graph.idOf(rebuilt(graph, narrowed, *selection)));
    edit.placeNewNodesBefore(id);
    hasChanged = true;
  }
  if (hasChanged) edit.finish();
}

}  // namespace dodiff
