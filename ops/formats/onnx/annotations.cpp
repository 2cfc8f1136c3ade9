#include "ops/formats/onnx/annotations.h"

#include <algorithm>

#include "graph/support/lists.h"
#include "graph/walk.h"
#include "ops/formats/onnx/graph_walk.h"
#include "ops/formats/onnx/initializers.h"
#include "ops/formats/onnx/parameters.h"

namespace dodiff::onnx_ops {
namespace {

using DeclaredSize = onnx::TensorShapeProto::Dimension;

template <class Message>
Annotation annotationOf(const Message& message, const std::string& name = {}) {
  const auto read = [](const onnx::StringStringEntryProto& entry) { return std::pair(entry.key(), entry.value()); };
  return {name, message.doc_string(), mapped(message.metadata_props(), read)};
}

/// Without what an export has added, since the next one writes that anew.
Annotation annotationOfInitializer(const onnx::TensorProto& tensor) {
  Annotation annotation = annotationOf(tensor);
  if (annotation.description == kVariableMark || annotation.description == kConstantMark)
    annotation.description.clear();
  std::erase_if(annotation.properties, [](const auto& entry) { return entry.first.starts_with(kOwnKeyPrefix); });
  return annotation;
}

bool saysSomething(const Annotation& annotation) {
  return !annotation.description.empty() || !annotation.properties.empty();
}

/// Here "?" and "None" are names like any other.
Dim asDeclared(const DeclaredSize& size) {
  if (size.has_dim_value() && size.dim_value() >= 0) return size.dim_value();
  return size.dim_param().empty() ? Dim::unknown() : Dim(size.dim_param());
}

void readDeclaration(const onnx::ValueInfoProto& message, ValueAnnotation& value) {
  if (const Annotation texts = annotationOf(message); saysSomething(texts)) static_cast<Annotation&>(value) = texts;
  value.denotation = message.type().denotation();
  if (!message.type().tensor_type().has_shape()) return;
  const auto& sizes = message.type().tensor_type().shape().dim();
  value.declared = Type{.shape = mapped(sizes, asDeclared)};
  if (std::ranges::any_of(sizes, &DeclaredSize::has_denotation))
    value.axisDenotations = mapped(sizes, [](const DeclaredSize& size) { return size.denotation(); });
}

}  // namespace

AnnotationReader::AnnotationReader(const onnx::ModelProto& model, int64_t opset)
    : annotations_{.model = annotationOf(model),
                   .graph = annotationOf(model.graph(), model.graph().name()),
                   .domain = model.domain(),
                   .version = model.model_version(),
                   .opset = opset,
                   .irVersion = model.ir_version()} {
  forEachNode(model.graph().node(), [&](const onnx::NodeProto& node) { readNode(node); });
  readValues(model.graph());
}

void AnnotationReader::readNode(const onnx::NodeProto& node) {
  // Its value is written back as an initializer.
  if (opName(node) == "Constant") return;
  NodeAnnotation annotation{annotationOf(node, node.name()), opName(node)};
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) annotation.subgraphs[attribute.name()] = annotationOf(attribute.g(), attribute.g().name());
  }
  annotations_.nodes.emplace(nodeName(node), std::move(annotation));
}

void AnnotationReader::readValues(const onnx::GraphProto& graph) {
  for (const onnx::ValueInfoProto& value : graph.value_info()) {
    if (const Annotation texts = annotationOf(value); saysSomething(texts)) values_[value.name()] = {texts};
  }
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (const Annotation texts = annotationOfInitializer(tensor); saysSomething(texts))
      values_[tensor.name()].initializer = texts;
  }
  for (const onnx::ValueInfoProto& output : graph.output()) readDeclaration(output, values_[output.name()]);
  for (const onnx::ValueInfoProto& input : graph.input())
    readDeclaration(input, values_[inputs_.emplace_back(input.name())]);
}

Annotations AnnotationReader::finish(const Graph& graph) {
  for (auto& [name, value] : values_) {
    const std::optional<ValueId> id = graph.names().find(name);
    if (!id) continue;
    if (value.declared) value.declared->dtype = graph.type(*id).dtype;
    annotations_.values[*id] = std::move(value);
  }
  const std::vector<bool> isReached = reachedNodes(graph, graph.outputs());
  for (const std::string& name : inputs_) {
    const std::optional<ValueId> id = graph.names().find(name);
    if (!id) continue;
    annotations_.inputs.push_back(*id);
    annotations_.values[*id].isUnused = !isReached[graph.value(*id).producer];
  }
  return std::move(annotations_);
}

}  // namespace dodiff::onnx_ops
