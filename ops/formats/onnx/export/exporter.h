#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "graph/model/model.h"
#include "ops/formats/onnx/export/site.h"

namespace dodiff::onnx_export {

/// Turns a graph into an ONNX model, node by node. Rows add their formulas to a copy of the graph, where the output of
/// an emitted node is a parameter. So the nodes that are yet to come keep all that was inferred about them.
class Exporter {
 public:
  /// `graph` is the model's, but with variables for the constants that a feed may replace.
  Exporter(const Model& model, Graph graph, Versions versions)
      : model_(model), graph_(std::move(graph)), versions_(versions), ownValues_(graph_.valueCount()) {}
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;

  /// Call it once. The result may have nodes that its opset cannot express, and points into the model's annotations.
  OnnxModel run();

  // These serve `Site`.
  Graph& graph() { return graph_; }
  size_t usesOf(ValueId value) const { return uses_.contains(value) ? uses_.at(value) : 0; }
  bool isInRegion() const { return scope_ != &main_; }
  int64_t opset() const { return versions_.opset; }
  std::optional<int64_t> sourceOpset() const;
  /// Exports all that the values still need.
  Wires wiresOf(const ValueIds& values);
  Variables emit(OnnxNode node, const Variables& inputs, const std::vector<Type>& outputs);
  /// Another form of `value`, which is written once.
  SDVariable initializer(const SDVariable& value, OnnxValue form);
  std::shared_ptr<OnnxGraph> subgraph(const std::vector<Type>& parameters,
                                      const std::function<Variables(const Variables&)>& body);

 private:
  /// One ONNX graph, which can read the values of those around it.
  struct Scope {
    OnnxGraph graph;
    const Scope* outer = nullptr;
    Wire firstWire = 0;
    std::unordered_map<ValueId, Wire> wires;
    /// The outputs of its nodes, by what they compute.
    std::unordered_map<std::string, Wires> computed;
  };

  /// The nodes of one op that cannot be exported, for one reason.
  struct Refusal {
    std::string firstNode;
    size_t count = 0;
  };

  Wire addValue(OnnxValue value);
  SDVariable standIn(Wire wire, Type type);
  std::optional<Wire> find(ValueId value) const;
  const ValueAnnotation* annotationOf(ValueId value) const;
  Wire addLeaf(ValueId value, const Tensor& tensor);
  Wire constantWire(ValueId value);
  Wires outputWires(const ValueIds& values);
  Wire ownCopy(Wire wire);

  void exportNode(const Node& node);
  SDVariable operand(ValueId value);
  Variables folded(const Site& site);
  void bind(ValueId value, Wire wire);

  void declareInputs(const ValueIds& outputs);
  void declareInitializedInput(ValueId input);
  void declareOutputs(const ValueIds& outputs);
  void listInputs();
  void failIfRefused() const;

  const Model& model_;
  Graph graph_;
  Versions versions_;
  /// How many values the user's graph has.
  size_t ownValues_;
  std::vector<OnnxValue> values_;
  Scope main_;
  Scope* scope_ = &main_;
  std::unordered_map<ValueId, size_t> uses_;
  std::unordered_map<std::string, Wire> constants_;
  /// By op and reason.
  std::map<std::pair<std::string, std::string>, Refusal> refusals_;
};

}  // namespace dodiff::onnx_export
