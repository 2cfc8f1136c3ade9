#include "ops/formats/onnx/graph_walk.h"

#include <unordered_map>

#include "graph/support/fail.h"
#include "ops/formats/common/steps.h"

namespace dodiff::onnx_ops {
namespace {

std::unordered_map<std::string_view, int> producersAmong(const NodeList& nodes) {
  std::unordered_map<std::string_view, int> producers;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].output()) {
      if (!output.empty() && !producers.emplace(output, i).second) fail("two nodes compute the value {:?}", output);
    }
  }
  return producers;
}

}  // namespace

std::string_view plainDomain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

std::string opName(const onnx::NodeProto& node) {
  return plainDomain(node.domain()).empty() ? node.op_type() : node.domain() + '.' + node.op_type();
}

std::string nodeName(const onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

void forEachNode(const NodeList& nodes, const std::function<void(const onnx::NodeProto&)>& visit) {
  for (const onnx::NodeProto& node : nodes) {
    visit(node);
    for (const onnx::AttributeProto& attribute : node.attribute()) forEachNode(attribute.g().node(), visit);
  }
}

NameSet capturesOf(const onnx::GraphProto& graph) {
  NameSet names;
  for (const onnx::NodeProto& node : graph.node()) names.merge(namesReadBy(node));
  for (const onnx::ValueInfoProto& output : graph.output()) names.insert(output.name());
  for (const onnx::ValueInfoProto& input : graph.input()) names.erase(input.name());
  for (const onnx::TensorProto& initializer : graph.initializer()) names.erase(initializer.name());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) names.erase(output);
  }
  return names;
}

NameSet namesReadBy(const onnx::NodeProto& node) {
  NameSet names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) names.merge(capturesOf(attribute.g()));
  }
  return names;
}

std::vector<const onnx::NodeProto*> inDependencyOrder(const NodeList& nodes) {
  const std::unordered_map<std::string_view, int> producers = producersAmong(nodes);
  const auto dependenciesOf = [&](size_t node) {
    std::vector<Dependency> dependencies;
    for (const std::string_view name : namesReadBy(nodes[static_cast<int>(node)])) {
      const auto producer = producers.find(name);
      if (producer != producers.end()) dependencies.push_back({static_cast<size_t>(producer->second), name});
    }
    return dependencies;
  };
  std::vector<const onnx::NodeProto*> order;
  for (const size_t node : dependencyOrder(nodes.size(), dependenciesOf))
    order.push_back(&nodes[static_cast<int>(node)]);
  return order;
}

}  // namespace dodiff::onnx_ops
