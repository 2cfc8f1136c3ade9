#include "runtime/epilogue/post_op.h"

#include <cmath>

#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

using Kind = PostOp::Kind;
using Broadcast = PostOp::Broadcast;

std::optional<Kind> kindOf(const Node& node, const std::optional<Tensor>& operand) {
  if (node.is(kAdd)) return Kind::add;
  if (node.is(kSub)) return Kind::sub;
  if (!operand || operand->size() != 1) return node.is(kMul) ? std::optional(Kind::mul) : std::nullopt;
  const int category = operand->dataType() == DType::f64 ? std::fpclassify(operand->item<double>())
                                                         : std::fpclassify(operand->item<float>());
  // Kernels flush denormals, so such a factor would make NaN of infinity, and such a divisor NaN of 0.
  if (node.is(kMul) && category != FP_SUBNORMAL) return Kind::mul;
  if (node.is(kDiv) && category == FP_NORMAL) return Kind::div;
  if (node.is(kMaximum) && category != FP_NAN) return Kind::max;
  if (node.is(kMinimum) && category != FP_NAN) return Kind::min;
  return std::nullopt;
}

std::optional<Broadcast> broadcastOf(Shape operand, const Shape& result, size_t columnAxis) {
  operand.insert(operand.begin(), result.size() - operand.size(), 1);
  Shape column(result.size(), 1);
  if (operand == column) return Broadcast::scalar;
  column[columnAxis] = result[columnAxis];
  if (operand == column) return Broadcast::perColumn;
  return operand == result ? std::optional(Broadcast::perElement) : std::nullopt;
}

}  // namespace

std::optional<PostOp> PostOp::of(const Graph& graph, const Node& node, ValueId running, size_t columnAxis) {
  const Type& type = graph.type(running);
  if (graph.type(node.outputs[0]) != type) return std::nullopt;
  if (node.is(kRelu)) return PostOp{Kind::max, Broadcast::scalar};
  if (node.inputs.size() != 2 || (node.inputs[0] != running && !node.op->traits.commutative)) return std::nullopt;
  const ValueId other = node.inputs[node.inputs[0] == running ? 1 : 0];
  if (graph.type(other).dtype != type.dtype) return std::nullopt;
  const std::optional<Kind> kind = kindOf(node, graph.value(other).constant);
  if (!kind) return std::nullopt;
  const std::optional<Broadcast> broadcast = broadcastOf(*graph.type(other).shape, *type.shape, columnAxis);
  return broadcast ? std::optional(PostOp{*kind, *broadcast}) : std::nullopt;
}

}  // namespace dodiff
