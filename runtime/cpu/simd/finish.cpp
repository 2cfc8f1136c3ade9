#include "runtime/cpu/simd/finish.h"

#include "ops/support/known_ops.h"

namespace dodiff::cpu {
namespace {

constexpr float kZero = 0;

Post::Op opOf(const OpDef* op) {
  using enum Post::Op;
  if (op == &kAdd) return add;
  if (op == &kSub) return sub;
  if (op == &kMul) return mul;
  if (op == &kDiv) return div;
  return op == &kMinimum ? atMost : atLeast;
}

}  // namespace

Finish::Finish(ScheduleBuilder& builder, const Epilogue& epilogue, const Layout& result, size_t columnAxis) {
  for (const auto& [op, operand] : epilogue) {
    Post& post = posts_.items.at(posts_.count++) = {opOf(op), Post::Span::all, operand ? nullptr : &kZero};
    if (!operand) continue;
    const Layout& layout = operand->layout;
    if (!variesOnlyAlong(layout, columnAxis)) {
      post.span = Post::Span::element;
      operands_.push_back(builder.inLayout(*operand, result));
    } else if (layout.sizes[columnAxis] > 1 && layout.strides[columnAxis] != 0) {
      post.span = Post::Span::column;
      const Layout vector{{layout.sizes[columnAxis]}, {layout.strides[columnAxis]}, layout.offset};
      operands_.push_back(builder.rowMajor(operand->with(vector)));
    } else {
      operands_.push_back(*operand);
    }
  }
}

Arrays Finish::after(Arrays inputs) const {
  inputs.insert(inputs.end(), operands_.begin(), operands_.end());
  return inputs;
}

Posts Finish::bind(std::span<std::byte* const> operands) const {
  Posts posts = posts_;
  size_t next = operands.size() - 1 - operands_.size();
  for (Post& post : std::span(posts.items).first(posts.count)) {
    if (post.operand == nullptr) post.operand = reinterpret_cast<const float*>(operands[next++]);
  }
  return posts;
}

}  // namespace dodiff::cpu
