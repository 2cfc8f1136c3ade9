#include "passes/rewrite/edit.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace dodiff {

GraphEdit::GraphEdit(Graph& graph)
    : graph_(&graph), oldNodes_(static_cast<NodeId>(graph.nodes().size())), replacements_(graph.valueCount()) {
  std::iota(replacements_.begin(), replacements_.end(), 0);
}

ValueId GraphEdit::replacementOf(ValueId value) const {
  while (value < replacements_.size() && replacements_[value] != value) value = replacements_[value];
  return value;
}

const Node& GraphEdit::update(NodeId id) {
  graph_->redirect(id, [this](ValueId input) { return replacementOf(input); });
  return graph_->node(id);
}

void GraphEdit::replace(ValueId from, ValueId to) {
  replacements_[from] = to;
  Names& names = graph_->names();
  if (names.isChosen(from) && !names.isChosen(to)) names.exchange(from, to);
}

std::vector<bool> GraphEdit::liveNodes() const {
  std::vector<bool> live(graph_->nodes().size());
  ValueIds pending = graph_->outputs();
  while (!pending.empty()) {
    const NodeId id = producerOf(pending.back());
    pending.pop_back();
    if (live[id]) continue;
    live[id] = true;
    std::ranges::copy(graph_->node(id).inputs, std::back_inserter(pending));
  }
  return live;
}

std::vector<NodeId> GraphEdit::topologicalOrder() const {
  std::vector<bool> isUnplaced = liveNodes();
  std::vector<NodeId> order;
  for (const ValueId input : graph_->inputs()) isUnplaced[order.emplace_back(graph_->value(input).producer)] = false;

  // A depth-first post-order walk. Its stack is explicit, since a graph may be deeper than the call stack allows.
  std::vector<NodeId> pending;
  const auto placeAfterOperands = [&](NodeId root) {
    for (pending = {root}; !pending.empty();) {
      const NodeId id = pending.back();
      const size_t height = pending.size();
      if (isUnplaced[id]) {
        for (const ValueId input : graph_->node(id).inputs | std::views::reverse) {
          if (isUnplaced[producerOf(input)]) pending.push_back(producerOf(input));
        }
      }
      if (pending.size() > height) continue;
      if (isUnplaced[id]) order.push_back(id);
      isUnplaced[id] = false;
      pending.pop_back();
    }
  };
  std::vector<NodeId> added(insertionPoints_.size());
  std::iota(added.begin(), added.end(), 0);
  std::ranges::stable_sort(added, {}, [&](NodeId index) { return insertionPoints_[index]; });
  auto next = added.begin();
  for (NodeId id = 0; id < oldNodes_; ++id) {
    for (; next != added.end() && insertionPoints_[*next] == id; ++next) placeAfterOperands(oldNodes_ + *next);
    placeAfterOperands(id);
  }
  return order;
}

void GraphEdit::finish() {
  if (oldNodes_ == 0) return;
  placeNewNodesBefore(oldNodes_ - 1);
  const std::vector<NodeId> order = topologicalOrder();
  for (const NodeId id : order) update(id);
  ValueIds outputs = graph_->outputs();
  for (ValueId& output : outputs) output = replacementOf(output);
  graph_->setOutputs(std::move(outputs));
  if (order.size() < graph_->nodes().size() || !std::ranges::is_sorted(order)) graph_->rearrange(order);
}

}  // namespace dodiff
