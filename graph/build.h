#pragma once

#include <optional>
#include <vector>

#include "graph/op_def.h"

namespace dodiff {

/// Adds a node to the graph of its operands and returns its results.
Variables applyAll(const OpDef& op, const Variables& operands, const Attributes& attributes = {},
                   std::vector<Region> regions = {});

/// The same for an op with one result.
SDVariable applyOp(const OpDef& op, const Variables& operands, const Attributes& attributes = {});

/// A constant in the graph of `neighbour`.
SDVariable constantBeside(const SDVariable& neighbour, const Tensor& tensor);

/// The variable itself, or the number as a scalar constant of `dtype`. Throws if `dtype` cannot hold the number.
SDVariable toVariable(const Operand& operand, const SDVariable& neighbour, DType dtype);

/// The number, or variable, with the element type of `like`.
SDVariable scalarLike(const SDVariable& like, const Operand& number);

/// Turns numbers into constants of the element type of the first variable. Throws if there is no variable.
Variables toVariables(const std::vector<Operand>& operands);

const Type& typeOf(const SDVariable& variable);

/// The value, if it is known while the graph is built; otherwise null.
const Tensor* knownValue(const SDVariable& variable);

}  // namespace dodiff
