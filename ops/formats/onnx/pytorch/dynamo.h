#pragma once

// The dynamo exporter keeps the keys of all parameters in the graph's metadata, and in each node's the call of
// PyTorch that it stands for, with its arguments. Its optimizer notes what it has folded an initializer from.

#include "ops/formats/onnx/pytorch/wiring.h"

namespace dodiff::onnx_ops {

struct DynamoParameters {
  AliasTable aliases;
  /// The initializers that follow from no parameter, such as the zeros that an LSTM starts with.
  std::set<std::string> constants;
};

/// Nothing if the graph lacks that metadata. The optimizer stores equal parameters once; each further one gets an
/// `Identity` here, as the TorchScript exporter writes it.
std::optional<DynamoParameters> readDynamoMetadata(onnx::GraphProto& graph);

}  // namespace dodiff::onnx_ops
