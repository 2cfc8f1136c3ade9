#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "ops/formats/onnx/export/site.h"

namespace dodiff::onnx_export {

/// Turns a graph into an ONNX model, node by node. Rows add their formulas to a copy of the graph, where the output of
/// an emitted node is a parameter. So the nodes that are yet to come keep all that was inferred about them.
class Exporter {
 public:
  explicit Exporter(Graph graph) : graph_(std::move(graph)), ownValues_(graph_.valueCount()) {}
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;

  /// Call it once. The model may have dead nodes.
  OnnxModel run();

  // These serve `Site`.
  Graph& graph() { return graph_; }
  size_t usesOf(ValueId value) const { return uses_.contains(value) ? uses_.at(value) : 0; }
  bool isInRegion() const { return scope_ != &main_; }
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
  Wire constantWire(ValueId value);
  Wires outputWires(const ValueIds& values);
  Wire ownCopy(Wire wire);

  void exportNode(const Node& node);
  SDVariable operand(ValueId value);
  Variables folded(const Site& site);
  void bind(ValueId value, Wire wire);

  void declareInputs(const ValueIds& outputs);
  void declareOutputs(const ValueIds& outputs);
  void failIfRefused() const;

  Graph graph_;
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
