#include "graph/io/model_proto.h"
#include "graph/io/spelling.h"
#include "graph/support/lists.h"

namespace dodiff {
namespace {

/// `Message` is any that has a description and properties.
template <class Message>
void writeTexts(const Annotation& annotation, Message& message) {
  message.set_description(escape(annotation.description));
  for (const auto& [key, value] : annotation.properties) {
    proto::Setting& property = *message.add_properties();
    property.set_name(escape(key));
    property.set_value(escape(value));
  }
}

template <class Message>
Annotation readTexts(const Message& message, const std::string& name = {}) {
  const auto read = [](const proto::Setting& entry) {
    return std::pair(unescape(entry.name()), unescape(entry.value()));
  };
  return {unescape(name), unescape(message.description()), mapped(message.properties(), read)};
}

bool isBlank(const Annotation& annotation) {
  return annotation.name.empty() && annotation.description.empty() && annotation.properties.empty();
}

void write(const Annotation& annotation, proto::Annotation& message) {
  message.set_name(escape(annotation.name));
  writeTexts(annotation, message);
}

Annotation read(const proto::Annotation& message) { return readTexts(message, message.name()); }

void write(const std::string& source, const NodeAnnotation& node, proto::NodeAnnotation& message) {
  message.set_source(escape(source));
  message.set_unnamed(node.name.empty());
  message.set_op(escape(node.op));
  writeTexts(node, message);
  for (const auto& [attribute, subgraph] : node.subgraphs) {
    proto::NodeAnnotation::Subgraph& entry = *message.add_subgraphs();
    entry.set_attribute(escape(attribute));
    write(subgraph, *entry.mutable_graph());
  }
}

NodeAnnotation read(const proto::NodeAnnotation& message) {
  NodeAnnotation node{readTexts(message, message.unnamed() ? "" : message.source()), unescape(message.op())};
  for (const auto& entry : message.subgraphs()) node.subgraphs[unescape(entry.attribute())] = read(entry.graph());
  return node;
}

void write(const ValueAnnotation& value, proto::ValueAnnotation& message) {
  writeTexts(value, message);
  if (!isBlank(value.initializer)) write(value.initializer, *message.mutable_initializer());
  if (value.declared) message.set_declared(TypeWriter().write(*value.declared));
  message.set_denotation(escape(value.denotation));
  for (const std::string& denotation : value.axisDenotations) message.add_axis_denotations(escape(denotation));
  message.set_unused(value.isUnused);
}

ValueAnnotation read(const proto::ValueAnnotation& message) {
  return {readTexts(message),
          read(message.initializer()),
          message.declared().empty() ? std::nullopt : std::optional(TypeReader().read(message.declared())),
          unescape(message.denotation()),
          mapped(message.axis_denotations(), unescape),
          message.unused()};
}

}  // namespace

proto::Annotations toProto(const Annotations& annotations, const Graph& graph) {
  proto::Annotations message;
  writeTexts(annotations.model, message);
  if (!isBlank(annotations.graph)) write(annotations.graph, *message.mutable_graph());
  message.set_domain(escape(annotations.domain));
  message.set_version(annotations.version);
  message.set_opset(annotations.opset);
  message.set_ir_version(annotations.irVersion);
  for (const ValueId input : annotations.inputs) message.add_inputs(escape(graph.name(input)));
  for (const auto& [source, node] : annotations.nodes) write(source, node, *message.add_nodes());
  for (const auto& [id, value] : annotations.values) {
    proto::ValueAnnotation& entry = *message.add_values();
    entry.set_value(escape(graph.name(id)));
    write(value, entry);
  }
  return message;
}

Annotations fromProto(const proto::Annotations& message, const Graph& graph) {
  const auto resolve = [&](const std::string& name) { return graph.resolve(VariableRef(unescape(name))); };
  Annotations annotations{.model = readTexts(message),
                          .graph = read(message.graph()),
                          .domain = unescape(message.domain()),
                          .version = message.version(),
                          .opset = message.opset(),
                          .irVersion = message.ir_version(),
                          .inputs = mapped(message.inputs(), resolve)};
  for (const proto::NodeAnnotation& node : message.nodes()) annotations.nodes[unescape(node.source())] = read(node);
  for (const proto::ValueAnnotation& value : message.values()) annotations.values[resolve(value.value())] = read(value);
  return annotations;
}

}  // namespace dodiff
