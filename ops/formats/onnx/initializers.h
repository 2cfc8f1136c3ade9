#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include <onnx/onnx_pb.h>

#include "graph/graph.h"
#include "graph/io/onnx_tensor.h"

namespace dodiff::onnx_ops {

/// For each graph of a model, its initializers by name.
using Initializers = std::map<const onnx::GraphProto*, std::vector<std::pair<std::string, SDVariable>>>;

/// The `doc_string` by which an initializer says what it is to become.
inline constexpr std::string_view kVariableMark = "dodiff variable";
inline constexpr std::string_view kConstantMark = "dodiff constant";

/// Adds all initializers to `graph`, also those of nested graphs, and takes their bytes out of the message.
/// Weights become variables. What training must not change becomes a constant: integers, scalars, and settings such
/// as the statistics of a batch norm in inference mode. One of the marks overrules that.
/// Each duplicate of an initializer becomes a leaf of its own, and its node is taken out of the message too.
Initializers importInitializers(onnx::ModelProto& model, OnnxTensorReader& reader, Graph& graph);

}  // namespace dodiff::onnx_ops
