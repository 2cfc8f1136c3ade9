#include "ops/formats/onnx/pytorch/dynamo.h"

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

namespace dodiff::onnx_ops {
namespace {

/// What lies between the first `open` and the next `close`. Empty if either is missing.
std::string_view between(std::string_view text, std::string_view open, std::string_view close) {
  const size_t begin = text.find(open);
  if (begin == std::string_view::npos) return {};
  text.remove_prefix(begin + open.size());
  const size_t end = text.find(close);
  return end == std::string_view::npos ? std::string_view() : text.substr(0, end);
}

/// The items of "['a', 'b']".
std::vector<std::string_view> quotedItems(std::string_view list) {
  std::vector<std::string_view> items;
  for (size_t i = 0; const std::string_view piece : absl::StrSplit(list, '\'')) {
    if (i++ % 2 == 1) items.push_back(piece);
  }
  return items;
}

/// A call in PyTorch's graph: "%y = call_function[target=torch.ops.aten.linear.default](args = (%x, %p_w), ...".
struct FxCall {
  explicit FxCall(const onnx::NodeProto& node) {
    const std::string_view text = metadataOf(node.metadata_props(), "pkg.torch.onnx.fx_node");
    op = between(text, "torch.ops.aten.", ".");
    std::string_view rest = between(text, "(args = (", "), kwargs");
    while (!rest.empty()) {
      const size_t end = rest.find(',', rest.starts_with('[') ? rest.find(']') : 0);
      arguments.push_back(rest.substr(0, end));
      rest.remove_prefix(end == std::string_view::npos ? rest.size() : std::min(end + 2, rest.size()));
    }
    const std::vector scopes = quotedItems(metadataOf(node.metadata_props(), "pkg.torch.onnx.name_scopes"));
    if (scopes.size() > 1) module = scopes[scopes.size() - 2];
  }

  std::string_view op;
  std::vector<std::string_view> arguments;
  std::string_view module;
};

/// That an input of an ONNX op is an argument of a call. `call` is a part of the name of PyTorch's op.
struct Correspondence {
  std::string_view call;
  std::string_view op;
  /// The argument for each input, or -1.
  std::vector<int> arguments;
  AliasForm form = AliasForm::plain;
};

const Correspondence* correspondenceOf(const FxCall& call, const onnx::NodeProto& node) {
  static const std::vector<Correspondence> table = {
      {"add", "Add", {0, 1}},
      {"addmm", "Gemm", {1, 2, 0}},
      {"batch_norm", "BatchNormalization", {0, 1, 2, 3, 4}},
      {"conv", "Conv", {0, 1, 2}},
      {"conv", "ConvTranspose", {0, 1, 2}},
      {"embedding", "Gather", {0}},
      {"expand", "Expand", {0}},
      {"group_norm", "Add", {-1, 3}, AliasForm::unsqueezed},
      {"group_norm", "GroupNormalization", {0, 2, 3}},
      {"group_norm", "Mul", {-1, 2}, AliasForm::unsqueezed},
      {"instance_norm", "InstanceNormalization", {0, 1, 2}},
      {"layer_norm", "LayerNormalization", {0, 2, 3}},
      {"linear", "Add", {-1, 2}},
      {"linear", "Gemm", {0, 1, 2}},
      {"linear", "MatMul", {0, 1}},
      {"linear", "Transpose", {1}},
      {"matmul", "MatMul", {0, 1}},
      {"mul", "Mul", {0, 1}},
      {"prelu", "PRelu", {0, 1}, AliasForm::unsqueezed},
      {"rms_norm", "Mul", {-1, 2}},
      {"rms_norm", "RMSNormalization", {0, 2}},
  };
  const auto found = std::ranges::find_if(table, [&](const Correspondence& row) {
    return row.op == node.op_type() && absl::StrContains(call.op, row.call);
  });
  return found == table.end() ? nullptr : &*found;
}

bool transposesB(const onnx::NodeProto& node) {
  return std::ranges::any_of(node.attribute(), [](const auto& a) { return a.name() == "transB" && a.i() != 0; });
}

class MetadataReader {
 public:
  MetadataReader(onnx::GraphProto& graph, std::string_view signature) : graph_(graph), wiring_(graph) {
    for (const std::string_view line : absl::StrSplit(signature, '\n')) {
      const bool isBuffer = absl::StrContains(line, ": BUFFER ") && line.ends_with("True");
      if (!isBuffer && !absl::StrContains(line, ": PARAMETER ")) continue;
      const std::string key(between(line, "target='", "'"));
      keysByArgument_['%' + std::string(line.substr(0, line.find(':')))] = key;
      keys_.insert(key);
    }
    for (const onnx::ValueInfoProto& value : graph.value_info()) {
      const std::string_view list = metadataOf(value.metadata_props(), "pkg.onnxscript.optimizer.folded_from");
      if (!list.empty()) sources_[value.name()] = quotedItems(list);
    }
    for (const onnx::NodeProto* node : wiring_.nodes) {
      for (const std::string_view argument : FxCall(*node).arguments) {
        if (const std::string* key = keyOfArgument(argument)) keysInCalls_.insert(*key);
      }
    }
  }

  DynamoParameters run() {
    std::vector<onnx::NodeProto> identities;
    for (onnx::NodeProto& node : *graph_.mutable_node()) {
      const FxCall call(node);
      for (int input = 0; input < node.input_size(); ++input) {
        if (!wiring_.initializers.contains(node.input(input))) continue;
        const std::vector<Alias> aliases = aliasesByCall(node, call, input);
        if (!aliases.empty()) node.set_input(input, holderOf(node.input(input), aliases, identities));
      }
    }
    for (const auto& [name, tensor] : wiring_.initializers) {
      if (!found_.aliases.contains(name)) readSources(name, *tensor);
    }
    for (onnx::NodeProto& identity : identities) *graph_.add_node() = std::move(identity);
    auto& nodes = *graph_.mutable_node();
    std::rotate(nodes.pointer_begin(), nodes.pointer_end() - std::ssize(identities), nodes.pointer_end());
    return found_;
  }

 private:
  const std::string* keyOfArgument(std::string_view argument) const {
    const auto found = keysByArgument_.find(argument);
    return found == keysByArgument_.end() ? nullptr : &found->second;
  }

  /// The parameters that an initializer was folded from.
  std::vector<std::string_view> keysBehind(std::string_view name) const {
    const auto found = sources_.find(name);
    std::vector<std::string_view> keys = found == sources_.end() ? std::vector<std::string_view>() : found->second;
    std::erase_if(keys, [&](std::string_view source) { return !keys_.contains(source); });
    return keys;
  }

  std::vector<Alias> aliasesByCall(const onnx::NodeProto& node, const FxCall& call, int input) {
    const std::string& name = node.input(input);
    const onnx::TensorProto& tensor = *wiring_.initializers.at(name);
    const std::string& op = node.op_type();
    if (!holdsFloats(tensor) || tensor.dims_size() == 0) return {};
    // The weights keep their names when the optimizer folds a batch norm into them.
    if (absl::StrContains(call.op, "batch_norm") && (op.starts_with("Conv") || op == "Gemm") && input > 0) {
      const std::string key = keyIn(moduleOf(node.input(1)), input == 1 ? "weight" : "bias");
      return {aliasFor(keys_.contains(node.input(1)) ? key : keyIn(call.module, name), AliasForm::folded)};
    }
    if (recurrentForm(node) && input >= 1 && input <= 3) return aliasesOfLayer(node, call, input, tensor);
    const Correspondence* row = correspondenceOf(call, node);
    if (row == nullptr || input >= std::ssize(row->arguments)) return {};
    const auto index = static_cast<size_t>(row->arguments[input]);
    const std::string* key = index < call.arguments.size() ? keyOfArgument(call.arguments[index]) : nullptr;
    // An argument such as add's `alpha` may have been folded in.
    const bool isArithmetic = row->call == "add" || row->call == "mul";
    if (key == nullptr || (isArithmetic && !keys_.contains(name))) return {};
    Alias alias = aliasFor(*key, tensor.dims_size() > 1 ? row->form : AliasForm::plain);
    if (input == 1 && (op == "MatMul" || op == "Gemm"))
      alias.isTransposed = (row->call == "linear") != transposesB(node);
    // The calls know tied parameters by one key. The others are those that no call has.
    const std::string own = keyIn(call.module, key->substr(key->rfind('.') + 1));
    if (!keys_.contains(own) || keysInCalls_.contains(own)) return {alias};
    const Alias tied{aliasFor(own, formOf(alias)).name, alias.isTransposed};
    return op == "Gather" ? std::vector{tied, alias} : std::vector{alias, tied};
  }

  std::vector<Alias> aliasesOfLayer(const onnx::NodeProto& node, const FxCall& call, int input,
                                    const onnx::TensorProto& tensor) {
    std::vector<const onnx::NodeProto*>& layers = layers_[metadataOf(node.metadata_props(), "pkg.torch.onnx.fx_node")];
    if (layers.empty() || layers.back() != &node) layers.push_back(&node);
    std::vector<Alias> aliases = recurrentAliases(node, input, tensor, call.module, layers.size() - 1);
    const auto isKey = [&](const Alias& alias) { return keys_.contains(keyOf(alias)); };
    return std::ranges::all_of(aliases, isKey) ? aliases : std::vector<Alias>();
  }

  /// The name under which a node reads that parameter: the initializer's, unless that stands for another one.
  std::string holderOf(const std::string& initializer, const std::vector<Alias>& aliases,
                       std::vector<onnx::NodeProto>& identities) {
    const auto isShared = [&](const Alias& alias) {
      const auto held = found_.aliases.find(initializer);
      if (held != found_.aliases.end()) return std::ranges::count(held->second, alias.name, &Alias::name) > 0;
      return !keys_.contains(initializer) || keyOf(alias) == initializer;
    };
    std::string name = initializer;
    if (std::ranges::none_of(aliases, isShared)) {
      name = keys_.contains(initializer) ? aliases[0].name : initializer + '/' + aliases[0].name;
      if (wiring_.initializers.contains(name)) name += "_1";
      if (!found_.aliases.contains(name)) {
        onnx::NodeProto& identity = identities.emplace_back();
        identity.set_op_type("Identity");
        identity.add_input(initializer);
        identity.add_output(name);
      }
    }
    std::vector<Alias>& known = found_.aliases[name];
    if (aliases.size() > known.size()) known = aliases;
    return name;
  }

  /// For an initializer that no call has as an argument.
  void readSources(const std::string& name, const onnx::TensorProto& tensor) {
    const std::string_view original = unquantizedName(name);
    const std::vector<std::string_view> keys = keysBehind(original);
    if (keys_.contains(original)) {
      found_.aliases[name] = {{std::string(original)}};
    } else if (!keys.empty()) {
      found_.aliases[name] = {aliasOfFolded(original, keys, tensor)};
    } else if (sources_.contains(name)) {
      found_.constants.insert(name);
    }
  }

  /// An initializer is named after the call that was folded last, and its sources after any earlier ones. What only
  /// serves a call, such as a shape or a linear layer's Transpose, is called "val".
  Alias aliasOfFolded(std::string_view name, const std::vector<std::string_view>& keys,
                      const onnx::TensorProto& tensor) const {
    const std::vector<std::string_view>& sources = sources_.at(name);
    const auto callOf = [](std::string_view value) { return value.substr(0, value.find('_')); };
    const std::string_view call = callOf(name);
    const bool isQuantizedLinear = call == "val" && name != tensor.name();
    if (sources.size() == 1 && (call == "t" || isQuantizedLinear))
      return {std::string(keys[0]), tensor.dims_size() == 2};
    // As for a class token and a batch of 1. If it has been repeated, its shape is not the parameter's.
    const bool isExpanded = call == "expand" && std::ranges::count(sources, "val", callOf) + 1 == std::ssize(sources);
    return aliasFor(keys[0], isExpanded && keys.size() == 1 ? AliasForm::plain : AliasForm::folded);
  }

  onnx::GraphProto& graph_;
  const Wiring wiring_;
  std::set<std::string, std::less<>> keys_;
  std::map<std::string, std::string, std::less<>> keysByArgument_;
  std::set<std::string> keysInCalls_;
  /// By initializer, all that it was folded from.
  std::map<std::string_view, std::vector<std::string_view>> sources_;
  /// By call, its recurrent nodes so far.
  std::map<std::string_view, std::vector<const onnx::NodeProto*>> layers_;
  DynamoParameters found_;
};

}  // namespace

std::optional<DynamoParameters> readDynamoMetadata(onnx::GraphProto& graph) {
  const std::string_view signature =
      metadataOf(graph.metadata_props(), "pkg.torch.export.ExportedProgram.graph_signature");
  if (signature.empty()) return std::nullopt;
  return MetadataReader(graph, signature).run();
}

}  // namespace dodiff::onnx_ops
