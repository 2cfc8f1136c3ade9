#include "runtime/lower/lower.h"

#include <algorithm>
#include <mutex>

#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "passes/fusion/outline.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/jit/loop.h"
#include "runtime/lower/fused_loop.h"
#include "runtime/lower/kernel_table.h"
#include "runtime/lower/reference.h"

namespace dodiff {
namespace {

Arrays lowerView(const LowerContext& c) {
  const auto viewOf = [&](const Array& array) { return c.node().op->view(c, array.layout, c.resultType().sizes()); };
  if (const std::optional<Layout> layout = viewOf(c.operand())) return {c.operand().with(*layout)};
  const Array dense = c.builder().rowMajor(c.operand());
  return {dense.with(viewOf(dense).value())};  // OpDef::view promises it.
}

Arrays lowerNode(const LowerContext& c);

/// Lowers the nodes of a graph one by one, and remembers where each value lies.
class GraphLowering {
 public:
  GraphLowering(ScheduleBuilder& builder, const Graph& graph, const Arrays& inputs)
      : builder_(builder), graph_(graph), arrays_(graph.valueCount()) {
    for (size_t i = 0; i < inputs.size(); ++i) arrays_[graph.inputs()[i]] = inputs[i];
    for (ValueId id = 0; id < arrays_.size(); ++id) {
      const Value& value = graph.value(id);
      if (value.variable) arrays_[id] = builder.variable(value.variable);
      if (value.constant) arrays_[id] = builder.constant(*value.constant);
    }
  }

  const Arrays& arrays() const { return arrays_; }
  LowerContext contextOf(const Node& node) const { return {builder_, graph_, node, arraysOf(node.inputs)}; }

  void lower(const Node& node) {
    checkCancelled();
    const ScopedValue owner(builder_.node, builder_.node != nullptr ? builder_.node : &node);
    const Arrays results =
        withContext([&] { return graph_.describe(node); }, [&] { return lowerNode(contextOf(node)); });
    for (size_t i = 0; i < results.size(); ++i) arrays_[node.outputs[i]] = results[i];
  }

  Arrays lowerAll() {
    for (const Node& node : graph_.nodes()) {
      if (!node.isLeaf()) lower(node);
    }
    return arraysOf(graph_.outputs());
  }

 private:
  Arrays arraysOf(const ValueIds& values) const {
    Arrays arrays;
    for (const ValueId value : values) arrays.push_back(arrays_[value]);
    return arrays;
  }

  ScheduleBuilder& builder_;
  const Graph& graph_;
  Arrays arrays_;
};

Arrays lowerFusedEpilogue(const LowerContext& c) {
  const Graph& region = *c.region(0);
  const Node& anchor = *std::ranges::find_if_not(region.nodes(), &Node::isLeaf);
  const GraphLowering leaves(c.builder(), region, c.operands());
  const EpilogueOps ops(region, anchor, columnAxisOf(region, anchor), leaves.arrays());
  return kernelOf(anchor)->lowerWithEpilogue(leaves.contextOf(anchor), ops);
}

Arrays lowerNode(const LowerContext& c) {
  if (c.node().op->view) return lowerView(c);
  if (c.node().is(kFusedLoop)) return lowerFusedLoop(c);
  if (c.node().is(kFusedEpilogue)) return lowerFusedEpilogue(c);
  const KernelDef* kernel = kernelOf(c.node());
  if (kernel == nullptr) return lowerReference(c);
  return kernel->lower != nullptr ? kernel->lower(c) : kernel->lowerWithEpilogue(c, {});
}

bool takesEpilogue(const Graph& /*graph*/, const Node& node) {
  const KernelDef* kernel = node.kernel.empty() ? nullptr : kernelOf(node);
  return kernel != nullptr && kernel->lowerWithEpilogue != nullptr;
}

bool isPostOp(const Graph& graph, const Node& anchor, const Node& next, ValueId running) {
  return takesEpilogue(graph, anchor) && PostOp::of(graph, next, running, columnAxisOf(graph, anchor));
}

}  // namespace

Target kernelTarget(const CompileOptions& options) {
  static std::once_flag once;
  std::call_once(once, cpu::followIsaLimitOfOneDnn);
  return {
      .hasKernel = [](const Graph&, const Node& node) { return hasKernel(*node.op); },
      .selectKernel = [options](const Graph& graph, const Node& node) { return selectKernel(graph, node, options); },
      .takesEpilogue = takesEpilogue,
      .isPostOp = isPostOp,
      .canFuse = jit::canFuse};
}

Arrays lowerGraph(ScheduleBuilder& builder, const Graph& graph, const Arrays& inputs) {
  return GraphLowering(builder, graph, inputs).lowerAll();
}

}  // namespace dodiff
