#pragma once

// Low-rank adaptation (LoRA): a layer's weights W act as W + scale * B A, where A and B are thin and alone are trained.
// An adapter is ordinary nodes beside its layer. Only the names of its leaves mark it, so it lasts through any file.

#include "graph/model/model.h"
#include "passes/lora/layers.h"

namespace dodiff {

struct Adapter {
  int64_t rank() const { return a.shape()[0]; }

  /// [rank, in], [rank, in, kernel...] or [rank, rows].
  Tensor a;
  /// [out, rank], [out, rank, 1...] or [width, rank].
  Tensor b;
  double scale = 1;
  /// The rate at which training drops elements of the adapter's input. An embedding has none.
  double dropout = 0;
  bool isForEmbedding = false;
};

/// By module.
using Adapters = std::map<std::string, Adapter>;

/// An adapter that changes nothing yet. It is drawn as PEFT draws it.
Adapter initialAdapter(const Layer& layer, int64_t rank, uint64_t seed);

/// Those that the graph has.
Adapters adaptersOf(const Graph& graph, const Layers& layers);

/// Adds the adapters to their layers, and freezes all variables but those of adapters.
/// Throws if a layer has one already, or if the shapes do not fit.
Model withAdapters(const Model& model, const Layers& layers, const Adapters& adapters);

/// The base model.
Model withoutAdapters(const Model& model);

/// Adds each adapter's product to its layer's weights, and removes it. Quantized weights become floats.
Model withAdaptersMerged(const Model& model);

}  // namespace dodiff
