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
  BatchSharder(const Graph& graph, Dim batch, Dim rows)
      : graph_(graph),
        batch_(std::move(batch)),
        rows_(std::move(rows)),
        isBatched_(graph.valueCount()),
        copier_(graph, shard_) {}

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
  const Shape& sizesOf(ValueId id) const { return graph_.type(id).shape.value(); }
  bool hasBatchSize(ValueId id) const { return !sizesOf(id).empty() && sizesOf(id)[0] == batch_; }

  Type shardType(ValueId id) const {
    Shape sizes = sizesOf(id);
    sizes[0] = rows_;
    return {graph_.type(id).dtype, sizes};
  }

  /// For a view whose axis 0 has the batch's size: whether its row i lies within row i of its operand.
  bool viewIsRowwise(const Node& node) const {
    const size_t rank = sizesOf(node.inputs[0]).size();
    if (node.is(kPermute)) return normalizeAxis(node.attributes.get<Sizes>("axes")[0], rank) == 0;
    if (node.is(kBroadcast)) return sizesOf(node.outputs[0]).size() == rank;
    if (!node.is(kSlice)) return node.is(kReshape);
    const std::optional<Sizes> strides = InferContext(graph_, node).ints(3);
    const std::optional<Sizes> axes = node.inputs.size() > 4 ? InferContext(graph_, node).ints(4) : Sizes{0};
    if (!strides || !axes) return false;
    const auto first = std::ranges::find(*axes, size_t{0}, [&](int64_t axis) { return normalizeAxis(axis, rank); });
    return first == axes->end() || strides->empty() || (*strides)[first - axes->begin()] == 1;
  }

  /// Whether row i of the result reads only row i of the batched operands. False where that is not known.
  bool isRowwise(const Node& node) const {
    if (node.outputs.size() > 1 || !hasBatchSize(node.outputs[0])) return false;
    const size_t rank = sizesOf(node.outputs[0]).size();
    const auto isAligned = [&](ValueId id) {
      const Shape& sizes = sizesOf(id);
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
    copier_.bind(result, shard_.idOf((node.is(kReshape) ? reshape : broadcastTo)(x, *shardType(result).shape)));
    return true;
  }

  const Graph& graph_;
  Dim batch_;
  Dim rows_;
  std::vector<bool> isBatched_;
  Graph shard_;
  GraphCopier copier_;
};

}  // namespace

std::optional<Graph> shardBatch(const Graph& graph, size_t batchedInputs, const Dim& rows) {
  return BatchSharder(graph, graph.type(graph.inputs()[0]).shape.value()[0], rows).run(batchedInputs);
}

}  // namespace dodiff
