#include "passes/autodiff/row_flow.h"

#include <algorithm>

#include "graph/support/lists.h"
#include "ops/math/reduce.h"
#include "ops/nn/convolution.h"
#include "ops/nn/pooling.h"
#include "ops/support/known_ops.h"
#include "ops/support/sizes.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/padding.h"
#include "ops/tensor/slicing.h"

namespace dodiff {
namespace {

using MaybeAxis = std::optional<int64_t>;

/// Follows the rows of one operand through a node.
class RowTracker {
 public:
  RowTracker(const Graph& graph, const Node& node, size_t input, int64_t axis)
      : c_(graph, node),
        node_(node),
        input_(input),
        axis_(axis),
        from_(c_.shape(input)),
        to_(graph.type(node.outputs[0]).shape.value()) {}

  MaybeAxis resultAxis(const Dim& rows) const {
    const Traits& traits = node_.op->traits;
    if (traits.elementwise || node_.is(kBroadcast) || node_.is(kSumTo)) return alignedAtEnd();
    if (traits.reduction) return throughReduction();
    if (node_.is(kMmul)) return isContracted() ? std::nullopt : alignedAtEnd();
    if (node_.is(kPermute)) return throughPermute();
    if (node_.is(kSlice)) return unless(isNamed(4, std::ssize(c_.dims(1))));
    if (node_.is(kUnslice)) return unless(isNamed(5, std::ssize(c_.dims(2))));
    if (node_.is(kPad)) return unless(input_ != 0 || isNamed(kPadAxes, std::ssize(from_)));
    if (node_.op->view) return throughReshape(rows);
    if (node_.is(kConcat) || node_.is(kSplit)) return unless(axis_ == attributeAxis());
    if (node_.is(kCumsum)) return unless(isNamed(1, 0));
    if (node_.is(kGatherElements) || node_.is(kScatterElements)) {
      return input_ == 1 || axis_ == attributeAxis() ? std::nullopt : alignedAtEnd();
    }
    if (node_.is(kGather) || node_.is(kScatter)) return besideIndexedAxis();
    return unless(!isImageOp() || input_ != 0 || axis_ != 0);
  }

  bool isContracted() const { return axis_ == std::ssize(from_) - 1 - static_cast<int64_t>(input_); }

  bool isSummed() const {
    if (node_.is(kSum)) return c_.inputCount() == 1 || (c_.ints(1) && isNamed(1, 0));
    const int64_t aligned = axis_ + std::ssize(to_) - std::ssize(from_);
    return node_.is(kSumTo) && (aligned < 0 || to_[aligned] == 1);
  }

 private:
  MaybeAxis unless(bool isMixed) const { return isMixed ? std::nullopt : MaybeAxis(axis_); }

  /// As in a broadcast.
  MaybeAxis alignedAtEnd() const {
    const int64_t aligned = axis_ + std::ssize(to_) - std::ssize(from_);
    return aligned >= 0 && to_[aligned] == from_[axis_] ? MaybeAxis(aligned) : std::nullopt;
  }

  /// Whether the list of axes in that operand may have ours. Left out, it has the first `count`.
  bool isNamed(size_t operand, int64_t count) const {
    const std::optional<Sizes> axes = operand < c_.inputCount() ? c_.ints(operand) : axisRange(0, count);
    return !axes || axisMask(*axes, from_.size())[axis_];
  }

  int64_t attributeAxis() const { return static_cast<int64_t>(normalizeAxis(c_.attr<int64_t>("axis"), c_.rank())); }

  MaybeAxis throughReduction() const {
    if (isNamed(1, std::ssize(from_))) return std::nullopt;
    if (c_.attr<bool>("keepDims")) return axis_;
    const std::vector<bool> isReduced = axisMask(c_.ints(1).value(), from_.size());
    return std::count(isReduced.begin(), isReduced.begin() + axis_, false);
  }

  MaybeAxis throughPermute() const {
    const auto& order = c_.attr<Sizes>("axes");
    const auto place = [&](int64_t axis) { return static_cast<int64_t>(normalizeAxis(axis, order.size())); };
    return std::ranges::find(order, axis_, place) - order.begin();
  }

  /// For a view that keeps the row-major order: an axis with as many elements before it, which the rows divide.
  MaybeAxis throughReshape(const Dim& rows) const {
    const Dim before = elementCount(std::span(from_).first(axis_));
    for (int64_t axis = 0; axis < std::ssize(to_); ++axis) {
      if (elementCount(std::span(to_).first(axis)) == before && to_[axis] / rows * rows == to_[axis]) return axis;
    }
    return std::nullopt;
  }

  /// The indices' axes take the place of the indexed one, in a gather's result and in a scatter's updates.
  MaybeAxis besideIndexedAxis() const {
    const int64_t indexed = attributeAxis();
    if (input_ == 1) return std::nullopt;
    if (axis_ < indexed) return axis_;
    const int64_t firstAfter = indexed + (input_ == 0 ? 1 : static_cast<int64_t>(c_.rank(1)));
    return axis_ >= firstAfter ? alignedAtEnd() : std::nullopt;
  }

  bool isImageOp() const {
    return std::ranges::any_of(std::array{&kConv, &kDeconv, &kAvgPool, &kAvgPoolBackward, &kMaxPoolBackward},
                               [&](const OpDef* op) { return node_.is(*op); });
  }

  InferContext c_;
  const Node& node_;
  size_t input_;
  int64_t axis_;
  const Shape& from_;
  const Shape& to_;
};

}  // namespace

std::optional<int64_t> rowAxisOfResults(const Graph& graph, const Node& node, const RowAxes& axes, const Dim& rows) {
  MaybeAxis common;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!axes[i]) continue;
    const MaybeAxis axis = RowTracker(graph, node, i, axes[i].value()).resultAxis(rows);
    if (!axis || (common && common != axis)) return std::nullopt;
    common = axis;
  }
  return common;
}

RowAxes summedRowAxes(const Graph& graph, const Node& node, const RowAxes& axes) {
  const InferContext c(graph, node);
  RowAxes summed(axes.size());
  if (node.is(kMmul)) {
    summed = {std::ssize(c.shape(0)) - 1, std::ssize(c.shape(1)) - 2};
  } else if (node.is(kConvWeights)) {
    summed[0] = summed[1] = 0;
  } else if (axes[0] && RowTracker(graph, node, 0, axes[0].value()).isSummed()) {
    summed[0] = axes[0];
  }
  const auto agrees = [](const MaybeAxis& given, const MaybeAxis& needed) { return !given || given == needed; };
  return std::ranges::equal(axes, summed, agrees) ? summed : RowAxes{};
}

}  // namespace dodiff
