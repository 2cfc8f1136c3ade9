#pragma once

// A model with one of everything that files and printers have to handle, on ops of its own.

#include <string>

#include "graph/model/model.h"
#include "graph/op_registry.h"

namespace dodiff::test {

/// "pair" has an attribute of each kind and two results like its operand. "call" has two regions.
const OpRegistry& sampleOps();

Model sampleModel();

/// Chooses the name and returns the value.
ValueId named(Graph& graph, ValueId value, const std::string& name);

}  // namespace dodiff::test
