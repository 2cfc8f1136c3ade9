#include "ops/support/mask_kinds.h"

#include "graph/graph.h"
#include "ops/support/sizes.h"

namespace dodiff {

std::optional<Axes> normalizedAxes(const BuildContext& c) {
  const std::string& name = c.node().op->name;
  if (name == "softmax" || name == "log_softmax") return Axes{c.attr<int64_t>("axis")};
  return name == "standardize" ? std::optional(axesOf(c)) : std::nullopt;
}

bool isLossOfRows(const Node& node) {
  const std::string& name = node.op->name;
  return name == "cross_entropy" || name == "sparse_cross_entropy" || name == "negative_log_likelihood";
}

bool isSplit(const Node& node) { return node.op->name == "split"; }

bool isNonzero(const Node& node) { return node.op->name == "nonzero"; }

}  // namespace dodiff
