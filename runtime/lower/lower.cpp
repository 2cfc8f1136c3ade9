#include "runtime/lower/lower.h"

#include <algorithm>
#include <mutex>
#include <ranges>

#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "passes/fusion/outline.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/jit/loop.h"
#include "runtime/lower/fused_loop.h"
#include "runtime/lower/indexing.h"
#include "runtime/lower/kernel_table.h"
#include "runtime/lower/reference.h"
#include "runtime/onednn/bf16.h"

namespace dodiff {
namespace {

Arrays lowerView(const LowerContext& c) {
  const auto viewOf = [&](const Array& array) { return c.node().op->view(c, array.layout, c.resultSizes()); };
  if (const std::optional<Layout> layout = viewOf(c.operand())) return {c.operand().with(*layout)};
  const Array dense = c.builder().rowMajor(c.operand());
  return {dense.with(viewOf(dense).value())};  // OpDef::view promises it.
}

Arrays arraysOf(const ValueIds& values, const Arrays& arrays) {
  return mapped(values, [&](ValueId value) { return arrays[value]; });
}

/// An array for each value of the graph, of which those of the leaves are set.
Arrays arraysOfLeaves(FragmentBuilder& builder, const Graph& graph, const Arrays& inputs) {
  Arrays arrays(graph.valueCount());
  for (size_t i = 0; i < inputs.size(); ++i) arrays[graph.inputs()[i]] = inputs[i];
  for (ValueId id = 0; id < arrays.size(); ++id) {
    const Value& value = graph.value(id);
    if (value.variable) arrays[id] = builder.variable(value.variable);
    if (value.isKnownWhenBound()) arrays[id] = builder.known(value);
  }
  return arrays;
}

Arrays lowerFusedEpilogue(const LowerContext& c) {
  const Graph& region = *c.region(0);
  const Node& anchor = *std::ranges::find_if_not(region.nodes(), &Node::isLeaf);
  Arrays leaves = arraysOfLeaves(c.builder(), region, c.operands());
  const LowerContext ofAnchor(c.builder(), region, anchor, arraysOf(anchor.inputs, leaves));
  const KernelDef* kernel = kernelOf(ofAnchor, c.builder().options());
  if (kernel == nullptr) return lowerReference(c);
  const auto& form =
      c.memo().get<EpilogueForm>(&region, [&] { return EpilogueForm(region, anchor, columnAxisOf(region, anchor)); });
  return kernel->lowerWithEpilogue(ofAnchor, {form, std::move(leaves)});
}

bool isPostOp(const Graph& graph, const Node& anchor, const Node& next, ValueId running) {
  return takesEpilogue(graph, anchor) && PostOp::of(graph, next, running, columnAxisOf(graph, anchor));
}

}  // namespace

Target kernelTarget(const CompileOptions& options) {
  static std::once_flag once;
  std::call_once(once, cpu::followIsaLimitOfOneDnn);
  return {
      .hasKernel = hasKernel,
      .selectKernel = [options](const Graph& graph, const Node& node) { return selectKernel(graph, node, options); },
      .takesEpilogue = takesEpilogue,
      .isPostOp = isPostOp,
      .canFuse = jit::canFuse,
      .readsTransposedWeights = options.kernels != Kernels::oneDnn && !onednn::multipliesInBf16(options)};
}

Arrays lowerNode(const LowerContext& c) {
  const Node& node = c.node();
  const auto results = std::views::iota(size_t{0}, node.outputs.size());
  if (std::ranges::count(results, 0, [&](size_t i) { return checkedElementCount(c.resultSizes(i)); }) ==
      std::ssize(results)) {
    return mapped(results, [&](size_t i) { return c.allocateResult(i); });
  }
  if (node.op->view) return lowerView(c);
  // Nodes are fused for all sizes, but their kernels take no empty operands.
  const bool isFused = !node.regions.empty() && !node.op->traits.controlFlow;
  const auto isEmpty = [](const Array& array) { return elementCount(array.sizes()) == 0; };
  if (isFused && std::ranges::any_of(c.operands(), isEmpty)) return lowerReference(c);
  if (node.is(kFusedLoop)) return lowerFusedLoop(c);
  if (node.is(kFusedEpilogue)) return lowerFusedEpilogue(c);
  if (node.is(kFusedScatter)) return lowerFusedScatter(c, arraysOfLeaves(c.builder(), *c.region(0), c.operands()));
  const KernelDef* kernel = kernelOf(c, c.builder().options());
  if (kernel == nullptr) return lowerReference(c);
  return kernel->lower != nullptr ? kernel->lower(c) : kernel->lowerWithEpilogue(c, {});
}

Arrays lowerGraph(FragmentBuilder& builder, const Graph& graph, const Arrays& inputs) {
  Arrays arrays = arraysOfLeaves(builder, graph, inputs);
  for (const Node& node : graph.nodes()) {
    if (node.isLeaf()) continue;
    Arrays results = lowerNode({builder, graph, node, arraysOf(node.inputs, arrays)});
    for (size_t i = 0; i < results.size(); ++i) arrays[node.outputs[i]] = std::move(results[i]);
  }
  return arraysOf(graph.outputs(), arrays);
}

}  // namespace dodiff
