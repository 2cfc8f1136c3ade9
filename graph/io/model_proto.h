#pragma once

// Between a model and its protobuf message.

#include <vector>

#include "graph/io/left_out.h"
#include "graph/io/weights.h"
#include "graph/model/model.h"
#include "graph/op_registry.h"
#include "proto/dodiff_model.pb.h"

namespace dodiff {

/// A tensor, and the message that has its type but not yet its elements.
struct TensorSlot {
  Tensor tensor;
  proto::Tensor* message;
};

/// Writes all but the tensors' elements, which each encoding stores in its own way.
std::vector<TensorSlot> toProto(const Model& model, proto::Model& message, const LeaveOut& leaveOut = {});

/// Checks each node as the builders do. An error names the node. `weights` is null if the file has none.
Model fromProto(const proto::Model& message, const OpRegistry& ops, WeightsReader* weights,
                const FindLeftOut& findLeftOut = {});

// The part of those two that is about annotations.
proto::Annotations toProto(const Annotations& annotations, const Graph& graph);
Annotations fromProto(const proto::Annotations& message, const Graph& graph);

}  // namespace dodiff
