#pragma once

#include <optional>
#include <vector>

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// An elementwise op that a kernel applies to its result.
struct PostOp {
  const OpDef* op;
  /// The second operand, if it has one, broadcast to the result's sizes.
  std::optional<Array> operand;
};
using Epilogue = std::vector<PostOp>;

/// Whether `node` adds to, subtracts from or multiplies the result so far, `running`; divides or bounds it by a
/// constant; or is its ReLU.
bool isPostOp(const Graph& graph, const Node& node, ValueId running);

/// Whether it is a ReLU or a bound.
bool isClamp(const Node& node);

/// Whether the node's other operand has all of the result's sizes, or varies along at most that axis of the result.
bool isWholeOrAlong(const Graph& graph, const Node& node, size_t axis);
bool variesOnlyAlong(const Layout& layout, size_t axis);

/// The chain behind `head` in the body of a `fused_epilogue`. `arrays` has the body's leaves.
Epilogue epilogueOf(const Graph& body, const Node& head, const Arrays& arrays);

}  // namespace dodiff
