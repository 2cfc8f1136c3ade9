#pragma once

// An ONNX model while it is being made. Its values have numbers; they get their names when it is written.

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <dodiff/tensor.h>

#include "graph/attributes.h"
#include "graph/names.h"
#include "graph/tensor/type.h"

namespace dodiff::onnx_export {

/// The newest that PyTorch's exporters write by default, so runtimes have it.
inline constexpr int kOpset = 20;
/// For a model with quantized integers of 4 or 16 bits, or with scales in blocks. No other op that is written differs
/// in it.
inline constexpr int kLaterOpset = 21;

/// The number of a value.
using Wire = size_t;
using Wires = std::vector<Wire>;
/// An optional input that is left out.
inline constexpr Wire kLeftOut = SIZE_MAX;

struct OnnxValue {
  Type type;
  /// The name that it would like to have.
  std::string name;
  /// Set for an initializer.
  std::optional<Tensor> tensor;
  bool isVariable = false;
  /// If so, the tensor has the bytes of an INT4 or UINT4 array, and the type is i8 or u8.
  bool hasFourBits = false;
  std::vector<Alias> aliases = {};
  /// Whether it is a constant that a file of weights does not hold.
  bool isMadeUp = false;
};

struct OnnxGraph;
using Subgraphs = std::vector<std::pair<std::string, std::shared_ptr<OnnxGraph>>>;

struct OnnxNode {
  /// With its domain and a dot in front, unless that is the standard one.
  std::string op;
  Wires inputs;
  Attributes attributes;
  Subgraphs subgraphs;
  Wires outputs;
};

struct OnnxGraph {
  Wires inputs;
  std::vector<OnnxNode> nodes;
  Wires outputs;
};

struct OnnxModel {
  std::vector<OnnxValue> values;
  OnnxGraph graph;
};

}  // namespace dodiff::onnx_export
