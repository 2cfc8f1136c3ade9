#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// The `RegionRunner` that runs a region op by op.
std::vector<Tensor> evaluateRegion(const Region& region, std::span<const Tensor> arguments);

/// Runs one node on its operands and returns its results.
using NodeRunner = std::function<std::vector<Tensor>(const Node&, std::span<const Tensor>)>;

/// Runs a graph op by op, by default with each op's plain implementation: the oracle for passes and kernels.
/// `inputs` are the values of its placeholders, in order. Returns its outputs.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs, const NodeRunner& runner = {});

/// Runs one node of `graph` on operands of any sizes that its shape rule takes.
/// Regions are run by `runner`. Errors name the node.
std::vector<Tensor> evaluateNode(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                                 const EvalContext::RegionRunner& runner);

/// Runs a node that has a `view` or an `eval`, and whose shape operands are known, into allocated results.
void evaluateInto(const InferContext& context, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                  const EvalContext::RegionRunner& runner = evaluateRegion);

/// True if the op has to be given f32 in place of f16 and bf16.
bool computesHalvesInF32(const OpDef& op);

}  // namespace dodiff
