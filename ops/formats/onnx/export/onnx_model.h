#pragma once

// An ONNX model while it is being made. Its values have numbers; they get their names when it is written.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <dodiff/tensor.h>

#include "graph/attributes.h"
#include "graph/model/annotations.h"
#include "graph/names.h"
#include "graph/tensor/type.h"

namespace dodiff::onnx_export {

/// The newest that PyTorch's exporters write by default, so runtimes have it.
inline constexpr int64_t kOpset = 20;
/// The first with NumPy's broadcasting.
inline constexpr int64_t kOldestOpset = 7;
/// From this IR version on, an initializer that is an input is a default. Before, all are listed, and none takes a
/// feed.
inline constexpr int64_t kFirstIrWithDefaults = 4;

struct Versions {
  int64_t opset = kOpset;
  int64_t ir = 9;
};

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
  /// Whether it is an initializer that a feed may replace.
  bool isDefault = false;
  const ValueAnnotation* annotation = nullptr;
  /// Set by `dropDeadNodes`.
  bool isRead = false;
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
  /// The user's node that it stands for.
  Origin origin;
  /// Why the opset cannot express it, where the op's schema does not tell.
  std::string obstacle;
};

struct OnnxGraph {
  Wires inputs;
  std::vector<OnnxNode> nodes;
  Wires outputs;
};

struct OnnxModel {
  std::vector<OnnxValue> values;
  OnnxGraph graph;
  Versions versions;
};

/// Keeps what the outputs need.
void dropDeadNodes(OnnxModel& model);

/// Visits the nodes, each after those of its subgraphs.
void forEachNode(const OnnxGraph& graph, const std::function<void(const OnnxNode&)>& visit);

}  // namespace dodiff::onnx_export
