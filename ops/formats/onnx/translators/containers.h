#pragma once

// The ops whose inputs or outputs may be sequences or optionals, which ONNX calls containers.

#include <map>
#include <string>

#include "ops/formats/common/foreign_node.h"
#include "ops/formats/onnx/containers/binding.h"

namespace dodiff::onnx_ops {

/// A `Subgraph` on any bindings.
struct Body {
  size_t inputCount;
  size_t outputCount;
  std::function<Bindings(const Bindings&)> build;
  /// Whether all that it does with the sequence in that input is to append to it, and to give it as that output.
  std::function<bool(size_t input, size_t output)> onlyAppends;
};

struct ContainerNode {
  /// An empty handle if it was left out.
  Binding input(size_t index) const { return index < inputs.size() ? inputs[index] : Binding(); }
  SDVariable tensorOrNone(size_t index) const;
  /// These throw if it was left out.
  SDVariable tensor(size_t index) const;
  Sequence sequence(size_t index) const;

  /// For its attributes. It has no inputs.
  const ForeignNode& node;
  Bindings inputs;
  /// The graph in that attribute.
  std::function<Body(const std::string&)> body;
};

struct ContainerOp {
  /// As in `Translators::Row`.
  std::string op;
  size_t mostInputs;
  Bindings (*translate)(const ContainerNode&);
};

const std::map<std::string, ContainerOp, std::less<>>& containerOps();

}  // namespace dodiff::onnx_ops
