#include "runtime/kernels/epilogue.h"

#include <algorithm>
#include <cmath>

#include "ops/known_ops.h"

namespace dodiff {

bool isPostOp(const Graph& graph, const Node& node, ValueId running) {
  if (node.is(kRelu)) return true;
  if (node.inputs[0] != running && !node.op->traits.commutative) return false;
  if (!isClamp(node)) return node.is(kAdd) || node.is(kSub) || node.is(kMul) || node.is(kDiv);
  const std::optional<Tensor>& bound = graph.value(node.inputs[node.inputs[0] == running ? 1 : 0]).constant;
  return bound && bound->size() == 1 && !std::isnan(bound->item<double>());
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
