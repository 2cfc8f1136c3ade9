#pragma once

// The layers of a graph that can take a low-rank adapter, under the names that PyTorch has for their modules.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

enum class LayerKind : uint8_t { linear, convolution, embedding };

/// One use of a layer: `result` is a linear function of `input`, or the rows that it picks.
struct LayerCall {
  ValueId input;
  ValueId result;
  /// The matmul, convolution or gather. For a product of integers, `input` and `result` are the floats around it.
  NodeId node;
  /// The sum of the result and an adapter's, if it has one.
  std::optional<ValueId> adapted = {};
};

struct Layer {
  LayerKind kind;
  /// The variable or constant that holds the weights, which may be quantized.
  ValueId weight;
  /// Whether the nodes read its transpose.
  bool isTransposed;
  /// Whether a checkpoint holds its matrix as [in, out], as GPT-2's does.
  bool isFanInFanOut;
  /// As PyTorch's module has them: [out, in], [out, in, kernel...] or [rows, width].
  Sizes sizes;
  std::vector<LayerCall> calls;
};

/// By the module's path, such as "model.layers.0.self_attn.q_proj": the weight's name or alias without its ending.
/// An adapter's name has the last word, since a file may have dropped that of a tied weight.
using Layers = std::map<std::string, Layer>;

/// Without those of adapters, and without grouped convolutions.
Layers layersOf(const Graph& graph);

/// The modules whose path, or an end of it, or whose weight or node matches. Throws if there are none.
std::vector<std::string> modulesMatching(const std::string& pattern, const Graph& graph, const Layers& layers);

/// The weights as floats, in PyTorch's layout, as a value of `scratch`.
SDVariable realWeights(const Graph& graph, const Layer& layer, Graph& scratch);

/// The names of an adapter's leaves. Those of the two matrices are PEFT's, as are their layouts.
struct AdapterNames {
  AdapterNames(const std::string& module, LayerKind kind);

  std::string a;
  std::string b;
  std::string scale;
  std::string dropout;
};

/// Whether it is one of those.
bool isAdapterName(const std::string& name);

}  // namespace dodiff
