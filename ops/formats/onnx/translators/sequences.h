#pragma once

// ONNX's sequences exist only during the import, as lists of variables. So their lengths must follow from the graph.

#include <map>
#include <string>
#include <variant>

#include "ops/formats/common/foreign_node.h"

namespace dodiff::onnx_ops {

/// What a name in an ONNX graph stands for: a tensor or a sequence.
using Binding = std::variant<SDVariable, Variables>;

/// `items` is input 0 if that is a sequence. The node has an empty handle in its place.
using SequenceOp = Binding (*)(Variables items, const ForeignNode& node);

const std::map<std::string, SequenceOp, std::less<>>& sequenceOps();

/// Null if there is none.
inline SequenceOp findSequenceOp(std::string_view name) {
  const auto found = sequenceOps().find(name);
  return found == sequenceOps().end() ? nullptr : found->second;
}

}  // namespace dodiff::onnx_ops
