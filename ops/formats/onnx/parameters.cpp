#include "ops/formats/onnx/parameters.h"

#include <algorithm>

#include <absl/strings/strip.h>

#include "graph/model/sharing.h"
#include "graph/support/lists.h"
#include "ops/formats/onnx/duplicates.h"
#include "ops/formats/onnx/pytorch/dynamo.h"
#include "ops/formats/onnx/pytorch/torchscript.h"
#include "ops/nn/packed_bits.h"

namespace dodiff::onnx_ops {
namespace {

/// The variable or constant that holds an initializer's bytes.
std::optional<ValueId> leafBehind(const Graph& graph, ValueId value) {
  value = behindIdentities(graph, value);
  if (graph.producer(value).is(kUnpackBits)) value = graph.producer(value).inputs[0];
  const Node& node = graph.producer(value);
  return node.is(kVariable) || node.is(kConstant) ? std::optional(value) : std::nullopt;
}

void markKinds(onnx::GraphProto& graph) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
    for (const onnx::StringStringEntryProto& entry : tensor.metadata_props()) {
      if (entry.key() == kKindKey) tensor.set_doc_string(entry.value() == "variable" ? kVariableMark : kConstantMark);
    }
  }
}

}  // namespace

Parameters::Parameters(onnx::ModelProto& model) {
  onnx::GraphProto& graph = *model.mutable_graph();
  markKinds(graph);
  if (model.producer_name() == "dodiff") {
    readOwnMetadata(graph);
    return;
  }
  std::optional<DynamoParameters> ofDynamo = readDynamoMetadata(graph);
  const Wiring wiring(graph);
  if (ofDynamo) {
    aliases_ = std::move(ofDynamo->aliases);
    madeUp_ = std::move(ofDynamo->constants);
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) {
      if (madeUp_.contains(tensor.name()) && holdsFloats(tensor)) tensor.set_doc_string(kConstantMark);
    }
  } else {
    aliases_ = torchScriptAliases(wiring);
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      const bool isScalarParameter =
          model.producer_name() == "pytorch" && tensor.dims_size() == 0 && holdsFloats(tensor);
      if (isScalarParameter && !isExportersName(tensor.name())) aliases_[tensor.name()] = {{tensor.name()}};
    }
  }
  addAliasesByName(wiring);
  addAliasesOfQuantized(wiring);
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() == "Constant" && node.output_size() == 1 && isExportersName(node.output(0)))
      madeUp_.insert(node.output(0));
  }
  joinRepeatedCalls(graph);
}

void Parameters::readOwnMetadata(const onnx::GraphProto& graph) {
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    for (const onnx::StringStringEntryProto& entry : tensor.metadata_props()) {
      const bool isTransposed = entry.key().starts_with(kTransposedAliasKey);
      if (isTransposed || entry.key().starts_with(kAliasKey))
        aliases_[tensor.name()].push_back({entry.value(), isTransposed});
      if (entry.key() == kMadeUpKey) madeUp_.insert(tensor.name());
    }
  }
}

/// For names that are a key, or nearly.
void Parameters::addAliasesByName(const Wiring& wiring) {
  for (const auto& [name, tensor] : wiring.initializers) {
    std::string_view key = unquantizedName(name);
    if (isExportersName(key) || key.find('.') == std::string_view::npos) continue;
    const auto add = [&](const std::string& holder, const Alias& alias) { aliases_.try_emplace(holder, 1, alias); };
    // ONNX Runtime's model builder writes the first two. The third is the bias that folding a batch norm has added.
    if (absl::ConsumeSuffix(&key, ".MatMul.weight")) {
      add(name, {keyIn(key, "weight"), true});
    } else if (absl::ConsumeSuffix(&key, ".Add.bias")) {
      add(name, {keyIn(key, "bias")});
    } else if (absl::ConsumeSuffix(&key, ".weight_bias")) {
      add(name, aliasFor(keyIn(key, "bias"), AliasForm::folded));
      add(keyIn(key, "weight"), aliasFor(keyIn(key, "weight"), AliasForm::folded));
    } else if (key != name) {
      add(name, {std::string(key)});
    }
  }
}

/// Integers are not the parameter that they were rounded from, so they get keys of their own, as do their scales.
void Parameters::addAliasesOfQuantized(const Wiring& wiring) {
  AliasTable companions;
  for (const auto& [name, tensor] : wiring.initializers) {
    const auto found = aliases_.find(name);
    const int type = tensor->data_type();
    const bool isQuantized =
        type == onnx::TensorProto::INT8 || type == onnx::TensorProto::UINT8 || unquantizedName(name) != name;
    if (found == aliases_.end() || !isQuantized || found->second[0].name == name) continue;
    const std::vector<Alias> ofFloats = found->second;
    const std::string_view key = keyOf(ofFloats[0]);
    const std::string_view parameter = key.substr(key.rfind('.') + 1);
    const auto called = [&](const std::string& part) {
      return mapped(ofFloats, [&](const Alias& alias) { return Alias{keyIn(moduleOf(keyOf(alias)), part)}; });
    };
    const std::string stem(unquantizedName(name));
    found->second = called('q' + std::string(parameter));
    const std::string prefix = parameter == "weight" ? "" : std::string(parameter) + '_';
    for (const std::string& start : {stem, stem + "_DQ", name}) {
      for (const char* scale : {"_scale", "_scales"}) companions[start + scale] = called(prefix + "scales");
      for (const char* zero : {"_zero_point", "_zero_points"}) companions[start + zero] = called(prefix + "qzeros");
    }
  }
  aliases_.merge(companions);
}

/// The TorchScript exporter folds a weight anew for each call of its module, and passes it through `Identity`. That
/// is no duplicate, which would train apart.
void Parameters::joinRepeatedCalls(onnx::GraphProto& graph) const {
  std::map<std::pair<std::string, std::string>, std::string> firstHolders;
  const auto firstHolder = [&](const std::string& initializer, const std::string& name) {
    const auto found = aliases_.find(name);
    if (found == aliases_.end()) return name;
    return firstHolders.try_emplace({initializer, found->second[0].name}, name).first->second;
  };
  for (const onnx::TensorProto& tensor : graph.initializer()) firstHolder(tensor.name(), tensor.name());
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "Identity" || node.input_size() != 1 || node.output_size() != 1) continue;
    const std::string first = firstHolder(node.input(0), node.output(0));
    if (first == node.output(0)) continue;
    node.set_input(0, first);
    node.set_doc_string(kSameParameterMark);
  }
}

void Parameters::nameLeaves(const Initializers& initializers, Graph& graph) const {
  Names& names = graph.names();
  for (const auto& [owner, defined] : initializers) {
    for (const auto& [name, value] : defined) {
      const std::optional<ValueId> leaf = leafBehind(graph, graph.idOf(value));
      const auto found = aliases_.find(name);
      if (!leaf || found == aliases_.end()) continue;
      // An alias that repeats the name serves only to count a constant among the weights.
      const bool repeatsName = found->second.size() == 1 && found->second[0].name == graph.name(*leaf);
      if (!repeatsName || !isWeight(graph, *leaf)) names.setAliases(*leaf, found->second);
    }
  }
  for (const std::string& name : madeUp_) {
    const std::optional<ValueId> value = names.find(name);
    if (value && graph.producer(*value).is(kConstant) && isWeight(graph, *value)) names.markMadeUp(*value);
  }
}

}  // namespace dodiff::onnx_ops
