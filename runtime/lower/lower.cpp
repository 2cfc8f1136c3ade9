#include "runtime/lower/lower.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "ops/control_flow/ops.h"
#include "ops/image/weighted_gather.h"
#include "ops/nn/convolution.h"
#include "ops/nn/pooling.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/padding.h"
#include "ops/tensor/slicing.h"
#include "passes/fusion/fuse_attention.h"
#include "passes/fusion/outline.h"
#include "runtime/cpu/attention/attention.h"
#include "runtime/cpu/conv/convolution.h"
#include "runtime/cpu/gemm/matmul.h"
#include "runtime/cpu/pool/pooling.h"
#include "runtime/jit/loop.h"
#include "runtime/lower/concat.h"
#include "runtime/lower/fused_loop.h"
#include "runtime/lower/in_place.h"
#include "runtime/lower/pad.h"
#include "runtime/lower/reference.h"
#include "runtime/lower/resample.h"
#include "runtime/lower/scan.h"
#include "runtime/onednn/convolution.h"
#include "runtime/onednn/matmul.h"

namespace dodiff {
namespace {

/// A fast way to run an op. It has either `lower`, or `lowerWithEpilogue` and `appends`.
struct Implementation {
  const OpDef* op;
  /// The cases that it is for. It may still decline one; by default it is offered all.
  bool (*accepts)(const Graph&, const Node&) = nullptr;
  Lowering lower = nullptr;
  /// For an op whose kernel can go on with elementwise ops.
  Arrays (*lowerWithEpilogue)(const LowerContext&, const Epilogue&) = nullptr;
  /// Which post-ops that kernel can apply.
  bool (*appends)(const Graph&, const Node& post, const CompileOptions&) = nullptr;
};

bool takesF32(const Graph& graph, const Node& node) { return graph.type(node.inputs[0]).dtype == DType::f32; }

/// For a kernel whose vectors run along that axis of its result.
template <int64_t axis>
bool fitsVectors(const Graph& graph, const Node& post, const CompileOptions& /*options*/) {
  return isWholeOrAlong(graph, post, normalizeAxis(axis, graph.type(post.outputs[0]).sizes().size()));
}

/// oneDNN's ReLU and bounds turn NaN into a number.
bool fitsOneDnn(const Graph& /*graph*/, const Node& post, const CompileOptions& options) {
  return !isClamp(post) || !options.strictNan;
}

/// The first row that accepts the node.
const Implementation* findImplementation(const Graph& graph, const Node& node) {
  static const std::vector<Implementation> table = {
      {.op = &kFusedLoop, .lower = lowerFusedLoop},
      {.op = &kScan, .lower = lowerScan},
      {.op = &fusedAttention(), .lower = lowerAttention},
      {.op = &kConcat, .lower = lowerConcat},
      {.op = &kPad, .lower = lowerPad},
      {.op = &kAddToSlice, .lower = lowerInPlace},
      {.op = &kScatter, .lower = lowerInPlace},
      {.op = &kScatterElements, .lower = lowerInPlace},
      {.op = &kScatterNd, .lower = lowerInPlace},
      {.op = &kResample, .lower = lowerResample},
      {&kMmul, cpu::suitsMatmul, nullptr, cpu::lowerMatmul, fitsVectors<-1>},
      {&kMmul, takesF32, nullptr, onednn::lowerMatmul, fitsOneDnn},
      {&kConv, cpu::suitsConvolution, nullptr, cpu::lowerConvolution, fitsVectors<1>},
      {&kConv, takesF32, nullptr, onednn::lowerConv, fitsOneDnn},
      {&kDeconv, cpu::suitsConvolution, nullptr, cpu::lowerConvolution, fitsVectors<1>},
      {&kDeconv, takesF32, onednn::lowerDeconv},
      {&kConvWeights, cpu::suitsConvolution, cpu::lowerConvWeights},
      {&kConvWeights, takesF32, onednn::lowerConvWeights},
      {&kMaxPool, takesF32, cpu::lowerMaxPool},
      {&kMaxPoolSpread, takesF32, cpu::lowerMaxPoolSpread},
      {&kAvgPool, takesF32, cpu::lowerAvgPool},
      {&kAvgPoolSpread, takesF32, cpu::lowerAvgPoolSpread},
  };
  const auto found = std::ranges::find_if(table, [&](const Implementation& entry) {
    return node.is(*entry.op) && (entry.accepts == nullptr || entry.accepts(graph, node));
  });
  return found == table.end() ? nullptr : &*found;
}

Arrays lowerView(const LowerContext& c) {
  const auto viewOf = [&](const Array& array) { return c.node().op->view(c, array.layout, c.resultType().sizes()); };
  if (const std::optional<Layout> layout = viewOf(c.operand())) return {c.operand().with(*layout)};
  const Array dense = c.builder().rowMajor(c.operand());
  return {dense.with(viewOf(dense).value())};  // NOLINT(bugprone-unchecked-optional-access): OpDef::view promises it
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

/// If the head's kernel declines the chain, the two run apart.
Arrays lowerEpilogue(const LowerContext& c) {
  const Graph& body = *c.region(0);
  const Node& head = *std::ranges::find_if_not(body.nodes(), &Node::isLeaf);
  GraphLowering lowering(c.builder(), body, c.operands());
  const Epilogue epilogue = epilogueOf(body, head, lowering.arrays());
  const Arrays results = findImplementation(body, head)->lowerWithEpilogue(lowering.contextOf(head), epilogue);
  if (!results.empty()) return results;

  lowering.lower(head);
  ValueIds given = body.inputs();
  Arrays arrays = c.operands();
  given.push_back(head.outputs[0]);
  arrays.push_back(lowering.arrays()[head.outputs[0]]);
  return lowerLoop(c.builder(), std::make_shared<Graph>(extract(body, given, body.outputs())), arrays);
}

Arrays lowerNode(const LowerContext& c) {
  if (c.node().op->view) return lowerView(c);
  if (c.node().is(kFusedEpilogue)) return lowerEpilogue(c);
  Arrays results;
  if (const Implementation* fast = findImplementation(c.graph(), c.node())) {
    results = fast->lower != nullptr ? fast->lower(c) : fast->lowerWithEpilogue(c, {});
  }
  return results.empty() ? lowerReference(c) : results;
}

}  // namespace

Target kernelTarget(const CompileOptions& options) {
  return {.hasKernel = [](const Graph& g, const Node& node) { return findImplementation(g, node) != nullptr; },
          .canAppend =
              [options](const Graph& g, const Node& head, const Node& next, ValueId running) {
                const Implementation* fast = findImplementation(g, head);
                return fast != nullptr && fast->appends != nullptr && isPostOp(g, next, running) &&
                       fast->appends(g, next, options);
              },
          .canFuse = jit::canFuse};
}

Arrays lowerGraph(ScheduleBuilder& builder, const Graph& graph, const Arrays& inputs) {
  return GraphLowering(builder, graph, inputs).lowerAll();
}

}  // namespace dodiff
