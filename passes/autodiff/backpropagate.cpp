#include "passes/autodiff/backpropagate.h"

#include <algorithm>
#include <cmath>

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

/// The node that made the value's elements, before they were converted or rearranged.
const Node& sourceOf(const Graph& graph, ValueId value) {
  const Node* node = &graph.producer(value);
  while (node->op->view || node->is(kCast)) node = &graph.producer(node->inputs[0]);
  return *node;
}

/// Whether it gathers the elements at which a mask holds, as `x[mask]` does.
bool gathersByMask(const Graph& graph, const Node& node) {
  return node.op->traits.movesData && node.inputs.size() == 2 && node.op->role(1) == Role::selector &&
         sourceOf(graph, node.inputs[1]).is(kNonzero);
}

/// Whether the condition of a `where` compares each element of a computed float with a finite bound, as those of
/// activations and of dropout do. A test for NaN or infinity is no threshold.
bool isThreshold(const SDVariable& condition, const SDVariable& result) {
  const Graph& graph = Graph::of(condition);
  const Node& test = graph.producer(graph.idOf(condition));
  if (!test.op->traits.elementwise || test.inputs.size() != 2 || test.inputs[0] == test.inputs[1]) return false;
  if (graph.type(test.inputs[0]).shape != typeOf(result).shape) return false;
  const std::optional<Tensor>& bound = graph.value(test.inputs[1]).constant;
  const bool isInfinite = bound && bound->size() == 1 && std::isinf(bound->item<double>());
  const Node& source = sourceOf(graph, test.inputs[0]);
  return !isInfinite && !source.isLeaf() && isFloat(graph.type(source.outputs[0]).dtype);
}

/// For an op that normalizes the slices of operand 0, such as a softmax, the axes that a slice runs along.
std::optional<Axes> normalizedAxes(const BuildContext& c) {
  if (c.node().is(kSoftmax) || c.node().is(kLogSoftmax)) return Axes{c.attr<int64_t>("axis")};
  return c.node().is(kStandardize) ? std::optional(axesOf(c)) : std::nullopt;
}

/// Whether the op gives one loss for each slice along the last axis of its data.
bool isLossOfRows(const Node& node) {
  return node.is(kCrossEntropy) || node.is(kSparseCrossEntropy) || node.is(kNegativeLogLikelihood);
}

/// Whether the mask is known to be the same all along an axis, which counts from the end.
bool isUniformAlong(const SDVariable& mask, int64_t axis) {
  return mask.hasRank() && (mask.rank() < -axis || mask.getShape()[mask.rank() + axis] == 1);
}

/// Whether the mask holds anywhere in each slice of the gradient along the axes, which stay with size 1.
SDVariable anyAlong(const MaskedGradient& gradient, const Axes& axes) {
  const SDVariable& value = gradient.value;
  const IntList leastShape = value.hasRank() ? IntList(Sizes(value.rank(), 1)) : IntList(shape(value));
  // A sum of floats fuses with the loops around it, which `any` does not.
  return sum(broadcastTo(castTo(gradient.mask, DType::f32), leastShape), axes, KeepDims::yes) > 0;
}

/// One node's step of the backward pass.
class Step {
 public:
  Step(const Node& node, const Variables& operands, const Variables& results, const Gradients& incoming,
       const GradContext::Pass& pass)
      : node_(node), operands_(operands), results_(results), incoming_(incoming), first_(incoming[0]), pass_(pass) {}

  Gradients run() const {
    if (node_.is(kWhere)) return throughWhere();
    if (std::ranges::any_of(incoming_, [](const MaskedGradient& gradient) { return gradient && !gradient.mask; })) {
      return endingMasks();
    }
    const Traits& traits = node_.op->traits;
    if (traits.elementwise) return within(first_.mask, byRule({first_.value}));
    if (traits.reduction) return throughReduction();
    if (traits.movesData && incoming_.size() == 1) return throughMove();
    if (splitsWholeRows()) return throughSlices({node_.attributes.get<int64_t>("axis")});
    if (node_.is(kMmul) && first_.mayDropRows && results_[0].hasRank()) return throughMatmul();
    if (isLossOfRows(node_)) return within(beforeReducing({-1}), byRule({first_.value}));
    if (const std::optional<Axes> axes = normalizedAxes({node_, operands_})) return throughSlices(*axes);
    return endingMasks();
  }

 private:
  Variables byRule(const Variables& gradients, const Variables& operands) const {
    const Formula rule = [&](const Variables& given) {
      const size_t firstGradient = operands.size() + results_.size();
      return node_.op->doDiff({node_, partOf(given, 0, operands.size()), partOf(given, operands.size(), firstGradient),
                               partOf(given, firstGradient), pass_});
    };
    // The rules of regions and of the user's own ops may hold halves of their own.
    const bool isSelfContained = node_.regions.empty() && findCustomOp(node_.op->name) == nullptr;
    const Variables all = joined(operands, results_, gradients);
    return isSelfContained ? allRoundedOnce(all, rule) : rule(all);
  }
  Variables byRule(const Variables& gradients) const { return byRule(gradients, operands_); }

  Variables appliedIncoming() const { return mapped(incoming_, std::mem_fn(&MaskedGradient::applied)); }

  /// The gradients under a mask that stems from those that came in.
  Gradients within(const SDVariable& mask, const Variables& gradients) const {
    const bool mayDropRows = std::ranges::all_of(
        incoming_, [](const MaskedGradient& gradient) { return !gradient || gradient.mayDropRows; });
    return mapped(gradients, [&](const SDVariable& gradient) { return MaskedGradient{gradient, mask, mayDropRows}; });
  }

  Gradients endingMasks() const {
    return mapped(byRule(appliedIncoming()), [](const SDVariable& gradient) { return MaskedGradient{gradient}; });
  }

  Gradients throughWhere() const {
    const SDVariable& condition = operands_[0];
    const bool isScalar = condition.hasRank() && condition.rank() == 0;
    const bool mayDropRows = first_.mayDropRows || (!isScalar && !isThreshold(condition, results_[0]));
    const auto branch = [&](const SDVariable& isTaken) {
      return MaskedGradient{first_.value, first_.mask ? first_.mask & isTaken : isTaken, mayDropRows};
    };
    return {{}, branch(condition), branch(logicalNot(condition))};
  }

  /// The result's mask, with the axes put back that the op took from its operand.
  SDVariable beforeReducing(const IntList& axes) const {
    return expandDims(broadcastTo(first_.mask, shape(results_[0])), axes);
  }

  Gradients throughReduction() const {
    const bool keptAxes = operands_.size() == 1 || node_.attributes.get<bool>("keepDims");
    return within(keptAxes ? first_.mask : beforeReducing(operands_[1]), byRule({first_.value}));
  }

  /// The rule sends the mask to wherever it sends the gradient.
  Gradients throughMove() const {
    Gradients outgoing = endingMasks();
    const Variables reached = byRule({first_.indicator()});
    for (size_t i = 0; i < outgoing.size(); ++i) {
      if (!reached[i]) continue;
      outgoing[i] = {
          .value = outgoing[i].value, .mask = reached[i] > 0, .mayDropRows = first_.mayDropRows, .isApplied = true};
    }
    return outgoing;
  }

  /// Whether it cuts rows into parts, such as the gates of a recurrent cell, and the masks drop only whole rows.
  bool splitsWholeRows() const {
    if (!node_.is(kSplit) || !operands_[0].hasRank()) return false;
    const int64_t rank = operands_[0].rank();
    const int64_t axis = static_cast<int64_t>(normalizeAxis(node_.attributes.get<int64_t>("axis"), rank)) - rank;
    return std::ranges::all_of(incoming_, [&](const MaskedGradient& gradient) {
      return !gradient || (gradient.mayDropRows && isUniformAlong(gradient.mask, axis));
    });
  }

  /// A slice along the axes is dropped if all of its results are.
  Gradients throughSlices(const Axes& axes) const {
    SDVariable reached;
    for (const MaskedGradient& gradient : incoming_) {
      if (gradient) reached = reached ? reached | anyAlong(gradient, axes) : anyAlong(gradient, axes);
    }
    return within(reached, byRule(appliedIncoming()));
  }

  /// A row of the result that is dropped drops that row of the left operand. It counts as zeros in the other operand's
  /// gradient, which sums over the rows. If the examples lie along the columns, the same holds for the right operand.
  Gradients throughMatmul() const {
    const SDVariable& mask = first_.mask;
    const bool dropsColumns =
        operands_[0].rank() < operands_[1].rank() || (isUniformAlong(mask, -2) && !isUniformAlong(mask, -1));
    const size_t side = dropsColumns ? 1 : 0;
    // Weights that all examples share have no padding.
    if (operands_[side].rank() < results_[0].rank()) return endingMasks();

    const int64_t across = dropsColumns ? -2 : -1;
    const SDVariable reached = isUniformAlong(mask, across) ? mask : anyAlong(first_, {across});
    Variables operands = operands_;
    operands[side] = where(reached, operands[side], 0);
    Gradients outgoing = within(reached, byRule({first_.applied()}, operands));
    outgoing[1 - side] = {outgoing[1 - side].value};
    return outgoing;
  }

  const Node& node_;
  const Variables& operands_;
  const Variables& results_;
  const Gradients& incoming_;
  const MaskedGradient& first_;
  const GradContext::Pass& pass_;
};

}  // namespace

std::vector<MaskedGradient> backpropagate(const Node& node, const Variables& operands, const Variables& results,
                                          const std::vector<MaskedGradient>& incoming, const GradContext::Pass& pass) {
  Gradients arriving = incoming;
  if (gathersByMask(Graph::of(results[0]), node)) {
    // A mask that holds everywhere becomes, on its way through the gather, that of the elements that were picked.
    if (!arriving[0].mask) arriving[0].mask = constantBeside(results[0], Tensor::scalar(true));
    arriving[0].mayDropRows = true;
  }
  return Step(node, operands, results, arriving, pass).run();
}

}  // namespace dodiff
