#include "runtime/epilogue/epilogue.h"

#include <algorithm>
#include <cmath>

#include "ops/support/known_ops.h"

namespace dodiff {

bool isPostOp(const Graph& graph, const Node& node, ValueId running) {
  if (node.is(kRelu)) return true;
  if (node.inputs[0] != running && !node.op->traits.commutative) return false;
  if (node.is(kAdd) || node.is(kSub) || node.is(kMul)) return true;
  const std::optional<Tensor>& other =
      graph.value(node.inputs.back() == running ? node.inputs[0] : node.inputs.back()).constant;
  if (!other || other->size() != 1) return false;
  // Kernels flush denormals, so such a divisor would make NaN of 0.
  return node.is(kDiv) ? std::isnormal(other->item<float>()) : isClamp(node) && !std::isnan(other->item<double>());
}

bool isClamp(const Node& node) { return node.is(kRelu) || node.is(kMaximum) || node.is(kMinimum); }

bool isWholeOrAlong(const Graph& graph, const Node& node, size_t axis) {
  const Sizes result = graph.type(node.outputs[0]).sizes();
  return std::ranges::all_of(node.inputs, [&](ValueId input) {
    const Sizes sizes = graph.type(input).sizes();
    return elementCount(sizes) == elementCount(result) ||
           variesOnlyAlong(Layout::rowMajor(sizes).broadcastTo(result), axis);
  });
}

bool variesOnlyAlong(const Layout& layout, size_t axis) {
  for (size_t other = 0; other < layout.rank(); ++other) {
    if (other != axis && layout.sizes[other] > 1 && layout.strides[other] != 0) return false;
  }
  return true;
}

Epilogue epilogueOf(const Graph& body, const Node& head, const Arrays& arrays) {
  const Sizes sizes = body.type(head.outputs[0]).sizes();
  Epilogue epilogue;
  for (const Node& node : body.nodes()) {
    if (node.isLeaf() || &node == &head) continue;
    epilogue.push_back({node.op});
    for (const ValueId input : node.inputs) {
      if (body.producer(input).isLeaf())
        epilogue.back().operand = arrays[input].with(arrays[input].layout.broadcastTo(sizes));
    }
  }
  return epilogue;
}

}  // namespace dodiff
