#include "ops/formats/onnx/export/model_file.h"

#include <map>
#include <set>

#include <onnx/onnx_pb.h>
#include <utf8_validity.h>

#include "graph/io/files.h"
#include "graph/io/onnx_tensor.h"
#include "graph/io/spelling.h"
#include "graph/names.h"
#include "ops/formats/onnx/export/weights_file.h"
#include "ops/formats/onnx/parameters.h"
#include "ops/formats/onnx/types.h"

namespace dodiff::onnx_export {
namespace {

/// More than it takes to say how long a tensor's bytes are.
constexpr size_t kLengthBytes = 16;

/// Protobuf's other libraries reject text that is not UTF-8.
std::string asUtf8(const std::string& name) { return utf8_range::IsStructurallyValid(name) ? name : escape(name); }

void writeAttribute(const Attribute& attribute, onnx::AttributeProto& message) {
  using Kind = onnx::AttributeProto;
  message.set_type(Kind::INT);
  if (const auto* list = std::get_if<Sizes>(&attribute)) {
    message.set_type(Kind::INTS);
    message.mutable_ints()->Assign(list->begin(), list->end());
  } else if (const auto* reals = std::get_if<std::vector<double>>(&attribute)) {
    message.set_type(Kind::FLOATS);
    for (const double item : *reals) message.add_floats(static_cast<float>(item));
  } else if (const auto* text = std::get_if<std::string>(&attribute)) {
    message.set_type(Kind::STRING);
    message.set_s(*text);
  } else if (const auto* real = std::get_if<double>(&attribute)) {
    message.set_type(Kind::FLOAT);
    message.set_f(static_cast<float>(*real));
  } else if (const auto* dtype = std::get_if<DType>(&attribute)) {
    message.set_i(toOnnxType(*dtype));
  } else if (const auto* flag = std::get_if<bool>(&attribute)) {
    message.set_i(*flag ? 1 : 0);
  } else {
    message.set_i(std::get<int64_t>(attribute));
  }
}

template <class Message>
void addProperty(std::string_view key, std::string_view value, Message& message) {
  onnx::StringStringEntryProto& entry = *message.add_metadata_props();
  entry.set_key(key);
  entry.set_value(value);
}

template <class Message>
void annotate(const Annotation& annotation, Message& message) {
  if (!annotation.description.empty()) message.set_doc_string(asUtf8(annotation.description));
  for (const auto& [key, value] : annotation.properties) addProperty(asUtf8(key), asUtf8(value), message);
}

/// The value's sizes as its file has declared them. A number gives way to what is known to be another size.
std::optional<Shape> shapeToDeclare(const OnnxValue& value) {
  const std::optional<Shape>& known = value.type.shape;
  if (value.annotation == nullptr || !value.annotation->declared) return known;
  std::optional<Shape> shape = value.annotation->declared->shape;
  if (!known) return shape;
  if (!shape || shape->size() != known->size()) return known;
  for (size_t axis = 0; Dim& size : *shape) {
    const Dim& other = (*known)[axis++];
    if (size.isNumber() && (other.isNumber() || other.name())) size = other;
  }
  return shape;
}

void writeDenotations(const ValueAnnotation& annotation, onnx::TypeProto& type) {
  if (!annotation.denotation.empty()) type.set_denotation(asUtf8(annotation.denotation));
  if (std::ssize(annotation.axisDenotations) != type.tensor_type().shape().dim_size()) return;
  for (int axis = 0; const std::string& denotation : annotation.axisDenotations) {
    onnx::TensorShapeProto::Dimension& size = *type.mutable_tensor_type()->mutable_shape()->mutable_dim(axis++);
    if (!denotation.empty()) size.set_denotation(asUtf8(denotation));
  }
}

/// For each node of the model's file, the one that takes its name: of those that it has become, the last with its op,
/// or else the last.
std::map<const OnnxNode*, const NodeAnnotation*> heirsIn(const OnnxGraph& graph, const Annotations& annotations) {
  std::map<const NodeAnnotation*, const OnnxNode*> chosen;
  forEachNode(graph, [&](const OnnxNode& node) {
    const auto found = annotations.nodes.find(node.origin.source);
    if (found == annotations.nodes.end() || node.origin.gradient) return;
    const NodeAnnotation& source = found->second;
    const OnnxNode*& heir = chosen[&source];
    if (heir == nullptr || heir->op != source.op || node.op == source.op) heir = &node;
  });
  std::map<const OnnxNode*, const NodeAnnotation*> heirs;
  for (const auto& [source, node] : chosen) heirs[node] = source;
  return heirs;
}

/// Writes graphs, with a name of its own for each value and each node.
class GraphWriter {
 public:
  GraphWriter(const OnnxModel& model, const Annotations& annotations)
      : values_(model.values), names_(values_.size()), heirs_(heirsIn(model.graph, annotations)) {
    for (const auto& [source, node] : annotations.nodes) {
      if (!node.name.empty()) nodeNames_.append(asUtf8(node.name));
    }
    // What the caller sees has the first pick, and names that need no escapes come before those that do.
    Wires visible = model.graph.inputs;
    visible.insert(visible.end(), model.graph.outputs.begin(), model.graph.outputs.end());
    for (Wire wire = 0; wire < values_.size(); ++wire) {
      if (values_[wire].isVariable) visible.push_back(wire);
    }
    std::ranges::stable_partition(visible, [&](Wire wire) { return asUtf8(values_[wire].name) == values_[wire].name; });
    for (const Wire wire : visible) nameOf(wire);
  }

  const std::string& nameOf(Wire wire) {
    static const std::string leftOut;
    if (wire == kLeftOut) return leftOut;
    if (names_[wire].empty()) {
      names_[wire] = taken_.unused(asUtf8(values_[wire].name));
      taken_.append(names_[wire]);
    }
    return names_[wire];
  }

  /// A graph needs a name, so it gets `role` if it has none.
  void write(const OnnxGraph& graph, const Annotation& annotation, const std::string& role, onnx::GraphProto& message) {
    message.set_name(annotation.name.empty() ? role : asUtf8(annotation.name));
    annotate(annotation, message);
    for (const Wire wire : graph.inputs) describe(wire, *message.add_input());
    for (const Wire wire : graph.outputs) describe(wire, *message.add_output());
    for (const OnnxNode& node : graph.nodes) {
      write(node, *message.add_node());
      for (const Wire wire : node.outputs) {
        const bool hasFacts = values_[wire].type.shape || values_[wire].annotation != nullptr;
        if (hasFacts && std::ranges::count(graph.outputs, wire) == 0) {
          describe(wire, *message.add_value_info());
        }
      }
    }
  }

  void describe(Wire wire, onnx::ValueInfoProto& message) {
    const OnnxValue& value = values_[wire];
    Type type{value.type.dtype, shapeToDeclare(value)};
    for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
      if (const std::optional<std::string> name = (*type.shape)[axis].name()) (*type.shape)[axis] = asUtf8(*name);
    }
    message.set_name(nameOf(wire));
    onnx_ops::writeType(type, *message.mutable_type());
    if (value.annotation == nullptr) return;
    annotate(*value.annotation, message);
    writeDenotations(*value.annotation, *message.mutable_type());
  }

  /// Those of the nodes written so far, but for the standard one.
  std::set<std::string> domains;

 private:
  /// One that stands for no node of a file is named after its first output.
  NodeAnnotation annotationOf(const OnnxNode& node) {
    if (const auto found = heirs_.find(&node); found != heirs_.end()) return *found->second;
    const std::string name = nodeNames_.unused(nameOf(node.outputs[0]));
    nodeNames_.append(name);
    return {{name}};
  }

  void write(const OnnxNode& node, onnx::NodeProto& message) {
    const size_t dot = node.op.rfind('.');
    message.set_op_type(node.op.substr(dot + 1));
    if (dot != std::string::npos) message.set_domain(*domains.insert(node.op.substr(0, dot)).first);
    NodeAnnotation annotation = annotationOf(node);
    if (!annotation.name.empty()) message.set_name(asUtf8(annotation.name));
    annotate(annotation, message);
    for (const Wire wire : node.inputs) message.add_input(nameOf(wire));
    for (const Wire wire : node.outputs) message.add_output(nameOf(wire));
    for (const auto& [name, value] : node.attributes) {
      onnx::AttributeProto& attribute = *message.add_attribute();
      attribute.set_name(name);
      writeAttribute(value, attribute);
    }
    for (const auto& [name, subgraph] : node.subgraphs) {
      onnx::AttributeProto& attribute = *message.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      write(*subgraph, annotation.subgraphs[name], name, *attribute.mutable_g());
    }
  }

  const std::vector<OnnxValue>& values_;
  std::vector<std::string> names_;
  Names taken_;
  std::map<const OnnxNode*, const NodeAnnotation*> heirs_;
  Names nodeNames_;
};

void writeMetadata(const OnnxValue& value, onnx::TensorProto& initializer) {
  if (value.annotation != nullptr) annotate(value.annotation->initializer, initializer);
  addProperty(onnx_ops::kKindKey, value.isVariable ? "variable" : "constant", initializer);
  for (size_t i = 0; const auto& [name, isTransposed] : value.aliases) {
    const std::string_view stem = isTransposed ? onnx_ops::kTransposedAliasKey : onnx_ops::kAliasKey;
    addProperty(fmt::format("{}{}", stem, i++), asUtf8(name), initializer);
  }
  if (value.isMadeUp) addProperty(onnx_ops::kMadeUpKey, "true", initializer);
}

/// Leaves out the elements.
void describeInitializer(const OnnxValue& value, onnx::TensorProto& initializer) {
  writeMetadata(value, initializer);
  describeTensor(value.tensor.value(), initializer);
  if (!value.hasFourBits) return;
  const Sizes sizes = value.type.sizes();
  initializer.set_data_type(value.type.dtype == DType::i8 ? onnx::TensorProto::INT4 : onnx::TensorProto::UINT4);
  initializer.mutable_dims()->Assign(sizes.begin(), sizes.end());
}

/// The model without the initializers' elements. `tensors` gets those, in order.
onnx::ModelProto outlineOf(const OnnxModel& model, const Annotations& annotations, std::vector<Tensor>& tensors) {
  onnx::ModelProto message;
  message.set_ir_version(model.versions.ir);
  message.set_producer_name("dodiff");
  if (!annotations.domain.empty()) message.set_domain(asUtf8(annotations.domain));
  if (annotations.version != 0) message.set_model_version(annotations.version);
  annotate(annotations.model, message);
  onnx::GraphProto& graph = *message.mutable_graph();
  GraphWriter writer(model, annotations);
  writer.write(model.graph, annotations.graph, "main", graph);
  const auto addOpset = [&](const std::string& domain, int64_t version) {
    onnx::OperatorSetIdProto& opset = *message.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  };
  addOpset("", model.versions.opset);
  for (const std::string& domain : writer.domains) addOpset(domain, 1);
  const std::set<Wire> inputs(model.graph.inputs.begin(), model.graph.inputs.end());
  for (Wire wire = 0; wire < model.values.size(); ++wire) {
    const OnnxValue& value = model.values[wire];
    if (!value.isRead || !value.tensor) continue;
    onnx::TensorProto& initializer = *graph.add_initializer();
    initializer.set_name(writer.nameOf(wire));
    describeInitializer(value, initializer);
    tensors.push_back(*value.tensor);
    if (model.versions.ir < kFirstIrWithDefaults && !inputs.contains(wire)) writer.describe(wire, *graph.add_input());
  }
  return message;
}

void addExternalEntry(onnx::TensorProto& initializer, const std::string& key, const std::string& value) {
  onnx::StringStringEntryProto& entry = *initializer.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

/// Puts the small tensors into their initializers, and gives the large ones their places in the weights.
WeightsWriter storeExternally(const std::vector<Tensor>& tensors, onnx::GraphProto& graph) {
  WeightsWriter weights;
  for (int i = 0; const Tensor& tensor : tensors) {
    onnx::TensorProto& initializer = *graph.mutable_initializer(i++);
    if (isLarge(tensor)) {
      initializer.set_data_location(onnx::TensorProto::EXTERNAL);
      addExternalEntry(initializer, "offset", std::to_string(weights.add(tensor)));
      addExternalEntry(initializer, "length", std::to_string(tensor.bytes().size()));
    } else {
      initializer.set_raw_data(asText(tensor.bytes()));
    }
  }
  return weights;
}

}  // namespace

void writeModel(const OnnxModel& model, const Annotations& annotations, const std::filesystem::path& path,
                size_t sizeLimit) {
  std::vector<Tensor> tensors;
  onnx::ModelProto message = outlineOf(model, annotations, tensors);
  size_t wholeSize = message.ByteSizeLong();
  for (const Tensor& tensor : tensors) wholeSize += tensor.bytes().size() + kLengthBytes;

  AtomicFile file(path);
  onnx::GraphProto& graph = *message.mutable_graph();
  std::optional<WeightsFile> weightsFile;
  if (wholeSize <= sizeLimit) {
    for (int i = 0; const Tensor& tensor : tensors)
      graph.mutable_initializer(i++)->set_raw_data(asText(tensor.bytes()));
  } else {
    weightsFile.emplace(storeExternally(tensors, graph), path);
    for (onnx::TensorProto& initializer : *graph.mutable_initializer()) {
      if (initializer.has_data_location()) addExternalEntry(initializer, "location", weightsFile->name());
    }
  }
  if (message.ByteSizeLong() > INT_MAX) fail("the graph takes more than 2 GiB even without its weights");
  file.write(message.SerializeAsString());
  // Neither file gets its name before both are on the disk, so a save that fails leaves no weights behind.
  file.sync();
  if (weightsFile) weightsFile->commit();
  file.commit();
}

}  // namespace dodiff::onnx_export
