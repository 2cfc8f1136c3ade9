#include "ops/formats/onnx/duplicates.h"

#include <algorithm>
#include <deque>
#include <set>

#include "ops/formats/onnx/graph_walk.h"
#include "ops/formats/onnx/initializers.h"

namespace dodiff::onnx_ops {
namespace {

/// An operand of a node.
struct Use {
  onnx::GraphProto* graph;
  onnx::NodeProto* node;
  int input = 0;
};

/// How a model uses one initializer.
struct Usage {
  const onnx::TensorProto* initializer;
  /// The `Identity` nodes that give it other names.
  std::vector<Use> identities = {};
  /// Those of its names that something else reads.
  std::set<const void*> namesRead = {};
  /// Where batch norms read it under its own name: whether as a scale or bias, and where as a statistic.
  bool isWeightOfNorm = false;
  std::vector<Use> statistics = {};
};

/// What a name stands for. `definition` tells the names of one initializer apart.
struct Meaning {
  Usage* usage = nullptr;
  const void* definition = nullptr;
};

struct Namespace {
  Meaning find(const std::string& name) const {
    if (const auto found = names.find(name); found != names.end()) return found->second;
    return outer != nullptr ? outer->find(name) : Meaning{};
  }

  const Namespace* outer;
  std::map<std::string, Meaning> names = {};
};

bool canHaveDuplicates(const onnx::TensorProto& initializer) {
  using Kind = onnx::TensorProto;
  const std::set<int> floats = {Kind::FLOAT, Kind::DOUBLE, Kind::FLOAT16, Kind::BFLOAT16};
  const std::string& mark = initializer.doc_string();
  return floats.contains(initializer.data_type()) && mark != kVariableMark && mark != kConstantMark;
}

class Survey {
 public:
  void visit(onnx::GraphProto& graph, const Namespace* outer) {
    Namespace scope{outer};
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      scope.names[tensor.name()] =
          canHaveDuplicates(tensor) ? Meaning{&usages.emplace_back(&tensor), &tensor} : Meaning{};
    }
    for (const onnx::ValueInfoProto& input : graph.input()) scope.names[input.name()] = {};
    std::set<std::string_view> outputs;
    for (const onnx::ValueInfoProto& output : graph.output()) outputs.insert(output.name());
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      // A graph can return an outer value only through Identity, which is thus no duplicate.
      const bool renames = opName(node) == "Identity" && node.input_size() == 1 && node.output_size() == 1 &&
                           !outputs.contains(node.output(0));
      if (renames && node.doc_string() == kSameParameterMark) {
        scope.names[node.output(0)] = scope.find(node.input(0));
        continue;
      }
      if (Usage* usage = renames ? scope.find(node.input(0)).usage : nullptr) {
        usage->identities.push_back({&graph, &node});
        scope.names[node.output(0)] = {usage, &node};
        continue;
      }
      for (int i = 0; i < node.input_size(); ++i) read(scope.find(node.input(i)), {&graph, &node, i});
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) visit(*attribute.mutable_g(), &scope);
      }
    }
  }

  std::deque<Usage> usages;

 private:
  static void read(const Meaning& meaning, const Use& use) {
    if (meaning.usage == nullptr) return;
    Usage& usage = *meaning.usage;
    usage.namesRead.insert(meaning.definition);
    if (opName(*use.node) != "BatchNormalization" || meaning.definition != usage.initializer) return;
    if (use.input == 1 || use.input == 2) usage.isWeightOfNorm = true;
    if ((use.input == 3 || use.input == 4) && use.node->output_size() > 0) usage.statistics.push_back(use);
  }
};

void removeNodes(NodeList& nodes, const std::set<const onnx::NodeProto*>& removed) {
  const auto end = std::stable_partition(nodes.pointer_begin(), nodes.pointer_end(),
                                         [&](const onnx::NodeProto* node) { return !removed.contains(node); });
  const auto kept = static_cast<int>(end - nodes.pointer_begin());
  nodes.DeleteSubrange(kept, nodes.size() - kept);
}

}  // namespace

Duplicates takeDuplicates(onnx::GraphProto& graph) {
  Survey survey;
  survey.visit(graph, nullptr);
  Duplicates duplicates;
  std::map<onnx::GraphProto*, std::set<const onnx::NodeProto*>> removed;
  for (const Usage& usage : survey.usages) {
    const bool hasDuplicates = usage.namesRead.size() > 1;
    for (const auto& [owner, node, input] : hasDuplicates ? usage.identities : std::vector<Use>()) {
      duplicates[owner].push_back({node->output(0), usage.initializer});
      removed[owner].insert(node);
    }
    for (const auto& [owner, node, input] : usage.isWeightOfNorm ? usage.statistics : std::vector<Use>()) {
      node->set_input(input, node->output(0) + (input == 3 ? ".running_mean" : ".running_var"));
      duplicates[owner].push_back({node->input(input), usage.initializer});
    }
  }
  for (const auto& [owner, nodes] : removed) removeNodes(*owner->mutable_node(), nodes);
  return duplicates;
}

}  // namespace dodiff::onnx_ops
