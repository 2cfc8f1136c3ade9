#pragma once

#include <array>
#include <span>

#include "passes/fusion/fuse_epilogues.h"
#include "runtime/epilogue/epilogue.h"
#include "runtime/schedule/builder.h"

namespace dodiff::cpu {

/// A post-op as the kernels of this folder apply it, while their results are in registers. NaN survives all of them.
struct Post {
  enum class Op : uint8_t { add, sub, mul, div, atLeast, atMost };
  /// What the operand has an element for. `element` means that it is laid out as the result is.
  enum class Span : uint8_t { all, column, element };

  Op op;
  Span span;
  const float* operand;
};

/// The post-ops of one call.
struct Posts {
  std::span<const Post> list() const { return {items.data(), count}; }

  std::array<Post, kMaxChainNodes> items;
  size_t count = 0;
};

/// An epilogue for a result whose columns, or channels, are contiguous.
class Finish {
 public:
  Finish() = default;
  /// Copies those operands that do not lie as the kernels need them.
  Finish(ScheduleBuilder& builder, const Epilogue& epilogue, const Layout& result, size_t columnAxis);

  /// A step's own inputs, followed by the epilogue's.
  Arrays after(Arrays inputs) const;
  /// For the operands of such a step, which has one output.
  Posts bind(std::span<std::byte* const> operands) const;

 private:
  Posts posts_{};
  Arrays operands_;
};

}  // namespace dodiff::cpu
