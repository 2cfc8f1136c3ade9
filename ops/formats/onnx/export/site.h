#pragma once

// What the rows of the export table work with.

#include <functional>
#include <string>

#include "graph/graph.h"
#include "ops/formats/onnx/export/onnx_model.h"

namespace dodiff::onnx_export {

class Exporter;

/// A node that is being exported. A row gives its results from ONNX nodes that it emits, from builders whose nodes are
/// exported in turn, or from a mix of both. It must not compute them from the node's own results.
class Site : public BuildContext {
 public:
  Site(Exporter& exporter, const Node& node, Variables args)
      : BuildContext(node, std::move(args)), exporter_(&exporter) {}

  const SDVariable& operator[](size_t input) const { return arg(input); }
  /// An empty handle if the operand is left out. ONNX's input is then left out too.
  SDVariable optional(size_t input) const { return input < inputCount() ? arg(input) : SDVariable(); }
  DType dtype() const { return arg().dataType(); }
  SDVariable result(size_t index = 0) const;
  std::vector<Type> resultTypes() const;
  /// How often the value is read on the way to the outputs.
  size_t usesOf(const SDVariable& value) const;
  bool isInRegion() const;
  /// The one that is being written.
  int64_t opset() const;
  /// If this node stands for one of an ONNX file, that file's opset.
  std::optional<int64_t> sourceOpset() const;

  /// The same op on other operands.
  Variables rebuilt(const Variables& operands) const;
  /// The op's own decomposition, which the row knows to hold for these sizes.
  Variables decomposed() const { return node().op->decompose(*this); }

  /// Adds an ONNX node as `kOpset` defines it, in the form for `opset()`. Its one output has the type of this node's
  /// first result.
  SDVariable emit(const std::string& op, const Variables& inputs, const Attributes& attributes = {}) const;
  /// Adds one with outputs of these types. Of a shape, they may say less than is true.
  Variables emit(const std::vector<Type>& outputs, const std::string& op, const Variables& inputs,
                 const Attributes& attributes = {}, Subgraphs subgraphs = {}) const;

  /// An initializer of 4 bits, for a small or stored value that has been unpacked from such. Else an empty handle.
  SDVariable inFourBits(const SDVariable& integers) const;

  /// Exports the values now, so that a subgraph which reads them does not compute them.
  void prepare(const Variables& values) const;
  /// A graph for an attribute. `body` may use outer values, and what it makes must not leave it.
  std::shared_ptr<OnnxGraph> subgraph(const std::vector<Type>& parameters,
                                      const std::function<Variables(const Variables&)>& body) const;

 private:
  Exporter* exporter_;
};

}  // namespace dodiff::onnx_export
