#pragma once

#include <string>
#include <unordered_map>

#include "ops/formats/common/steps.h"
#include "ops/formats/onnx/functions.h"
#include "ops/formats/onnx/initializers.h"
#include "ops/formats/onnx/translators/containers.h"

namespace dodiff::onnx_ops {

/// What all scopes of one import share.
struct Source {
  Graph& graph;
  OnnxTensorReader& tensors;
  const Functions& functions;
  Initializers initializers;
  Expansion expansion;
};

/// Imports the nodes of one ONNX graph or function body, and knows what its names stand for.
class Scope {
 public:
  /// The scope of the model's own graph. Only its values keep their names.
  Scope(Source& source, Opsets opsets) : source_(source), opsets_(std::move(opsets)) {}

  /// Throws if the name is taken.
  void bind(const std::string& name, Binding binding);
  bool binds(const std::string& name) const { return bindings_.contains(name); }
  /// Binds the graph's initializers.
  void open(const onnx::GraphProto& graph);
  /// Imports the graph's nodes, once its inputs are bound, and returns its outputs.
  Variables run(const onnx::GraphProto& graph);

 private:
  /// An attribute, and the scope whose names it may read if it is a graph.
  struct Argument {
    const onnx::AttributeProto* value;
    const Scope* scope;
  };
  using Arguments = std::map<std::string, Argument>;

  /// The expansion of a function.
  struct Call {
    const onnx::FunctionProto* function;
    Arguments attributes;
    const Call* caller;
  };

  const Binding& find(const std::string& name) const;
  SDVariable tensor(const std::string& name) const;
  Variables tensors(const onnx::NodeProto& node) const;
  Bindings inputsOf(const onnx::NodeProto& node) const;
  Arguments argumentsOf(const onnx::NodeProto& node) const;
  ForeignAttribute read(const onnx::AttributeProto& attribute) const;
  Body bodyOf(const onnx::GraphProto& graph) const;
  Subgraph subgraph(const onnx::GraphProto& graph) const;
  ForeignNode foreignNode(const onnx::NodeProto& node, Variables inputs) const;

  void importNodes(const onnx::GraphProto& graph);
  void import(const onnx::NodeProto& node);
  void bindOutputs(const onnx::NodeProto& node, const Bindings& results);
  Bindings translate(const onnx::NodeProto& node) const;
  Bindings applyContainerOp(const onnx::NodeProto& node, const ContainerOp& op) const;
  Bindings expandLocal(const onnx::NodeProto& node, const onnx::FunctionProto& function) const;
  Variables expandStandard(const onnx::NodeProto& node) const;
  Bindings expand(const onnx::NodeProto& node, const onnx::FunctionProto& function, const Bindings& inputs) const;

  Source& source_;
  Opsets opsets_;
  /// Set for a graph in an attribute.
  const Scope* outer_ = nullptr;
  /// Set within a function.
  const Call* call_ = nullptr;
  std::unordered_map<std::string, Binding> bindings_;
  /// The ranks that the file declares.
  std::unordered_map<std::string_view, int64_t> ranks_;
};

}  // namespace dodiff::onnx_ops
