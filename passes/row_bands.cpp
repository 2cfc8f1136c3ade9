#include "passes/row_bands.h"

#include <algorithm>

#include <dodiff/shape.h>

#include "graph/copy.h"
#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

class BandCopier {
 public:
  BandCopier(const Graph& graph, int64_t batch, int64_t rows)
      : graph_(graph), batch_(batch), rows_(rows), hasRows_(graph.valueCount()), copier_(graph, band_) {}

  std::optional<Graph> run(size_t count) {
    for (size_t i = 0; const ValueId input : graph_.inputs()) {
      hasRows_[input] = i++ < count;
      if (hasRows_[input] && !isBatch(input)) return std::nullopt;
      copier_.bindPlaceholder(input, hasRows_[input] ? bandType(input) : graph_.type(input));
    }
    for (const Node& node : graph_.nodes()) {
      if (!node.is(kPlaceholder) && !copy(node)) return std::nullopt;
    }
    if (!std::ranges::all_of(graph_.outputs(), [&](ValueId id) { return hasRows_[id]; })) return std::nullopt;
    band_.setOutputs(copier_(graph_.outputs()));
    return std::move(band_);
  }

 private:
  Sizes sizesOf(ValueId id) const { return graph_.type(id).sizes(); }
  bool isBatch(ValueId id) const { return !sizesOf(id).empty() && sizesOf(id)[0] == batch_; }

  Type bandType(ValueId id) const {
    Sizes sizes = sizesOf(id);
    sizes[0] = rows_;
    return {graph_.type(id).dtype, toShape(sizes)};
  }

  /// Whether the view's first row lies in the operand's first, and the others follow in step.
  bool viewKeepsRows(const Node& node) const {
    const Layout whole = Layout::rowMajor(sizesOf(node.inputs[0]));
    const std::optional<Layout> view = node.op->view({graph_, node}, whole, sizesOf(node.outputs[0]));
    if (!view || view->strides[0] != whole.strides[0]) return false;
    int64_t last = view->offset;
    for (size_t axis = 1; axis < view->rank(); ++axis) {
      last += std::max<int64_t>((view->sizes[axis] - 1) * view->strides[axis], 0);
    }
    return last < whole.strides[0];
  }

  bool keepsRows(const Node& node) const {
    if (node.outputs.size() > 1 || !isBatch(node.outputs[0])) return false;
    const size_t rank = sizesOf(node.outputs[0]).size();
    const auto linesUp = [&](ValueId id) {
      const Sizes sizes = sizesOf(id);
      return hasRows_[id] ? sizes.size() == rank : sizes.size() < rank || sizes[0] == 1;
    };
    if (node.op->traits.elementwise) return std::ranges::all_of(node.inputs, linesUp);
    if (node.is(kConcat)) return std::ranges::all_of(node.inputs, [&](ValueId id) { return hasRows_[id]; });
    if (std::ranges::any_of(std::span(node.inputs).subspan(1), [&](ValueId id) { return hasRows_[id]; })) return false;
    if (node.is(kMmul)) return sizesOf(node.inputs[1]).size() == 2;
    if (node.op->view) return viewKeepsRows(node);
    if (!node.op->traits.reduction || node.inputs.size() < 2) return false;
    const std::optional<Sizes> axes = InferContext(graph_, node).ints(1);
    return axes && !axisMask(*axes, sizesOf(node.inputs[0]).size())[0];
  }

  /// False if the node mixes rows.
  bool copy(const Node& node) {
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return hasRows_[id]; })) {
      copier_.copy(node);
      return true;
    }
    if (!keepsRows(node)) return false;
    const ValueId result = node.outputs[0];
    hasRows_[result] = true;
    if (!node.is(kReshape) && !node.is(kBroadcast))
      return band_.type(copier_.copy(node).outputs[0]) == bandType(result);
    // These two are told the size of the batch.
    const SDVariable x = band_.handle(copier_(node.inputs)[0]);
    copier_.bind(result, band_.idOf((node.is(kReshape) ? reshape : broadcastTo)(x, bandType(result).sizes())));
    return true;
  }

  const Graph& graph_;
  int64_t batch_;
  int64_t rows_;
  std::vector<bool> hasRows_;
  Graph band_;
  GraphCopier copier_;
};

}  // namespace

std::optional<Graph> forBandOfRows(const Graph& graph, size_t count, int64_t rows) {
  return BandCopier(graph, graph.type(graph.inputs()[0]).sizes()[0], rows).run(count);
}

}  // namespace dodiff
