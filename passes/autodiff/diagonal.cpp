#include "passes/autodiff/diagonal.h"

#include <algorithm>

#include <dodiff/slicing.h>

#include "graph/assumed_sizes.h"
#include "graph/walk.h"
#include "ops/control_flow/body.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"
#include "ops/support/transform_rules.h"
#include "passes/autodiff/batching.h"
#include "passes/autodiff/row_flow.h"

namespace dodiff {
namespace {

/// A value for each row. It is shared by all rows, dense with a batch axis, or diagonal: the value for row i is then
/// zero but for its row i, and one array holds all these.
struct RowValue {
  MappedValue held;
  std::optional<int64_t> diagonalAxis;
};

class DiagonalPass {
 public:
  DiagonalPass(const Closure& map, const SDVariable& input, int64_t axis)
      : region_(informedBy(*map.region, mapped(joined(Variables{input}, map.captures), factsOf))),
        size_(sizesOf(input, axis, axis + 1)),
        rows_(input.getShape()[axis]),
        values_(region_->valueCount()) {
    values_[region_->inputs()[0]] = {{input}, axis};
    for (size_t i = 0; i < map.captures.size(); ++i) values_[region_->inputs()[i + 1]] = {{map.captures[i]}};
  }

  RowImages run() {
    const auto isGiven = [&](ValueId id) { return static_cast<bool>(values_[id].held.value); };
    for (const NodeId id : nodesUpTo(*region_, region_->outputs(), isGiven)) visit(region_->node(id));
    SDVariable images = withBatchAxis(dense(values_[region_->outputs()[0]]), size_);
    if (mismatch_) {
      const std::string rule = "this derivative was built for the declared sizes, but other ones were broadcast";
      images = guarded(images, assertAll(mismatch_ == 0, rule));
    }
    return {images, denseCounts_, sharedCounts_};
  }

 private:
  void visit(const Node& node) {
    RowAxes axes(node.inputs.size());
    MappedValues operands = mapped(node.inputs, [&](ValueId id) { return values_[id].held; });
    bool readsDense = false;
    for (size_t i = 0; i < axes.size(); ++i) {
      if (node.op->role(i) == Role::sizesOnly) continue;
      axes[i] = values_[node.inputs[i]].diagonalAxis;
      readsDense = readsDense || operands[i].isBatched;
    }
    const bool readsDiagonal = std::ranges::any_of(axes, &std::optional<int64_t>::has_value);
    if (readsDiagonal || readsDense) checkIsPlain(node);

    std::optional<int64_t> resultAxis;
    if (readsDiagonal && !readsDense) resultAxis = rowAxisOfResults(*region_, node, axes, rows_);
    if (!resultAxis && (readsDiagonal || readsDense)) operands = denseOperands(node, axes, readsDense);
    for (size_t i = 0; const MappedValue& result : batchNode(*region_, node, operands, size_)) {
      if (result.isBatched) denseCounts_.push_back(countOf(node.outputs[i]));
      values_[node.outputs[i++]] = {result, resultAxis};
    }
    if (resultAxis && hasAssumedSizes(Graph::of(size_))) noteBroadcasts(node, axes, *resultAxis);
  }

  /// Rows that are assumed to line up may turn out to be one row that is broadcast to many.
  void noteBroadcasts(const Node& node, const RowAxes& axes, int64_t resultAxis) {
    const auto hasAxes = [&](ValueId id) { return region_->type(id).shape != Shape{}; };
    const bool combines = node.op->traits.elementwise || node.is(kMmul) || node.is(kBroadcast) || node.is(kSumTo);
    if (!combines || std::ranges::count_if(node.inputs, hasAxes) < 2) return;
    for (size_t i = 0; i < axes.size(); ++i) {
      if (!axes[i]) continue;
      const SDVariable difference = sizeAt(values_[node.outputs[0]].held.value, resultAxis) -
                                    sizeAt(values_[node.inputs[i]].held.value, axes[i].value());
      mismatch_ = mismatch_ ? mismatch_ + difference * difference : difference * difference;
    }
  }

  void checkIsPlain(const Node& node) const {
    const auto isRanked = [&](ValueId id) { return region_->type(id).shape.has_value(); };
    const bool areRanked = std::ranges::all_of(node.inputs, isRanked) && std::ranges::all_of(node.outputs, isRanked);
    bool rowsDecideShapes = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const RowValue& operand = values_[node.inputs[i]];
      if (node.op->role(i) != Role::shape) continue;
      rowsDecideShapes = rowsDecideShapes || operand.held.isBatched || operand.diagonalAxis ||
                         !typeOf(operand.held.value).isConcrete();
    }
    if (areRanked && node.regions.empty() && !node.op->traits.dynamicShape && !rowsDecideShapes) return;
    fail("rows cannot be followed through {}", region_->describe(node));
  }

  /// A sum over the rows needs only each row's own part of its operands.
  MappedValues denseOperands(const Node& node, const RowAxes& axes, bool readsDense) {
    const RowAxes summed = readsDense ? RowAxes{} : summedRowAxes(*region_, node, axes);
    MappedValues operands;
    for (size_t i = 0; i < axes.size(); ++i) {
      const RowValue& operand = values_[node.inputs[i]];
      if (!summed.empty()) {
        operands.push_back(summed[i] ? MappedValue{ownRows(operand.held.value, summed[i].value()), true}
                                     : operand.held);
        continue;
      }
      operands.push_back(axes[i] ? dense(operand) : operand.held);
      if (node.op->role(i) != Role::data) continue;
      (operands[i].isBatched ? denseCounts_ : sharedCounts_).push_back(countOf(node.inputs[i]));
    }
    return operands;
  }

  Dim countOf(ValueId id) const { return elementCount(region_->type(id).shape.value()); }

  /// How many positions along the axis each row has, as a vector of one element.
  SDVariable rowLength(const SDVariable& x, int64_t axis) const {
    return x.getShape()[axis] == rows_ ? toVariable({1}, x) : sizesOf(x, axis, axis + 1) / maximum(size_, 1);
  }

  /// A batch of x's rows, each of which keeps the axis.
  SDVariable ownRows(const SDVariable& x, int64_t axis) const {
    const SDVariable sizes = concat({sizesOf(x, 0, axis), size_, rowLength(x, axis), sizesOf(x, axis + 1)}, 0);
    return moveAxis(reshape(x, sizes), axis, 0);
  }

  MappedValue dense(const RowValue& x) const {
    if (!x.diagonalAxis) return x.held;
    const SDVariable& all = x.held.value;
    const SDVariable owners = positionsAlong(all, *x.diagonalAxis) / maximum(rowLength(all, *x.diagonalAxis), 1);
    return {where(beforeOnes(iota(reshape(size_, {})), all.rank()) == owners, all, 0), true};
  }

  std::shared_ptr<const Graph> region_;
  SDVariable size_;
  Dim rows_;
  std::vector<RowValue> values_;
  /// Empty unless the graph has assumed sizes. It is 0 as long as no diagonal value is broadcast along its rows.
  SDVariable mismatch_;
  std::vector<Dim> denseCounts_;
  std::vector<Dim> sharedCounts_;
};

}  // namespace

RowImages mapEachRow(const Closure& map, const SDVariable& input, int64_t axis) {
  return DiagonalPass(map, input, axis).run();
}

}  // namespace dodiff
