#include "graph/evaluate.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/dispatch.h"
#include "graph/tensor/limits.h"
#include "graph/walk.h"

namespace dodiff {
namespace {

bool holdsHalves(const Tensor& tensor) { return isHalf(tensor.dataType()); }

void evalInF32(const Node& node, std::span<const Tensor> inputs, std::span<Tensor> outputs,
               const EvalContext::RegionRunner& runner) {
  std::vector<Tensor> wideInputs;
  std::vector<Tensor> wideOutputs;
  for (const Tensor& input : inputs) wideInputs.push_back(holdsHalves(input) ? input.castTo(DType::f32) : input);
  for (const Tensor& output : outputs) {
    wideOutputs.push_back(Tensor::uninitialized(holdsHalves(output) ? DType::f32 : output.dataType(), output.shape()));
  }
  node.op->eval({node, wideInputs, wideOutputs, runner});
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.op->traits.dynamicShape) outputs[i] = Tensor::uninitialized(outputs[i].dataType(), wideOutputs[i].shape());
    convertInto(wideOutputs[i], outputs[i]);
  }
}

/// Builds a node's decomposition on constant operands and runs it. Halves are rounded once, at the end.
std::vector<Tensor> evaluateDecomposition(Graph& scratch, const Node& node) {
  ValueIds operands = node.inputs;
  for (ValueId& operand : operands) {
    const std::optional<Tensor>& tensor = scratch.value(operand).constant;
    if (tensor && holdsHalves(*tensor) && computesHalvesInF32(*node.op)) {
      operand = scratch.addConstant(tensor->castTo(DType::f32));
    }
  }
  scratch.setOutputs(scratch.idsOf(node.op->decompose({node, scratch.handles(operands)})));
  std::vector<Tensor> results = evaluate(scratch, {});
  for (size_t i = 0; i < results.size(); ++i) results[i] = results[i].castTo(scratch.type(node.outputs[i]).dtype);
  return results;
}

}  // namespace

bool computesHalvesInF32(const OpDef& op) {
  return !op.traits.movesData && !op.traits.handlesHalves && op.regionCount == 0;
}

void evaluateInto(const InferContext& context, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                  const EvalContext::RegionRunner& runner) {
  const Node& node = context.node();
  const OpDef& op = *node.op;
  if (!op.traits.dynamicShape && std::ranges::all_of(outputs, [](const Tensor& t) { return t.size() == 0; })) return;
  if (op.view) {
    const Sizes& sizes = outputs[0].shape();
    const std::optional<Layout> view = op.view(context, Layout::rowMajor(inputs[0].shape()), sizes);
    if (!view) fail("its view of a row-major operand is missing");
    copyElements(inputs[0].dataType(), inputs[0].bytes().data(), *view, outputs[0].mutableBytes().data(),
                 Layout::rowMajor(sizes));
  } else if (computesHalvesInF32(op) &&
             (std::ranges::any_of(inputs, holdsHalves) || std::ranges::any_of(outputs, holdsHalves))) {
    evalInF32(node, inputs, outputs, runner);
  } else {
    op.eval({node, inputs, outputs, runner});
  }
}

std::vector<Tensor> evaluateNode(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                                 const EvalContext::RegionRunner& runner) {
  if (node.op->traits.controlFlow) {
    // Shape inference is skipped, since it would go through whole regions.
    std::vector<Tensor> outputs(node.outputs.size());
    withContext([&] { return graph.describe(node); }, [&] { node.op->eval({node, inputs, outputs, runner}); });
    return outputs;
  }
  // The node is added to a graph of its own, so that its shape rule sees the real operands.
  Graph scratch;
  scratch.origin = graph.originOf(node);
  ValueIds operands;
  for (const Tensor& input : inputs) {
    static const auto kCallerKeepsItAlive = std::make_shared<int>();
    operands.push_back(
        scratch.addConstant(Tensor::borrowBytes(input.dataType(), input.shape(), input.bytes(), kCallerKeepsItAlive)));
  }
  const Node& concrete = scratch.addCopy(graph, node, operands);
  if (!node.op->eval && !node.op->view) {
    std::vector<Tensor> results = evaluateDecomposition(scratch, concrete);
    for (Tensor& result : results) result.mutableBytes();  // Copies a result that is one of the operands.
    return results;
  }

  std::vector<Tensor> outputs;
  withContext(
      [&] { return graph.describe(node); },
      [&] {
        for (const ValueId output : concrete.outputs) {
          const Type& type = scratch.type(output);
          outputs.push_back(Tensor::uninitialized(type.dtype, node.op->traits.dynamicShape ? Sizes{0} : type.sizes()));
        }
        evaluateInto({scratch, concrete}, inputs, outputs, runner);
      });
  return outputs;
}

std::vector<Tensor> evaluateRegion(const Region& region, std::span<const Tensor> arguments) {
  return evaluate(*region, arguments);
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs, const NodeRunner& runner) {
  std::vector<Tensor> values(graph.valueCount());
  for (size_t i = 0; i < graph.inputs().size(); ++i) values[graph.inputs()[i]] = inputs[i];
  const std::vector<bool> needed = reachedNodes(graph, graph.outputs());
  std::vector<size_t> usesLeft = useCounts(graph);

  for (NodeId id = 0; id < graph.nodes().size(); ++id) {
    const Node& node = graph.node(id);
    if (!needed[id] || node.is(kPlaceholder)) continue;
    if (const Value& leaf = graph.value(node.outputs[0]); node.isLeaf()) {
      values[node.outputs[0]] = leaf.constant ? *leaf.constant : leaf.variable->resident();
      continue;
    }
    checkCancelled();
    std::vector<Tensor> operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(--usesLeft[input] == 0 ? std::move(values[input]) : values[input]);
    }
    std::vector<Tensor> results = runner ? runner(node, operands) : evaluateNode(graph, node, operands, evaluateRegion);
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = std::move(results[i]);
  }

  std::vector<Tensor> outputs;
  for (const ValueId output : graph.outputs()) outputs.push_back(retained(values[output]));
  return outputs;
}

}  // namespace dodiff
