#pragma once

// The stock rules for `OpDef::forward` and `OpDef::batch`, and the steps that other such rules are made of.

#include <functional>

#include <dodiff/int_list.h>

#include "graph/transform_rules.h"

namespace dodiff {

/// A copy of the node on other operands.
Variables rebuilt(const NodeContext& c, const Variables& operands);

SDVariable tangentOrZeros(const ForwardContext& c, size_t input);

/// For an op that is linear in all its data operands together, such as `sum`: the op itself, on their tangents.
Variables linearForward(const ForwardContext& c);
/// For an op of one result that is linear in each data operand, such as `mmul`: the product rule.
Variables multilinearForward(const ForwardContext& c);

using BatchRule = std::function<Variables(const BatchContext&)>;

/// For an op that works on the last axes of its operands, and takes any others as a batch, such as a factorization.
/// All operands have these leading axes.
Variables batchLeadingAxes(const BatchContext& c);
/// The same, where the leading axes broadcast, as in an elementwise op or `mmul`.
Variables batchByBroadcasting(const BatchContext& c);
/// For an op that works along the axis in its attribute `axis`, and leaves the others as they are.
Variables batchAlongAxis(const BatchContext& c);
/// The same for the axes in that operand. If it is left out, they are all those of operand 0.
BatchRule batchAlongAxesIn(size_t operand);
/// For an op on images, along whose axis 0 its first `imageCount` operands and its result list them. A shape operand is
/// the result's.
BatchRule batchImages(size_t imageCount);

/// The value with a batch axis, which is a view if the examples share it.
SDVariable withBatchAxis(const MappedValue& x, const SDVariable& size);
/// The operands, each with a batch axis unless it gives a shape.
Variables batchedOperands(const BatchContext& c);
/// A value of an example's shape, whose elements mean nothing.
SDVariable exampleLike(const MappedValue& x);
/// The axes of an example, as axes of the batch.
int64_t batchAxis(int64_t axis);
SDVariable batchAxes(const SDVariable& axes);
/// The shape of a batch whose examples have these sizes.
SDVariable batchShape(const BatchContext& c, const SDVariable& sizes);
/// x with one axis moved to another place. Neither is negative.
SDVariable moveAxis(const SDVariable& x, int64_t from, int64_t to);

}  // namespace dodiff
