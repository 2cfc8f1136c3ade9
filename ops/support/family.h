#pragma once

// What every op family needs: the basic builders, to write rules with, and the stock rules.

#include <functional>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/op_def.h"
#include "graph/op_registry.h"
#include "graph/support/fail.h"
#include "graph/tensor/dispatch.h"
#include "graph/tensor/guards.h"
#include "ops/support/sizes.h"

namespace dodiff {

using TypeRule = std::function<DTypes(const InferContext&)>;

/// Checks that the data operands have one element type, of `kinds`, and that shape operands hold integers.
/// Returns that type.
DType checkOperands(const InferContext& c, Kinds kinds);

/// One result, with the element type that `checkOperands` returns.
TypeRule sameType(Kinds kinds);

/// `count` results of that type.
TypeRule sameTypes(Kinds kinds, size_t count);

/// One result, with the shape of operand 0.
Shapes sameShape(const InferContext& c);

/// One result, with the shape that all operands broadcast to.
Shapes broadcastShape(const InferContext& c);

/// The gradient that arrives at one of several results.
SDVariable gradientOrZeros(const GradContext& c, size_t result);

}  // namespace dodiff
