#include "ops/formats/onnx/pytorch/wiring.h"

#include <algorithm>

#include <fmt/format.h>

namespace dodiff::onnx_ops {

bool StoredOperand::equals(const StoredOperand& other) const {
  return tensor == other.tensor || (!tensor->raw_data().empty() && tensor->raw_data() == other.tensor->raw_data());
}

void Wiring::add(const onnx::GraphProto& graph) {
  for (const onnx::TensorProto& tensor : graph.initializer()) initializers.emplace(tensor.name(), &tensor);
  for (const onnx::NodeProto& node : graph.node()) {
    nodes.push_back(&node);
    for (const std::string& input : node.input()) readers_.emplace(input, &node);
    for (const std::string& output : node.output()) producers_.emplace(output, &node);
    for (const onnx::AttributeProto& attribute : node.attribute()) add(attribute.g());
  }
}

std::optional<StoredOperand> Wiring::stored(const onnx::NodeProto& node, int input) const {
  // It also ends the walk in a file whose nodes form a cycle.
  constexpr int kLongestChain = 8;
  if (input >= node.input_size()) return std::nullopt;
  const std::string* name = &node.input(input);
  const std::string* duplicate = name;
  bool isTransposed = false;
  for (int step = 0; step < kLongestChain && !name->empty(); ++step) {
    if (const auto found = initializers.find(*name); found != initializers.end())
      return StoredOperand{*duplicate, found->second, isTransposed};
    const auto found = producers_.find(*name);
    if (found == producers_.end() || found->second->input_size() == 0) break;
    const std::string& op = found->second->op_type();
    if (op != "Identity" && op != "Cast" && op != "Transpose" && op != "DequantizeLinear") break;
    if (op == "Transpose") isTransposed = !isTransposed;
    name = &found->second->input(0);
    if (op != "Identity") duplicate = name;
  }
  return std::nullopt;
}

const onnx::NodeProto* Wiring::onlyReader(const onnx::NodeProto& node) const {
  if (node.output_size() == 0) return nullptr;
  const auto [first, end] = readers_.equal_range(node.output(0));
  return first != end && std::next(first) == end ? first->second : nullptr;
}

bool holdsFloats(const onnx::TensorProto& tensor) {
  using Kind = onnx::TensorProto;
  const int type = tensor.data_type();
  return type == Kind::FLOAT || type == Kind::DOUBLE || type == Kind::FLOAT16 || type == Kind::BFLOAT16;
}

std::string_view unquantizedName(std::string_view name) {
  for (const std::string_view suffix : {"_quantized", "_Q4", "_Q8", "_DQ"}) {
    if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
  }
  return name;
}

std::optional<int> weightInputOfMatmul(const onnx::NodeProto& node) {
  static const std::map<std::string, int> inputs = {
      {"DynamicQuantizeMatMul", 1}, {"MatMul", 1},      {"MatMulInteger", 1},
      {"MatMulIntegerToFloat", 1},  {"MatMulNBits", 1}, {"QLinearMatMul", 3},
  };
  const auto found = inputs.find(node.op_type());
  return found == inputs.end() ? std::nullopt : std::optional(found->second);
}

std::optional<AliasForm> recurrentForm(const onnx::NodeProto& node) {
  if (node.op_type() == "LSTM") return AliasForm::lstm;
  if (node.op_type() == "GRU") return AliasForm::gru;
  return node.op_type() == "RNN" ? std::optional(AliasForm::rnn) : std::nullopt;
}

std::vector<Alias> recurrentAliases(const onnx::NodeProto& node, int input, const onnx::TensorProto& tensor,
                                    std::string_view module, size_t layer) {
  std::vector<std::string_view> parameters = {"bias_ih", "bias_hh"};
  if (input < 3) parameters = {input == 1 ? "weight_ih" : "weight_hh"};
  std::vector<Alias> aliases;
  for (const std::string_view direction : {"", "_reverse"}) {
    for (const std::string_view parameter : parameters) {
      const std::string key = keyIn(module, fmt::format("{}_l{}{}", parameter, layer, direction));
      aliases.push_back(aliasFor(key, recurrentForm(node).value()));
    }
    if (tensor.dims_size() == 0 || tensor.dims(0) == 1) break;
  }
  return aliases;
}

std::string_view metadataOf(const google::protobuf::RepeatedPtrField<onnx::StringStringEntryProto>& entries,
                            std::string_view key) {
  const auto found = std::ranges::find(entries, key, &onnx::StringStringEntryProto::key);
  return found == entries.end() ? std::string_view() : found->value();
}

}  // namespace dodiff::onnx_ops
