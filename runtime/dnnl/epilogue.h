#pragma once

#include <optional>
#include <vector>

#include "runtime/plan/schedule.h"

namespace dodiff::onednn {

/// An elementwise op that a primitive applies to its result.
struct PostOp {
  const OpDef* op;
  /// The second operand, if it has one, broadcast to the result's sizes.
  std::optional<Array> operand;
};
using Epilogue = std::vector<PostOp>;

/// oneDNN's ReLU turns NaN into 0.
enum class Nan : uint8_t { kept, mayVanish };

/// Whether a primitive can apply `node` to its result so far, `running`.
bool isPostOp(const Node& node, ValueId running, Nan nan);

/// The chain behind `head` in the body of a `fused_epilogue`. `arrays` has the body's leaves.
Epilogue epilogueOf(const Graph& body, const Node& head, const Arrays& arrays);

}  // namespace dodiff::onednn
