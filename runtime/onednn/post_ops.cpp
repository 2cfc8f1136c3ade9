#include "runtime/onednn/post_ops.h"

#include "ops/support/known_ops.h"

namespace dodiff::onednn {
namespace {

dnnl::algorithm algorithmOf(const OpDef* op) {
  using enum dnnl::algorithm;
  if (op == &kAdd) return binary_add;
  if (op == &kSub) return binary_sub;
  if (op == &kMul) return binary_mul;
  if (op == &kDiv) return binary_div;
  if (op == &kMaximum) return binary_max;
  return op == &kMinimum ? binary_min : eltwise_relu;
}

bool isVectorAlong(const Layout& layout, size_t axis) {
  return variesOnlyAlong(layout, axis) && (layout.sizes[axis] == 1 || layout.strides[axis] == 1);
}

/// Whether the elements that it does not repeat lie without gaps.
bool isPacked(Layout layout) {
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] == 0) layout.sizes[axis] = 1;
  }
  return layout.permuted(layout.order()).isRowMajor();
}

}  // namespace

PostOps::PostOps(const Epilogue& epilogue, size_t biasAxis) {
  dnnl::post_ops chain;
  for (const PostOp& post : epilogue) {
    if (!post.operand) {
      chain.append_eltwise(algorithmOf(post.op), 0, 0);
    } else if (&post == epilogue.data() && post.op == &kAdd && isVectorAlong(post.operand->layout, biasAxis)) {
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

Epilogue sliced(Epilogue epilogue, size_t axis, Interval range) {
  for (PostOp& post : epilogue) {
    if (post.operand) post.operand = sliced(*post.operand, axis, range);
  }
  return epilogue;
}

}  // namespace dodiff::onednn
