#include "ops/formats/onnx/export/model_file.h"

#include <ranges>
#include <set>

#include <onnx/onnx_pb.h>
#include <utf8_validity.h>

#include "graph/io/files.h"
#include "graph/io/onnx_tensor.h"
#include "graph/io/spelling.h"
#include "graph/names.h"
#include "ops/formats/onnx/export/weights_file.h"
#include "ops/formats/onnx/initializers.h"
#include "ops/formats/onnx/parameters.h"
#include "ops/formats/onnx/types.h"

namespace dodiff::onnx_export {
namespace {

/// Those that came with the opsets.
constexpr int kIrVersion = 9;
constexpr int kLaterIrVersion = 10;
/// More than it takes to say how long a tensor's bytes are.
constexpr size_t kLengthBytes = 16;

/// Drops the nodes that the graph's outputs do not need, and marks what the others read.
void prune(OnnxGraph& graph, std::vector<bool>& isRead) {
  const auto read = [&](const Wires& wires) {
    for (const Wire wire : wires) {
      if (wire != kLeftOut) isRead[wire] = true;
    }
  };
  const auto isDead = [&](const OnnxNode& node) {
    return std::ranges::none_of(node.outputs, [&](Wire wire) -> bool { return isRead[wire]; });
  };
  read(graph.outputs);
  for (const OnnxNode& node : graph.nodes | std::views::reverse) {
    if (isDead(node)) continue;
    read(node.inputs);
    for (const auto& [name, subgraph] : node.subgraphs) prune(*subgraph, isRead);
  }
  std::erase_if(graph.nodes, isDead);
}

/// Protobuf's other libraries reject text that is not UTF-8.
std::string asUtf8(const std::string& name) { return utf8_range::IsStructurallyValid(name) ? name : escape(name); }

void writeAttribute(const Attribute& attribute, onnx::AttributeProto& message) {
  using Kind = onnx::AttributeProto;
  message.set_type(Kind::INT);
  if (const auto* list = std::get_if<Sizes>(&attribute)) {
    message.set_type(Kind::INTS);
    message.mutable_ints()->Assign(list->begin(), list->end());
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

/// Writes graphs, with a name of its own for each value.
class GraphWriter {
 public:
  explicit GraphWriter(const OnnxModel& model) : values_(model.values), names_(values_.size()) {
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

  void write(const OnnxGraph& graph, const std::string& name, onnx::GraphProto& message) {
    message.set_name(name);
    for (const Wire wire : graph.inputs) describe(wire, *message.add_input());
    for (const Wire wire : graph.outputs) describe(wire, *message.add_output());
    for (const OnnxNode& node : graph.nodes) {
      write(node, *message.add_node());
      for (const Wire wire : node.outputs) {
        if (values_[wire].type.shape && std::ranges::count(graph.outputs, wire) == 0) {
          describe(wire, *message.add_value_info());
        }
      }
    }
  }

  /// Those of the nodes written so far, but for the standard one.
  std::set<std::string> domains;
  bool needsLaterOpset = false;

 private:
  void describe(Wire wire, onnx::ValueInfoProto& message) {
    Type type = values_[wire].type;
    for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
      if (const std::optional<std::string> name = (*type.shape)[axis].name()) (*type.shape)[axis] = asUtf8(*name);
    }
    message.set_name(nameOf(wire));
    onnx_ops::writeType(type, *message.mutable_type());
  }

  void write(const OnnxNode& node, onnx::NodeProto& message) {
    const size_t dot = node.op.rfind('.');
    message.set_op_type(node.op.substr(dot + 1));
    if (dot != std::string::npos) message.set_domain(*domains.insert(node.op.substr(0, dot)).first);
    message.set_name(nameOf(node.outputs[0]));
    for (const Wire wire : node.inputs) message.add_input(nameOf(wire));
    for (const Wire wire : node.outputs) message.add_output(nameOf(wire));
    for (const auto& [name, value] : node.attributes) {
      onnx::AttributeProto& attribute = *message.add_attribute();
      attribute.set_name(name);
      writeAttribute(value, attribute);
    }
    if (node.op == "QuantizeLinear" || node.op == "DequantizeLinear") {
      const DType integers = values_[node.op == "QuantizeLinear" ? node.outputs[0] : node.inputs[0]].type.dtype;
      needsLaterOpset =
          needsLaterOpset || byteSize(integers) == 2 ||
          std::ranges::any_of(node.attributes, [](const auto& entry) { return entry.first == "block_size"; });
    }
    for (const auto& [name, subgraph] : node.subgraphs) {
      onnx::AttributeProto& attribute = *message.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      write(*subgraph, name, *attribute.mutable_g());
    }
  }

  const std::vector<OnnxValue>& values_;
  std::vector<std::string> names_;
  Names taken_;
};

void writeMetadata(const OnnxValue& value, onnx::TensorProto& initializer) {
  const auto add = [&](std::string_view key, std::string_view text) {
    onnx::StringStringEntryProto& entry = *initializer.add_metadata_props();
    entry.set_key(key);
    entry.set_value(text);
  };
  for (size_t i = 0; const auto& [name, isTransposed] : value.aliases)
    add(fmt::format("{}{}", isTransposed ? onnx_ops::kTransposedAliasKey : onnx_ops::kAliasKey, i++), asUtf8(name));
  if (value.isMadeUp) add(onnx_ops::kMadeUpKey, "true");
}

/// The model without the initializers' elements. `tensors` gets those, in order.
onnx::ModelProto outlineOf(OnnxModel& model, std::vector<Tensor>& tensors) {
  std::vector<bool> isRead(model.values.size());
  prune(model.graph, isRead);
  onnx::ModelProto message;
  message.set_producer_name("dodiff");
  onnx::OperatorSetIdProto& standard = *message.add_opset_import();
  GraphWriter writer(model);
  writer.write(model.graph, "main", *message.mutable_graph());
  for (const std::string& domain : writer.domains) {
    onnx::OperatorSetIdProto& opset = *message.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(1);
  }
  for (Wire wire = 0; wire < isRead.size(); ++wire) {
    const OnnxValue& value = model.values[wire];
    if (!isRead[wire] || !value.tensor) continue;
    onnx::TensorProto& initializer = *message.mutable_graph()->add_initializer();
    initializer.set_name(writer.nameOf(wire));
    initializer.set_doc_string(value.isVariable ? onnx_ops::kVariableMark : onnx_ops::kConstantMark);
    writeMetadata(value, initializer);
    describeTensor(tensors.emplace_back(*value.tensor), initializer);
    if (!value.hasFourBits) continue;
    const Sizes sizes = value.type.sizes();
    initializer.set_data_type(value.type.dtype == DType::i8 ? onnx::TensorProto::INT4 : onnx::TensorProto::UINT4);
    initializer.mutable_dims()->Assign(sizes.begin(), sizes.end());
    writer.needsLaterOpset = true;
  }
  standard.set_version(writer.needsLaterOpset ? kLaterOpset : kOpset);
  message.set_ir_version(writer.needsLaterOpset ? kLaterIrVersion : kIrVersion);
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

void writeModel(OnnxModel model, const std::filesystem::path& path, size_t sizeLimit) {
  std::vector<Tensor> tensors;
  onnx::ModelProto message = outlineOf(model, tensors);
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
