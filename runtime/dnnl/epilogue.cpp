#include "runtime/dnnl/epilogue.h"

#include <algorithm>

#include "ops/known_ops.h"
#include "runtime/dnnl/post_ops.h"

namespace dodiff::onednn {
namespace {

dnnl::algorithm algorithmOf(const OpDef* op) {
  using enum dnnl::algorithm;
  if (op == &kAdd) return binary_add;
  if (op == &kSub) return binary_sub;
  if (op == &kMul) return binary_mul;
  if (op == &kDiv) return binary_div;
  return op == &kRelu ? eltwise_relu : undef;
}

bool variesOnlyAlong(const Layout& layout, size_t only) {
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.sizes[axis] > 1 && layout.strides[axis] != (axis == only ? 1 : 0)) return false;
  }
  return true;
}

/// Whether the elements that it does not repeat lie without gaps.
bool isPacked(Layout layout) {
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] == 0) layout.sizes[axis] = 1;
  }
  return layout.permuted(layout.order()).isRowMajor();
}

}  // namespace

bool isPostOp(const Node& node, ValueId running, Nan nan) {
  if (node.is(kRelu)) return nan == Nan::mayVanish;
  return algorithmOf(node.op) != dnnl::algorithm::undef && (node.inputs[0] == running || node.op->traits.commutative);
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

PostOps::PostOps(const Epilogue& epilogue, size_t biasAxis) {
  dnnl::post_ops chain;
  for (const PostOp& post : epilogue) {
    if (!post.operand) {
      chain.append_eltwise(algorithmOf(post.op), 0, 0);
    } else if (&post == epilogue.data() && post.op == &kAdd && variesOnlyAlong(post.operand->layout, biasAxis)) {
      bias = post.operand;
      arguments.push_back({DNNL_ARG_BIAS, *post.operand});
    } else if (isPacked(post.operand->layout)) {
      arguments.push_back({DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len()) | DNNL_ARG_SRC_1, *post.operand});
      chain.append_binary(algorithmOf(post.op), describe(post.operand->layout));
    } else {
      isUsable = false;
    }
  }
  attributes.set_post_ops(chain);
}

}  // namespace dodiff::onednn
