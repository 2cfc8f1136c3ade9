#include "ops/formats/onnx/pytorch/torchscript.h"

#include <algorithm>

#include "graph/support/lists.h"
#include "ops/formats/onnx/pytorch/module_paths.h"

namespace dodiff::onnx_ops {
namespace {

/// That a node reads an initializer.
struct Reading {
  const std::string& op() const { return node->op_type(); }
  std::string_view name() const { return unquantizedName(operand.name); }
  bool isMatrixOfMatmul() const {
    return weightInputOfMatmul(*node) == input && (operand.tensor->dims_size() == 2 || op() == "MatMulNBits");
  }

  const onnx::NodeProto* node;
  int input;
  StoredOperand operand;
  std::optional<CallScope> scope;
};

/// What the nodes of one scope have in common.
struct Call {
  bool hasChildren = false;
  bool hasInstanceNorm = false;
  std::set<std::string> matrices;
  /// The input weights of its recurrent nodes, in order.
  std::vector<std::string> layers;
};

/// Leaves out the nodes that only pass a weight on, and scales and zero points.
bool mayBeParameter(const onnx::NodeProto& node, int input, const StoredOperand& operand) {
  static const std::set<std::string> passing = {"Cast", "DequantizeLinear", "Identity", "Transpose"};
  const bool isQuantized = unquantizedName(operand.name) != operand.name || weightInputOfMatmul(node) == input;
  const bool isScale = operand.name.ends_with("_scale") || operand.name.ends_with("_scales");
  return !passing.contains(node.op_type()) && (isQuantized || (holdsFloats(*operand.tensor) && !isScale));
}

class ScopeReader {
 public:
  explicit ScopeReader(const Wiring& wiring) : wiring_(wiring) {
    for (const onnx::NodeProto* node : wiring.nodes) survey(*node);
  }

  AliasTable run() {
    for (const Reading& reading : readings_) {
      if (!isExportersName(reading.name())) {
        addTiedKey(reading);
      } else if (reading.operand.tensor->dims_size() > 0 && !table_.contains(reading.operand.name)) {
        if (const std::vector<Alias> aliases = aliasesOf(reading); !aliases.empty())
          table_[reading.operand.name] = aliases;
      }
    }
    dropContestedKeys();
    return table_;
  }

 private:
  void survey(const onnx::NodeProto& node) {
    const std::optional<CallScope> scope = callScopeOf(node.name());
    for (size_t depth = 0; scope && depth < scope->size(); ++depth) calls_[partOf(*scope, 0, depth)].hasChildren = true;
    if (scope) calls_[*scope].hasInstanceNorm |= node.op_type() == "InstanceNormalization";
    for (int input = 0; input < node.input_size(); ++input) {
      const std::optional<StoredOperand> operand = wiring_.stored(node, input);
      if (!operand || !mayBeParameter(node, input, *operand)) continue;
      const Reading& reading = readings_.emplace_back(&node, input, *operand, scope);
      if (!scope) continue;
      if (!isExportersName(reading.name())) paths_.learn(*scope, moduleOf(reading.name()));
      if (reading.isMatrixOfMatmul()) calls_[*scope].matrices.insert(operand->name);
      if (recurrentForm(node) && input == 1) calls_[*scope].layers.push_back(node.input(1));
    }
  }

  std::vector<Alias> aliasesOf(const Reading& reading) {
    const bool isTransposed = !reading.operand.isTransposed;
    if (const std::optional<std::string> key = keyBesideBias(reading)) return {{*key, isTransposed}};
    if (!reading.scope) return {};
    if (const Reading* first = firstCallOf(reading)) return table_.at(first->operand.name);
    const std::string module = paths_.of(*reading.scope);
    const Call& call = calls_.at(*reading.scope);
    const std::string& op = reading.op();
    const auto alias = [&](std::string_view parameter, AliasForm form) {
      return std::vector{aliasFor(keyIn(module, parameter), form)};
    };
    if (reading.isMatrixOfMatmul() && call.matrices.size() == 1 && !call.hasChildren)
      return {{keyIn(module, "weight"), isTransposed}};
    if (recurrentForm(*reading.node) && reading.input >= 1 && reading.input <= 3) {
      const size_t layer = std::ranges::find(call.layers, reading.node->input(1)) - call.layers.begin();
      return recurrentAliases(*reading.node, reading.input, *reading.operand.tensor, module, layer);
    }
    // A group norm is an instance norm, a Mul and an Add.
    if (op == "PRelu" || (call.hasInstanceNorm && !call.hasChildren && (op == "Mul" || op == "Add")))
      return alias(op == "Add" ? "bias" : "weight", AliasForm::unsqueezed);
    if (op.find("Conv") != std::string::npos)
      return alias(reading.operand.tensor->dims_size() == 1 ? "bias" : "weight", AliasForm::folded);
    const std::string& node = reading.node->name();
    return alias(node.substr(node.rfind('/') + 1), AliasForm::folded);
  }

  /// The bias keeps its key, and tells that of the matrix: also in old files, whose nodes have no scopes.
  std::optional<std::string> keyBesideBias(const Reading& reading) const {
    static const std::set<std::string> rescaling = {"Cast", "DequantizeLinear", "Mul", "QuantizeLinear"};
    constexpr std::string_view kBias = "bias";
    if (!reading.isMatrixOfMatmul()) return std::nullopt;
    const onnx::NodeProto* add = wiring_.onlyReader(*reading.node);
    for (int step = 0; step < 2 && !holdsFloats(*reading.operand.tensor); ++step) {
      if (add != nullptr && rescaling.contains(add->op_type())) add = wiring_.onlyReader(*add);
    }
    if (add == nullptr || add->op_type() != "Add" || callScopeOf(add->name()) != reading.scope) return std::nullopt;
    for (const int input : {0, 1}) {
      const std::optional<StoredOperand> bias = wiring_.stored(*add, input);
      if (!bias || bias->tensor->dims_size() != 1) continue;
      const std::string_view key = unquantizedName(bias->name);
      if (key.ends_with(kBias) && (!reading.scope || liesIn(moduleOf(key), *reading.scope)))
        return std::string(key.substr(0, key.size() - kBias.size())) + "weight";
    }
    return std::nullopt;
  }

  /// "fc_1" is a module of that name, unless it reads the weights that "fc" has read.
  const Reading* firstCallOf(const Reading& reading) const {
    const auto isFirstCall = [&](const Reading& first) {
      return first.scope && repeats(*reading.scope, *first.scope) && first.input == reading.input &&
             first.operand.equals(reading.operand) && table_.contains(first.operand.name);
    };
    const auto first = std::ranges::find_if(readings_, isFirstCall);
    return first == readings_.end() ? nullptr : &*first;
  }

  /// Of the keys of an embedding and the layer that is tied to it, the file has one. The embedding's goes first.
  void addTiedKey(const Reading& reading) {
    const bool isTable = reading.op() == "Gather" && reading.input == 0;
    const bool isLinear =
        (reading.isMatrixOfMatmul() && reading.operand.isTransposed) || (reading.op() == "Gemm" && reading.input == 1);
    if ((!isTable && !isLinear) || !reading.scope || !reading.name().ends_with(".weight")) return;
    if (calls_.at(*reading.scope).hasChildren || liesIn(moduleOf(reading.name()), *reading.scope)) return;
    const std::string key = keyIn(paths_.of(*reading.scope), "weight");
    if (wiring_.initializers.contains(key) || firstCallOf(reading) != nullptr) return;
    std::vector<Alias>& aliases = table_[reading.operand.name];
    if (aliases.empty()) aliases.push_back({std::string(reading.name())});
    if (std::ranges::count(aliases, key, &Alias::name) == 0)
      aliases.insert(isTable ? aliases.begin() : aliases.end(), {key});
  }

  /// Weights that differ cannot be one parameter, and nothing tells which of them is.
  void dropContestedKeys() {
    std::map<std::string, const StoredOperand*> holders;
    std::set<std::string> contested;
    for (const Reading& reading : readings_) {
      const auto found = table_.find(reading.operand.name);
      if (found == table_.end() || formOf(found->second[0]) == AliasForm::folded) continue;
      const auto [holder, isNew] = holders.emplace(found->second[0].name, &reading.operand);
      if (!isNew && !holder->second->equals(reading.operand)) contested.insert(holder->first);
    }
    for (auto& [name, aliases] : table_) {
      if (contested.contains(aliases[0].name) && isExportersName(unquantizedName(name)))
        aliases = {aliasFor(keyOf(aliases[0]), AliasForm::folded)};
    }
  }

  const Wiring& wiring_;
  std::vector<Reading> readings_;
  std::map<CallScope, Call> calls_;
  ModulePaths paths_;
  AliasTable table_;
};

}  // namespace

bool isExportersName(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  return name.starts_with("onnx::") || name.starts_with('/') || stem.empty() || stem == "_v_" || stem == "val_";
}

AliasTable torchScriptAliases(const Wiring& wiring) { return ScopeReader(wiring).run(); }

}  // namespace dodiff::onnx_ops
