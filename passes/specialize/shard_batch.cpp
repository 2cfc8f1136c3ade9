#include "passes/specialize/shard_batch.h"

#include <algorithm>

#include <dodiff/shape.h>

#include "graph/copy.h"
#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

/// Copies the graph with a smaller batch, and propagates which values are batched along axis 0.
class BatchSharder {
 public:
  BatchSharder(const Graph& graph, int64_t batch, int64_t rows)
      : graph_(graph), batch_(batch), rows_(rows), isBatched_(graph.valueCount()), copier_(graph, shard_) {}

  std::optional<Graph> run(size_t batchedInputs) {
    for (size_t i = 0; const ValueId input : graph_.inputs()) {
      isBatched_[input] = i++ < batchedInputs;
      if (isBatched_[input] && !hasBatchSize(input)) return std::nullopt;
      copier_.bindPlaceholder(input, isBatched_[input] ? shardType(input) : graph_.type(input));
    }
    for (const Node& node : graph_.nodes()) {
      if (!node.is(kPlaceholder) && !copy(node)) return std::nullopt;
    }
    if (!std::ranges::all_of(graph_.outputs(), [&](ValueId id) { return isBatched_[id]; })) return std::nullopt;
    shard_.setOutputs(copier_(graph_.outputs()));
    return std::move(shard_);
  }

 private:
  Sizes sizesOf(ValueId id) const { return graph_.type(id).sizes(); }
  bool hasBatchSize(ValueId id) const { return !sizesOf(id).empty() && sizesOf(id)[0] == batch_; }

  Type shardType(ValueId id) const {
    Sizes sizes = sizesOf(id);
    sizes[0] = rows_;
    return {graph_.type(id).dtype, toShape(sizes)};
  }

  /// Whether row i of the view lies within row i of its operand.
  bool viewIsRowwise(const Node& node) const {
    const Layout whole = Layout::rowMajor(sizesOf(node.inputs[0]));
    const std::optional<Layout> view = node.op->view({graph_, node}, whole, sizesOf(node.outputs[0]));
    if (!view || view->strides[0] != whole.strides[0]) return false;
    int64_t last = view->offset;
    for (size_t axis = 1; axis < view->rank(); ++axis) {
      last += std::max<int64_t>((view->sizes[axis] - 1) * view->strides[axis], 0);
    }
    return last < whole.strides[0];
  }

  /// Whether row i of the result reads only row i of the batched operands. False where that is not known.
  bool isRowwise(const Node& node) const {
    if (node.outputs.size() > 1 || !hasBatchSize(node.outputs[0])) return false;
    const size_t rank = sizesOf(node.outputs[0]).size();
    const auto isAligned = [&](ValueId id) {
      const Sizes sizes = sizesOf(id);
      return isBatched_[id] ? sizes.size() == rank : sizes.size() < rank || sizes[0] == 1;
    };
    if (node.op->traits.elementwise) return std::ranges::all_of(node.inputs, isAligned);
    if (node.is(kConcat)) return std::ranges::all_of(node.inputs, [&](ValueId id) { return isBatched_[id]; });
    if (std::ranges::any_of(std::span(node.inputs).subspan(1), [&](ValueId id) { return isBatched_[id]; }))
      return false;
    if (node.is(kMmul)) return sizesOf(node.inputs[1]).size() == 2;
    if (node.op->view) return viewIsRowwise(node);
    if (!node.op->traits.reduction || node.inputs.size() < 2) return false;
    const std::optional<Sizes> axes = InferContext(graph_, node).ints(1);
    return axes && !axisMask(*axes, sizesOf(node.inputs[0]).size())[0];
  }

  /// Returns false if the node may mix rows.
  bool copy(const Node& node) {
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return isBatched_[id]; })) {
      copier_.copy(node);
      return true;
    }
    if (!isRowwise(node)) return false;
    const ValueId result = node.outputs[0];
    isBatched_[result] = true;
    if (!node.is(kReshape) && !node.is(kBroadcast))
      return shard_.type(copier_.copy(node).outputs[0]) == shardType(result);
    // Their shape operand holds the batch size, so they are built anew.
    const SDVariable x = shard_.handle(copier_(node.inputs)[0]);
    copier_.bind(result, shard_.idOf((node.is(kReshape) ? reshape : broadcastTo)(x, shardType(result).sizes())));
    return true;
  }

  const Graph& graph_;
  int64_t batch_;
  int64_t rows_;
  std::vector<bool> isBatched_;
  Graph shard_;
  GraphCopier copier_;
};

}  // namespace

std::optional<Graph> shardBatch(const Graph& graph, size_t batchedInputs, int64_t rows) {
  return BatchSharder(graph, graph.type(graph.inputs()[0]).sizes()[0], rows).run(batchedInputs);
}

}  // namespace dodiff
