#include <algorithm>
#include <variant>

#include "graph/io/model_proto.h"
#include "graph/io/number_lists.h"
#include "graph/io/spelling.h"

namespace dodiff {
namespace {

/// Sizes, axes and scalars always stay in the message, where people look for them.
constexpr size_t kSmallTensorBytes = 1024;
/// Protobuf parses 100 levels of nesting, and in JSON each region takes four.
constexpr size_t kMaxRegionDepth = 20;

void set(proto::Attribute& message, bool value) { message.set_boolean(value); }
void set(proto::Attribute& message, int64_t value) { message.set_integer(value); }
void set(proto::Attribute& message, double value) { message.set_real(value); }
void set(proto::Attribute& message, const std::string& value) { message.set_text(escape(value)); }
void set(proto::Attribute& message, DType value) { message.set_dtype(toString(value)); }
void set(proto::Attribute& message, const std::vector<int64_t>& values) {
  message.mutable_integers()->mutable_values()->Assign(values.begin(), values.end());
}
void set(proto::Attribute& message, const std::vector<double>& values) {
  message.mutable_reals()->mutable_values()->Assign(values.begin(), values.end());
}

void writeNames(const Graph& graph, const ValueIds& values, google::protobuf::RepeatedPtrField<std::string>& names) {
  for (const ValueId value : values) names.Add(escape(graph.name(value)));
}

/// Fills in graphs first and their tensors afterwards, once the total size is known.
class Writer {
 public:
  void writeGraph(const Graph& graph, proto::Graph& message, size_t depth) {
    if (depth > kMaxRegionDepth) fail("regions are nested more than {} deep", kMaxRegionDepth);
    for (const Node& node : graph.nodes()) {
      proto::Node& nodeMessage = *message.add_nodes();
      writeNode(graph, node, nodeMessage);
      for (const Region& region : node.regions) writeGraph(*region, *nodeMessage.add_regions(), depth + 1);
    }
    writeNames(graph, graph.outputs(), *message.mutable_outputs());
  }

  void writeTensors(const TensorStorage& storage, WeightsWriter& weights) {
    for (const auto& [tensor, message] : tensors_) {
      message->set_type(types_.write(Type::of(tensor)));
      if (tensorBytes_ > storage.inlineLimit && tensor.bytes().size() > kSmallTensorBytes) {
        message->set_offset(weights.add(tensor));
      } else if (const auto reals = storage.asNumbers ? toReals(tensor) : std::nullopt) {
        message->mutable_reals()->Assign(reals->begin(), reals->end());
      } else if (const auto integers = storage.asNumbers ? toIntegers(tensor) : std::nullopt) {
        message->mutable_integers()->Assign(integers->begin(), integers->end());
      } else {
        message->set_data(asText(tensor.bytes()));
      }
    }
  }

 private:
  void writeNode(const Graph& graph, const Node& node, proto::Node& message) {
    message.set_op(escape(node.op->name));
    writeNames(graph, node.inputs, *message.mutable_inputs());
    writeNames(graph, node.outputs, *message.mutable_outputs());
    const auto isMadeUp = [&](ValueId value) { return !graph.names().isChosen(value); };
    if (std::ranges::any_of(node.outputs, isMadeUp)) {
      for (const ValueId output : node.outputs) message.add_made_up(isMadeUp(output));
    }
    for (const auto& [name, value] : node.attributes) {
      proto::Attribute& attribute = *message.add_attributes();
      attribute.set_name(escape(name));
      std::visit([&](const auto& content) { set(attribute, content); }, value);
    }
    if (!node.origin.source.empty()) message.mutable_origin()->set_source(escape(node.origin.source));
    if (node.origin.gradient) message.mutable_origin()->set_gradient(true);
    if (node.isLeaf()) writeLeaf(graph.value(node.outputs[0]), message);
  }

  void writeLeaf(const Value& leaf, proto::Node& message) {
    if (leaf.constant || leaf.variable) {
      const Tensor& tensor = leaf.constant ? *leaf.constant : leaf.variable->value();
      tensors_.emplace_back(tensor, message.mutable_tensor());
      tensorBytes_ += tensor.bytes().size();
    } else {
      message.set_type(types_.write(leaf.type));
    }
  }

  TypeWriter types_;
  std::vector<std::pair<Tensor, proto::Tensor*>> tensors_;
  size_t tensorBytes_ = 0;
};

}  // namespace

proto::Model toProto(const Model& model, const TensorStorage& storage, WeightsWriter& weights) {
  proto::Model message;
  message.set_format_version(kFormatVersion);
  message.set_seed(model.seed);
  writeNames(*model.graph, model.losses, *message.mutable_losses());
  Writer writer;
  writer.writeGraph(*model.graph, *message.mutable_graph(), 0);
  writer.writeTensors(storage, weights);
  message.set_weights_file(escape(weights.fileName()));
  return message;
}

}  // namespace dodiff
