#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"

namespace dodiff {

/// An elementwise op that a kernel applies to its result while that is still in registers: `x = x op operand`.
/// The result counts as a matrix, whose columns are a matmul's last axis or a convolution's channels.
struct PostOp {
  /// The last three take only a scalar. ReLU is `max` with 0. Both `max` and `min` keep a NaN in x.
  enum class Kind : uint8_t { add, sub, mul, div, max, min };
  /// What the operand holds: one number, a contiguous vector, or an array that is laid out as the result is.
  enum class Broadcast : uint8_t { scalar, perColumn, perElement };

  /// The post-op that `node` is for the result so far, `running`, if it is one.
  static std::optional<PostOp> of(const Graph& graph, const Node& node, ValueId running, size_t columnAxis);

  bool isClamp() const { return kind == Kind::max || kind == Kind::min; }

  Kind kind;
  Broadcast broadcast;
};

/// The post-ops of one run of a kernel.
struct PostOps {
  template <class Real = float>
  const Real* operand(size_t index) const {
    return reinterpret_cast<const Real*>(operands[index]);
  }

  std::span<const PostOp> ops;
  /// One for each op.
  std::byte* const* operands = nullptr;
};

}  // namespace dodiff
