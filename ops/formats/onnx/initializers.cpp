#include "ops/formats/onnx/initializers.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include <dodiff/shape.h>

#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/steps.h"
#include "ops/formats/onnx/duplicates.h"
#include "ops/formats/onnx/graph_walk.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/nn/packed_bits.h"

namespace dodiff::onnx_ops {
namespace {

/// Whether the node is a batch norm in training mode, whose statistics change.
bool movesStatistics(const onnx::NodeProto& node) {
  const auto saysSo = [](const onnx::AttributeProto& attribute) {
    return attribute.name() == "training_mode" ? attribute.i() != 0
                                               : attribute.name() == "is_test" && attribute.i() == 0;
  };
  const auto outputs = std::ranges::count_if(node.output(), [](const std::string& name) { return !name.empty(); });
  return node.op_type() == "BatchNormalization" && (outputs > 1 || std::ranges::any_of(node.attribute(), saysSo));
}

/// Whether a floating-point input is a setting of its op, and no weight.
bool isSetting(const onnx::NodeProto& node, int input) {
  static const std::map<std::string, std::set<int>> settings = {
      {"BatchNormalization", {3, 4}},
      {"DequantizeLinear", {1}},
      {"DynamicQuantizeMatMul", {2}},
      {"GatherBlockQuantized", {2}},
      {"GroupQueryAttention", {12, 13}},
      {"MatMulBnb4", {2}},
      {"MatMulIntegerToFloat", {2, 3}},
      {"MatMulNBits", {2, 3}},
      {"OneHot", {1, 2}},
      {"QGemm", {1, 4, 7}},
      {"QLinearConv", {1, 4, 6}},
      {"QLinearMatMul", {1, 4, 6}},
      {"QuantizeLinear", {1}},
      {"Resize", {1, 2}},
      {"Upsample", {1}},
      {"NegativeLogLikelihoodLoss", {2}},
      {"SoftmaxCrossEntropyLoss", {2}},
      {"NonMaxSuppression", {3, 4}},
  };
  const auto found = settings.find(node.op_type());
  return found != settings.end() && found->second.contains(input) && !movesStatistics(node);
}

bool isQuantizedWeight(const onnx::NodeProto& node, int input) {
  static const std::map<std::string, int> weights = {
      {"ConvInteger", 1},   {"DequantizeLinear", 0},     {"DynamicQuantizeMatMul", 1},
      {"MatMulInteger", 1}, {"MatMulIntegerToFloat", 1}, {"MatMulNBits", 1},
      {"QGemm", 3},         {"QLinearConv", 3},          {"QLinearMatMul", 3},
  };
  const auto found = weights.find(node.op_type());
  return found != weights.end() && found->second == input;
}

/// The names that are read in one role and in no other. They may be read through Identity.
std::set<std::string_view> namesReadAs(bool (*hasRole)(const onnx::NodeProto&, int), const onnx::GraphProto& graph) {
  std::unordered_map<std::string_view, std::string_view> sources;
  std::set<std::string_view> found;
  std::set<std::string_view> others;
  forEachNode(graph.node(), [&](const onnx::NodeProto& node) {
    for (int i = 0; i < node.input_size(); ++i) {
      const std::string_view source = sources.try_emplace(node.input(i), node.input(i)).first->second;
      if (node.op_type() == "Identity" && node.output_size() == 1) {
        sources[node.output(0)] = source;
      } else {
        (hasRole(node, i) ? found : others).insert(source);
      }
    }
  });
  for (const std::string_view name : others) found.erase(name);
  return found;
}

/// The names that the model's own graph defines, and keeps.
std::set<std::string> namesIn(const onnx::GraphProto& graph) {
  std::set<std::string> names;
  for (const onnx::ValueInfoProto& input : graph.input()) names.insert(input.name());
  for (const onnx::NodeProto& node : graph.node()) names.insert(node.output().begin(), node.output().end());
  return names;
}

/// Only initializers are read as 4 bits, so each Constant node of that type becomes one.
void liftConstantsOfFourBits(onnx::GraphProto& graph) {
  const auto lift = [&](onnx::NodeProto& node) {
    const bool isConstant = node.op_type() == "Constant" && node.attribute_size() == 1 && node.output_size() == 1;
    if (!isConstant || !unpackedType(node.attribute(0).t().data_type())) return false;
    onnx::TensorProto& initializer = *graph.add_initializer() = std::move(*node.mutable_attribute(0)->mutable_t());
    initializer.set_name(node.output(0));
    return true;
  };
  NodeList& nodes = *graph.mutable_node();
  nodes.erase(std::ranges::remove_if(nodes, lift).begin(), nodes.end());
}

class Importer {
 public:
  Importer(onnx::ModelProto& model, OnnxTensorReader& reader, Graph& graph)
      : reader_(reader),
        graph_(graph),
        duplicates_(takeDuplicates(*model.mutable_graph())),
        settings_(namesReadAs(isSetting, model.graph())),
        quantized_(namesReadAs(isQuantizedWeight, model.graph())),
        reserved_(namesIn(model.graph())) {
    visit(*model.mutable_graph());
    for (onnx::FunctionProto& function : *model.mutable_functions()) visit(*function.mutable_node());
  }

  Initializers found;

 private:
  void visit(NodeList& nodes) {
    for (onnx::NodeProto& node : nodes) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) visit(*attribute.mutable_g());
      }
    }
  }

  void visit(onnx::GraphProto& owner) {
    const auto add = [&](const onnx::TensorProto& message, const auto& read) {
      const std::string& name = message.name();
      const Tensor tensor = withContext([&] { return fmt::format("initializer {:?}", name); }, read);
      const VariableType kind = isWeight(message, tensor) ? VariableType::variable : VariableType::constant;
      return leaves_[&message] = addStored(graph_, tensor, kind);
    };
    liftConstantsOfFourBits(owner);
    for (onnx::TensorProto& dense : *owner.mutable_initializer()) {
      const std::optional<DType> unpacked = unpackedType(dense.data_type());
      if (!unpacked) {
        define(owner, dense.name(), add(dense, [&] { return reader_.take(dense); }));
        continue;
      }
      const Sizes sizes(dense.dims().begin(), dense.dims().end());
      const Packing packing{4, sizes.empty() ? 1 : sizes.back(), *unpacked};
      const SDVariable values = unpackBits(add(dense, [&] { return takeFourBits(dense, sizes); }), packing);
      define(owner, dense.name(), sizes.empty() ? reshape(values, {}) : values);
    }
    for (const onnx::SparseTensorProto& sparse : owner.sparse_initializer()) {
      define(owner, sparse.values().name(), add(sparse.values(), [&] { return reader_.read(sparse); }));
    }
    for (const Duplicate& duplicate : duplicates_[&owner]) define(owner, duplicate.name, addDuplicate(duplicate));
    visit(*owner.mutable_node());
  }

  /// ONNX packs a whole tensor as one row.
  Tensor takeFourBits(onnx::TensorProto& message, Sizes sizes) {
    const int64_t count = checkedElementCount(sizes);
    message.set_data_type(onnx::TensorProto::UINT8);
    message.clear_dims();
    message.add_dims((count / 2) + (count % 2));
    const Tensor bytes = reader_.take(message);
    if (sizes.empty()) return bytes;
    if (sizes.back() % 2 == 1) return packBits(unpackBits(bytes, {4, count}).reshape(sizes), 4);
    sizes.back() /= 2;
    return bytes.reshape(sizes);
  }

  /// It shares the initializer's memory until either is written.
  SDVariable addDuplicate(const Duplicate& duplicate) {
    const SDVariable source = leaves_.at(duplicate.initializer);
    const ScopedValue origin(graph_.origin, Origin{source.name()});
    const Tensor tensor = source.getArr();
    if (!canBeWeight(tensor) || settings_.contains(duplicate.name)) return graph_.handle(graph_.addConstant(tensor));
    const std::shared_ptr<StoredVariable>& stored = graph_.value(graph_.idOf(source)).variable;
    return graph_.handle(
        graph_.addVariable(stored ? std::make_shared<StoredVariable>(*stored) : makeStoredVariable(tensor)));
  }

  /// The leaf takes the name if no other value of the model will.
  void define(const onnx::GraphProto& owner, const std::string& name, const SDVariable& leaf) {
    found[&owner].emplace_back(name, leaf);
    if (!name.empty() && reserved_.insert(name).second) leaf.rename(name);
  }

  bool isWeight(const onnx::TensorProto& message, const Tensor& tensor) const {
    const std::string& mark = message.doc_string();
    if (mark == kVariableMark || mark == kConstantMark) return mark == kVariableMark;
    // Only a variable can be held in its packed form alone.
    if (quantized_.contains(message.name())) return byteSize(tensor.dataType()) == 1 && tensor.rank() > 1;
    return canBeWeight(tensor) && !settings_.contains(message.name());
  }

  OnnxTensorReader& reader_;
  Graph& graph_;
  Duplicates duplicates_;
  std::set<std::string_view> settings_;
  std::set<std::string_view> quantized_;
  std::set<std::string> reserved_;
  std::map<const onnx::TensorProto*, SDVariable> leaves_;
};

}  // namespace

Initializers importInitializers(onnx::ModelProto& model, OnnxTensorReader& reader, Graph& graph) {
  return Importer(model, reader, graph).found;
}

}  // namespace dodiff::onnx_ops
