#pragma once

// Between a model and its protobuf message.

#include <cstddef>
#include <cstdint>

#include "graph/io/weights_file.h"
#include "graph/model.h"
#include "graph/op_registry.h"
#include "proto/dodiff_model.pb.h"

namespace dodiff {

/// The latest version of the schema in proto/.
inline constexpr uint32_t kFormatVersion = 1;

/// How a message holds tensors.
struct TensorStorage {
  /// As numbers that people can read, wherever that keeps every bit.
  bool asNumbers = false;
  /// If all tensors together take more bytes, the large ones go to the weights file.
  size_t inlineLimit = 0;
};

proto::Model toProto(const Model& model, const TensorStorage& storage, WeightsWriter& weights);

/// Checks each node as the builders do. An error names the node.
Model fromProto(const proto::Model& message, const OpRegistry& ops, WeightsReader weights);

}  // namespace dodiff
