#pragma once

#include <optional>
#include <span>

#include "runtime/schedule/builder.h"

namespace dodiff {

/// A node that is being turned into steps. Its sizes are known, and some result has elements.
class LowerContext : public InferContext {
 public:
  LowerContext(ScheduleBuilder& builder, const Graph& graph, const Node& node, Arrays operands)
      : InferContext(graph, node), builder_(&builder), graph_(&graph), operands_(std::move(operands)) {}

  ScheduleBuilder& builder() const { return *builder_; }
  const Graph& graph() const { return *graph_; }
  const Array& operand(size_t index = 0) const { return operands_[index]; }
  const Arrays& operands() const { return operands_; }
  const Type& resultType(size_t index = 0) const { return graph_->type(node().outputs[index]); }

 private:
  ScheduleBuilder* builder_;
  const Graph* graph_;
  Arrays operands_;
};

}  // namespace dodiff
