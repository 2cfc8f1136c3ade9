#pragma once

// Walks over ONNX's messages. Protobuf's parser bounds how deep their graphs nest.

#include <functional>
#include <set>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

namespace dodiff::onnx_ops {

using NodeList = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using NameSet = std::set<std::string_view>;

/// "" for the default domain, which has two names.
std::string_view plainDomain(std::string_view domain);
/// The name of the node's row in `translators()`.
std::string opName(const onnx::NodeProto& node);
/// The node's name or, if it has none, its first output's.
std::string nodeName(const onnx::NodeProto& node);

/// Visits the nodes, and those of the graphs in their attributes.
void forEachNode(const NodeList& nodes, const std::function<void(const onnx::NodeProto&)>& visit);

/// The values of enclosing graphs that a graph reads.
NameSet capturesOf(const onnx::GraphProto& graph);
/// The node's inputs, and what the graphs in its attributes capture.
NameSet namesReadBy(const onnx::NodeProto& node);

/// Each node after those whose outputs it reads, and otherwise in the file's order. Throws if there is a cycle.
std::vector<const onnx::NodeProto*> inDependencyOrder(const NodeList& nodes);

}  // namespace dodiff::onnx_ops
