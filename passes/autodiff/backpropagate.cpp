#include "passes/autodiff/backpropagate.h"

#include <algorithm>

#include <dodiff/logic.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/graph.h"
#include "graph/support/lists.h"
#include "ops/formats/common/custom_ops.h"
#include "ops/support/half_precision.h"
#include "ops/support/known_ops.h"
#include "ops/support/sizes.h"

namespace dodiff {
namespace {

using Gradients = std::vector<MaskedGradient>;

/// The node that computed the value's elements, looking through views and casts.
const Node& sourceOf(const Graph& graph, ValueId value) {
  const Node* node = &graph.producer(value);
  while (node->op->view || node->is(kCast)) node = &graph.producer(node->inputs[0]);
  return *node;
}

/// Whether the node is boolean indexing, `x[mask]`: a gather at the indices from `nonzero`.
bool gathersByMask(const Graph& graph, const Node& node) {
  return node.op->traits.movesData && node.inputs.size() == 2 && node.op->role(1) == Role::selector &&
         sourceOf(graph, node.inputs[1]).is(kNonzero);
}

/// Whether the condition of a `where` compares each element of a computed float with a finite bound, as in an
/// activation or a dropout. Such a mask drops scattered elements. Any other, such as a test for NaN or infinity, may
/// mark padding.
bool isThreshold(const SDVariable& condition, const SDVariable& result) {
  const Graph& graph = Graph::of(condition);
  const Node& test = graph.producer(graph.idOf(condition));
  if (!test.op->traits.elementwise || test.inputs.size() != 2 || testsFiniteness(graph, test)) return false;
  if (graph.type(test.inputs[0]).shape != typeOf(result).shape) return false;
  const Node& source = sourceOf(graph, test.inputs[0]);
  return !source.isLeaf() && isFloat(graph.type(source.outputs[0]).dtype);
}

/// For an op that normalizes the slices of operand 0, such as a softmax, the axes that a slice runs along.
std::optional<Axes> normalizedAxes(const BuildContext& c) {
  if (c.node().is(kSoftmax) || c.node().is(kLogSoftmax)) return Axes{c.attr<int64_t>("axis")};
  return c.node().is(kStandardize) ? std::optional(axesOf(c)) : std::nullopt;
}

/// Whether the op gives one loss for each slice along the last axis of its data.
bool isRowwiseLoss(const Node& node) {
  return node.is(kCrossEntropy) || node.is(kSparseCrossEntropy) || node.is(kNegativeLogLikelihood);
}

/// Whether the mask is broadcast along the axis, which is negative and counts from the end.
bool isBroadcastAlong(const SDVariable& mask, int64_t axis) {
  return mask.hasRank() && (mask.rank() < -axis || mask.getShape()[mask.rank() + axis] == 1);
}

/// The mask, reduced by `any` over these axes of the gradient. They are kept, with size 1.
SDVariable anyAlong(const MaskedGradient& gradient, const Axes& axes) {
  const SDVariable& value = gradient.value;
  const IntList maskShape = value.hasRank() ? IntList(Sizes(value.rank(), 1)) : IntList(shape(value));
  // A sum of floats fuses with the loops around it, which `any` does not.
  return sum(broadcastTo(castTo(gradient.mask, DType::f32), maskShape), axes, KeepDims::yes) > 0;
}

/// Differentiates one node, and picks by the kind of op how the masks pass through it.
class NodeVjp {
 public:
  NodeVjp(const Node& node, const Variables& operands, const Variables& results, const Gradients& incoming,
          const GradContext::Pass& pass, PaddingTests& paddingTests)
      : node_(node),
        operands_(operands),
        results_(results),
        incoming_(incoming),
        first_(incoming[0]),
        pass_(pass),
        paddingTests_(paddingTests) {}

  Gradients run() const {
    if (node_.is(kWhere)) return throughWhere();
    if (std::ranges::any_of(incoming_, [](const MaskedGradient& gradient) { return gradient && !gradient.mask; })) {
      return withoutMasks();
    }
    const Traits& traits = node_.op->traits;
    if (node_.is(kIdentity)) return {first_};
    if (traits.elementwise) return withMask(first_.mask, callRule({first_.value}));
    if (traits.reduction) return throughReduction();
    if (traits.movesData && incoming_.size() == 1) return throughDataMovement();
    if (splitsWholeRows()) return throughSlices({node_.attributes.get<int64_t>("axis")});
    if (node_.is(kMmul) && first_.mayDropRows && results_[0].hasRank()) return throughMatmul();
    if (isRowwiseLoss(node_)) return withMask(unreducedMask({-1}), callRule({first_.value}));
    if (const std::optional<Axes> axes = normalizedAxes({node_, operands_})) return throughSlices(*axes);
    return withoutMasks();
  }

 private:
  /// Calls `doDiff` with these cotangents and operands.
  Variables callRule(const Variables& gradients, const Variables& operands) const {
    const Formula rule = [&](const Variables& given) {
      const size_t firstGradient = operands.size() + results_.size();
      return node_.op->doDiff({node_, partOf(given, 0, operands.size()), partOf(given, operands.size(), firstGradient),
                               partOf(given, firstGradient), pass_});
    };
    // f16 and bf16 are upcast around the rule, unless it may bring in such values itself: in a region or a custom op.
    const bool isSelfContained = node_.regions.empty() && findCustomOp(node_.op->name) == nullptr;
    const Variables all = joined(operands, results_, gradients);
    return isSelfContained ? allRoundedOnce(all, rule) : rule(all);
  }
  Variables callRule(const Variables& gradients) const { return callRule(gradients, operands_); }

  Variables appliedIncoming() const { return mapped(incoming_, std::mem_fn(&MaskedGradient::applied)); }

  /// Attaches `mask`, which was derived from the incoming masks, to each of the gradients.
  Gradients withMask(const SDVariable& mask, const Variables& gradients) const {
    const bool mayDropRows = std::ranges::all_of(
        incoming_, [](const MaskedGradient& gradient) { return !gradient || gradient.mayDropRows; });
    return mapped(gradients, [&](const SDVariable& gradient) { return MaskedGradient{gradient, mask, mayDropRows}; });
  }

  /// The fallback: applies the incoming masks, and returns gradients without any.
  Gradients withoutMasks() const {
    return mapped(callRule(appliedIncoming()), [](const SDVariable& gradient) { return MaskedGradient{gradient}; });
  }

  Gradients throughWhere() const {
    const SDVariable& condition = operands_[0];
    const bool isScalar = condition.hasRank() && condition.rank() == 0;
    const bool mayDropRows = first_.mayDropRows || (isScalar ? paddingTests_.mayMarkExample(condition)
                                                             : !isThreshold(condition, results_[0]));
    const auto branch = [&](const SDVariable& isTaken) {
      return MaskedGradient{first_.value, first_.mask ? first_.mask & isTaken : isTaken, mayDropRows};
    };
    return {{}, branch(condition), branch(logicalNot(condition))};
  }

  /// The mask of the result, with the reduced axes put back at size 1.
  SDVariable unreducedMask(const IntList& axes) const {
    return expandDims(broadcastTo(first_.mask, shape(results_[0])), axes);
  }

  Gradients throughReduction() const {
    const bool keptAxes = operands_.size() == 1 || node_.attributes.get<bool>("keepDims");
    return withMask(keptAxes ? first_.mask : unreducedMask(operands_[1]), callRule({first_.value}));
  }

  /// For an op that moves data. Its `doDiff` is linear, so on the mask as ones and zeros it gives the operands' masks.
  Gradients throughDataMovement() const {
    // A mask of one element stays so, lest a matmul take it for one of rows or columns.
    const bool keepsAll = node_.op->view && !node_.is(kSlice) && !node_.is(kBroadcast);
    if (keepsAll && first_.mask.hasRank() && elementCount(first_.mask.getShape()) == 1) {
      return withMask(reshape(first_.mask, Sizes{}), callRule({first_.value}));
    }
    Gradients outgoing = withoutMasks();
    const Variables reached = callRule({first_.indicator()});
    for (size_t i = 0; i < outgoing.size(); ++i) {
      if (!reached[i]) continue;
      outgoing[i] = {
          .value = outgoing[i].value, .mask = reached[i] > 0, .mayDropRows = first_.mayDropRows, .isApplied = true};
    }
    return outgoing;
  }

  /// Whether the node splits each row, as into the gates of a recurrent cell, and the masks drop only whole rows.
  bool splitsWholeRows() const {
    if (!node_.is(kSplit) || !operands_[0].hasRank()) return false;
    const int64_t rank = operands_[0].rank();
    const int64_t axis = static_cast<int64_t>(normalizeAxis(node_.attributes.get<int64_t>("axis"), rank)) - rank;
    return std::ranges::all_of(incoming_, [&](const MaskedGradient& gradient) {
      return !gradient || (gradient.mayDropRows && isBroadcastAlong(gradient.mask, axis));
    });
  }

  /// For an op that mixes elements only along the axes: a slice of the operand is masked out if all its results are.
  Gradients throughSlices(const Axes& axes) const {
    SDVariable reached;
    for (const MaskedGradient& gradient : incoming_) {
      if (gradient) reached = reached ? reached | anyAlong(gradient, axes) : anyAlong(gradient, axes);
    }
    return withMask(reached, callRule(appliedIncoming()));
  }

  /// A row that is masked out in the result is masked out in the left operand. It is also zeroed there for the gradient
  /// of the right operand, which sums over rows, so that a NaN in padding stays out of that sum. If the examples lie
  /// along the columns, left and right trade places. A mask of whole matrices passes on to both.
  Gradients throughMatmul() const {
    const SDVariable& mask = first_.mask;
    const bool areAlike = operands_[0].rank() == operands_[1].rank();
    if (areAlike && isBroadcastAlong(mask, -2) && isBroadcastAlong(mask, -1)) {
      return withMask(mask, callRule({first_.value}));
    }
    // An operand that is broadcast over the batch is a shared weight, which has no padding.
    const bool dropsColumns = areAlike ? isBroadcastAlong(mask, -2) : operands_[0].rank() < operands_[1].rank();
    const size_t side = dropsColumns ? 1 : 0;

    const int64_t across = dropsColumns ? -2 : -1;
    const SDVariable reached = isBroadcastAlong(mask, across) ? mask : anyAlong(first_, {across});
    Variables operands = operands_;
    operands[side] = where(reached, operands[side], 0);
    Gradients outgoing = withMask(reached, callRule({first_.applied()}, operands));
    outgoing[1 - side] = {outgoing[1 - side].value};
    return outgoing;
  }

  const Node& node_;
  const Variables& operands_;
  const Variables& results_;
  const Gradients& incoming_;
  const MaskedGradient& first_;
  const GradContext::Pass& pass_;
  PaddingTests& paddingTests_;
};

}  // namespace

std::vector<MaskedGradient> backpropagate(const Node& node, const Variables& operands, const Variables& results,
                                          const std::vector<MaskedGradient>& incoming, const GradContext::Pass& pass,
                                          PaddingTests& paddingTests) {
  Gradients cotangents = incoming;
  if (gathersByMask(Graph::of(results[0]), node)) {
    // An all-true mask, propagated back through the gather, becomes the mask of the selected elements.
    if (!cotangents[0].mask) cotangents[0].mask = constantBeside(results[0], Tensor::scalar(true));
    cotangents[0].mayDropRows = true;
  }
  return NodeVjp(node, operands, results, cotangents, pass, paddingTests).run();
}

}  // namespace dodiff
