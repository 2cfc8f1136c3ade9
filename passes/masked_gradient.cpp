#include "passes/masked_gradient.h"

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/graph.h"
#include "ops/known_ops.h"

namespace dodiff {
namespace {

bool isSame(const SDVariable& a, const SDVariable& b) { return Graph::of(a).idOf(a) == Graph::of(a).idOf(b); }

/// Ones within the mask and zeros outside, in the gradient's type and shape.
SDVariable indicator(const MaskedGradient& gradient) {
  return broadcastTo(castTo(gradient.mask, gradient.value.dataType()), shape(gradient.value));
}

std::vector<MaskedGradient> withMask(const Variables& gradients, const SDVariable& mask) {
  std::vector<MaskedGradient> masked;
  for (const SDVariable& gradient : gradients) masked.push_back({gradient, mask});
  return masked;
}

}  // namespace

SDVariable MaskedGradient::applied() const { return value && mask ? where(mask, value, 0) : value; }

MaskedGradient MaskedGradient::within(const SDVariable& condition) const {
  return {value, mask ? mask & condition : condition};
}

MaskedGradient MaskedGradient::summedTo(const SDVariable& operand) const {
  if (operand.hasRank() && typeOf(value) == typeOf(operand)) return *this;
  const SDVariable sizes = shape(operand);
  return {sumTo(applied(), sizes), mask ? sumTo(indicator(*this), sizes) > 0 : SDVariable()};
}

MaskedGradient operator+(const MaskedGradient& a, const MaskedGradient& b) {
  if (!a || !b) return a ? a : b;
  const bool bothMasked = a.mask && b.mask;
  if (bothMasked && isSame(a.mask, b.mask)) return {a.value + b.value, a.mask};
  return {a.applied() + b.applied(), bothMasked ? a.mask | b.mask : SDVariable()};
}

std::vector<MaskedGradient> backpropagate(const Node& node, const Variables& operands, const Variables& results,
                                          const std::vector<MaskedGradient>& incoming, const GradContext::Pass& pass) {
  const auto byRule = [&](Variables gradients) {
    return node.op->doDiff({node, operands, results, std::move(gradients), pass});
  };
  const MaskedGradient& first = incoming[0];
  const Traits& traits = node.op->traits;
  if (node.is(kWhere)) return {{}, first.within(operands[0]), first.within(logicalNot(operands[0]))};
  if (traits.elementwise) return withMask(byRule({first.value}), first.mask);
  if (traits.reduction && first.mask) {
    const bool keptAxes = operands.size() == 1 || node.attributes.get<bool>("keepDims");
    return withMask(byRule({first.value}),
                    keptAxes ? first.mask : expandDims(broadcastTo(first.mask, shape(results[0])), operands[1]));
  }

  Variables applied;
  for (const MaskedGradient& gradient : incoming) applied.push_back(gradient.applied());
  std::vector<MaskedGradient> outgoing = withMask(byRule(applied), {});
  if (traits.movesData && incoming.size() == 1 && first.mask) {
    // The rule sends the mask to wherever it sends the gradient.
    const Variables reached = byRule({indicator(first)});
    for (size_t i = 0; i < outgoing.size(); ++i) {
      if (reached[i]) outgoing[i].mask = reached[i] > 0;
    }
  }
  return outgoing;
}

}  // namespace dodiff
