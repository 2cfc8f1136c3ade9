#pragma once

#include "graph/bound.h"
#include "runtime/schedule/builder.h"

namespace dodiff {

/// A node that is being turned into calls, for the sizes of one binding. The types of its graph and regions may have
/// symbols. Kernels get only nodes of which some result has elements.
class LowerContext : public BoundNode {
 public:
  LowerContext(FragmentBuilder& builder, const Graph& graph, const Node& node, Arrays operands)
      : BoundNode(graph, node, builder.binding()), builder_(&builder), graph_(&graph), operands_(std::move(operands)) {}

  FragmentBuilder& builder() const { return *builder_; }
  Memo& memo() const { return *builder_->memo; }
  const Graph& graph() const { return *graph_; }
  const Array& operand(size_t index = 0) const { return operands_[index]; }
  const Arrays& operands() const { return operands_; }

  /// In row-major order.
  Array allocateResult(size_t index = 0) const {
    return builder_->allocate(graph_->type(node().outputs[index]).dtype, Layout::rowMajor(resultSizes(index)));
  }

 private:
  FragmentBuilder* builder_;
  const Graph* graph_;
  Arrays operands_;
};

}  // namespace dodiff
