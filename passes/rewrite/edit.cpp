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

std::vector<bool> GraphEdit::neededNodes() const {
  std::vector<bool> needed(graph_->nodes().size());
  ValueIds pending = graph_->outputs();
  while (!pending.empty()) {
    const NodeId id = sourceOf(pending.back());
    pending.pop_back();
    if (needed[id]) continue;
    needed[id] = true;
    std::ranges::copy(graph_->node(id).inputs, std::back_inserter(pending));
  }
  return needed;
}

std::vector<NodeId> GraphEdit::newOrder() const {
  std::vector<bool> isWaiting = neededNodes();
  std::vector<NodeId> order;
  for (const ValueId input : graph_->inputs()) isWaiting[order.emplace_back(graph_->value(input).producer)] = false;

  std::vector<NodeId> pending;
  const auto placeAfterOperands = [&](NodeId root) {
    for (pending = {root}; !pending.empty();) {
      const NodeId id = pending.back();
      const size_t height = pending.size();
      if (isWaiting[id]) {
        for (const ValueId input : graph_->node(id).inputs | std::views::reverse) {
          if (isWaiting[sourceOf(input)]) pending.push_back(sourceOf(input));
        }
      }
      if (pending.size() > height) continue;
      if (isWaiting[id]) order.push_back(id);
      isWaiting[id] = false;
      pending.pop_back();
    }
  };
  std::vector<NodeId> added(anchors_.size());
  std::iota(added.begin(), added.end(), 0);
  std::ranges::stable_sort(added, {}, [&](NodeId index) { return anchors_[index]; });
  auto next = added.begin();
  for (NodeId id = 0; id < oldNodes_; ++id) {
    for (; next != added.end() && anchors_[*next] == id; ++next) placeAfterOperands(oldNodes_ + *next);
    placeAfterOperands(id);
  }
  return order;
}

void GraphEdit::finish() {
  if (oldNodes_ == 0) return;
  placeNewNodesBefore(oldNodes_ - 1);
  const std::vector<NodeId> order = newOrder();
  for (const NodeId id : order) update(id);
  ValueIds outputs = graph_->outputs();
  for (ValueId& output : outputs) output = replacementOf(output);
  graph_->setOutputs(std::move(outputs));
  if (order.size() < graph_->nodes().size() || !std::ranges::is_sorted(order)) graph_->rearrange(order);
}

}  // namespace dodiff
