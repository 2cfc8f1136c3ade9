#include "passes/lora/adapters.h"

#include <algorithm>
#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/arrange.h>
#include <dodiff/cnn.h>
#include <dodiff/indexing.h>
#include <dodiff/init.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/random.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/evaluate.h"
#include "graph/model/model_copy.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/random.h"
#include "graph/walk.h"
#include "ops/math/random.h"
#include "ops/nn/convolution.h"
#include "ops/support/known_ops.h"
#include "passes/compose/replace.h"

namespace dodiff {
namespace {

/// The shapes of A and B.
std::pair<Sizes, Sizes> adapterSizes(const Layer& layer, int64_t rank) {
  if (layer.kind == LayerKind::embedding) return {{rank, layer.sizes[0]}, {layer.sizes[1], rank}};
  return {joined(Sizes{rank}, partOf(layer.sizes, 1)),
          joined(Sizes{layer.sizes[0], rank}, Sizes(layer.sizes.size() - 2, 1))};
}

/// An adapter's small steps would be lost in 16 bits.
DType adapterType(const Graph& graph, const Layer& layer) {
  return graph.type(layer.calls[0].result).dtype == DType::f64 ? DType::f64 : DType::f32;
}

/// What the layer makes of x with these weights, which have PyTorch's layout.
SDVariable applyLayer(LayerKind kind, const Node& node, const SDVariable& x, const SDVariable& weights) {
  if (kind == LayerKind::embedding) return gather(weights, x, 0);
  if (kind == LayerKind::linear) return mmul(castTo(x, weights.dataType()), transpose(weights));
  Attributes window = kConv.attributes;
  for (const auto& [name, value] : node.attributes) {
    if (name != "to") window.set(name, value);
  }
  return applyOp(kConv, {castTo(x, weights.dataType()), weights}, window);
}

void checkFits(const std::string& module, const Layer& layer, const Adapter& adapter) {
  const auto [a, b] = adapterSizes(layer, adapter.a.rank() > 0 ? std::max<int64_t>(adapter.rank(), 1) : 1);
  if (adapter.a.shape() == a && adapter.b.shape() == b) return;
  fail("the adapter for {:?} has an A of {} and a B of {}, but weights of {} need {} and {}", module,
       toString(adapter.a.shape()), toString(adapter.b.shape()), toString(layer.sizes), toString(a), toString(b));
}

/// Returns the sum that is to replace each result of the layer.
std::vector<Replacement> addAdapter(Graph& graph, const std::string& module, const Layer& layer,
                                    const Adapter& adapter) {
  const AdapterNames names(module, layer.kind);
  if (graph.names().find(names.a)) fail("{:?} has an adapter already; merge that one first", module);
  checkFits(module, layer, adapter);
  const DType dtype = adapterType(graph, layer);
  const auto variable = [&](const std::string& name, const Tensor& value) {
    return graph.handle(graph.addVariable(makeStoredVariable(value.castTo(dtype)))).rename(name);
  };
  const auto number = [&](const std::string& name, double value) {
    return graph.handle(graph.addConstant(Tensor::full(dtype, {}, value))).rename(name);
  };
  const bool isEmbedding = layer.kind == LayerKind::embedding;
  const SDVariable a = variable(names.a, adapter.a);
  const SDVariable b = variable(names.b, adapter.b);
  const SDVariable scale = number(names.scale, adapter.scale);
  const SDVariable rate = adapter.dropout > 0 && !isEmbedding ? number(names.dropout, adapter.dropout) : SDVariable();

  return mapped(layer.calls, [&](const LayerCall& call) {
    const ScopedValue origin(graph.origin, Origin{module + ".lora"});
    SDVariable x = graph.handle(call.input);
    if (rate) x = dropoutIf(isTraining(x), castTo(x, dtype), rate).values;
    const SDVariable thin = applyLayer(layer.kind, graph.node(call.node), x, isEmbedding ? transpose(a) : a) * scale;
    const SDVariable change = layer.kind == LayerKind::convolution ? cnn::conv(thin, b) : mmul(thin, transpose(b));
    const SDVariable base = graph.handle(call.result);
    return Replacement{call.result, graph.idOf(base + castTo(change, base.dataType()))};
  });
}

/// Folds adapters into the weights of a draft.
class Merger {
 public:
  explicit Merger(Model& draft) : draft_(draft), graph_(*draft.graph), readers_(consumers(graph_)) {}

  Model run(const Layers& layers, const Adapters& adapters) {
    std::map<ValueId, Value> changed;
    std::vector<Replacement> replacements;
    for (const auto& [module, adapter] : adapters) {
      checkCancelled();
      const Layer& layer = layers.at(module);
      const bool isInPlace = isFloat(graph_.type(layer.weight).dtype) && readsAlone(layer, layer.weight);
      const Tensor merged = mergedWeights(layer, adapter, isInPlace);
      if (isInPlace) changed[layer.weight] = leafLike(graph_.value(layer.weight), merged);
      const SDVariable weights = isInPlace ? SDVariable() : addWeights(module, layer, merged);
      for (const LayerCall& call : layer.calls) {
        const ScopedValue origin(graph_.origin, graph_.node(call.node).origin);
        const SDVariable result =
            weights ? applyLayer(layer.kind, graph_.node(call.node), graph_.handle(call.input), weights)
                    : graph_.handle(call.result);
        replacements.push_back({call.adapted.value(), graph_.idOf(result)});
      }
    }
    graph_.setLeaves(changed);
    return withReplaced(draft_, replacements, Unneeded::opsAndWeights);
  }

 private:
  /// Whether the value leads to the layer's nodes and nowhere else.
  bool readsAlone(const Layer& layer, ValueId value) const {
    const auto leadsToLayer = [&](NodeId id) {
      if (std::ranges::count(layer.calls, id, &LayerCall::node) > 0) return true;
      const Node& reader = graph_.node(id);
      return (reader.is(kIdentity) || reader.is(kCast) || reader.is(kPermute)) && readsAlone(layer, reader.outputs[0]);
    };
    return std::ranges::all_of(readers_[value], leadsToLayer);
  }

  /// In the type and layout of the stored weight, or else in those of the layer.
  Tensor mergedWeights(const Layer& layer, const Adapter& adapter, bool asStored) const {
    Graph scratch;
    const auto matrix = [&](const Tensor& values) {
      const int64_t rows = values.shape()[0];
      return scratch.handle(scratch.addConstant(values.reshape({rows, values.size() / rows}).castTo(DType::f64)));
    };
    const SDVariable product = mmul(matrix(adapter.b) * adapter.scale, matrix(adapter.a));
    const SDVariable change = layer.kind == LayerKind::embedding ? transpose(product) : reshape(product, layer.sizes);
    const SDVariable merged = castTo(realWeights(graph_, layer, scratch), DType::f64) + change;
    const bool transposes = asStored && layer.isTransposed != (layer.kind == LayerKind::linear);
    const DType dtype = graph_.type(asStored ? layer.weight : layer.calls[0].result).dtype;
    scratch.setOutputs({scratch.idOf(castTo(transposes ? transpose(merged) : merged, dtype))});
    return evaluate(scratch, {})[0];
  }

  /// For a layer whose weights were quantized, or are shared with another.
  SDVariable addWeights(const std::string& module, const Layer& layer, const Tensor& values) {
    Names& names = graph_.names();
    const std::string name = module + ".weight";
    std::vector<Alias> others = names.aliasesOf(layer.weight);
    std::erase_if(others, [&](const Alias& alias) { return alias.name == name; });
    names.setAliases(layer.weight, others);
    const ValueId weights = graph_.addVariable(makeStoredVariable(values));
    names.choose(weights, names.unused(name));
    draft_.frozen.insert(weights);
    return graph_.handle(weights);
  }

  Model& draft_;
  Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
};

}  // namespace

Adapter initialAdapter(const Layer& layer, int64_t rank, uint64_t seed) {
  const auto [a, b] = adapterSizes(layer, rank);
  if (layer.kind == LayerKind::embedding)
    return {.a = Tensor::zeros(DType::f32, a), .b = init::normal(0, 1)(b, seed), .isForEmbedding = true};
  const double bound = 1 / std::sqrt(elementCount(partOf(a, 1)));
  return {init::uniform(-bound, bound)(a, seed), Tensor::zeros(DType::f32, b)};
}

Adapters adaptersOf(const Graph& graph, const Layers& layers) {
  const auto leaf = [&](const std::string& name) {
    const Value& value = graph.value(graph.resolve(VariableRef(name)));
    if (!value.variable && !value.constant) fail("{:?} is neither a variable nor a constant", name);
    return contentsOf(value);
  };
  Adapters adapters;
  std::set<std::string> matrices;
  for (const auto& [module, layer] : layers) {
    const AdapterNames names(module, layer.kind);
    if (!layer.calls[0].adapted) continue;
    const double dropout = graph.names().find(names.dropout) ? leaf(names.dropout).item<double>() : 0;
    adapters[module] = {leaf(names.a), leaf(names.b), leaf(names.scale).item<double>(), dropout,
                        layer.kind == LayerKind::embedding};
    checkFits(module, layer, adapters[module]);
    matrices.insert({names.a, names.b});
  }
  const std::vector<size_t> uses = useCounts(graph);
  for (const ValueId variable : leaves(graph, kVariable)) {
    const std::string& name = graph.name(variable);
    if (isAdapterName(name) && uses[variable] > 0 && !matrices.contains(name))
      fail("the adapter {:?} is not added to any layer", name);
  }
  return adapters;
}

Model withAdapters(const Model& model, const Layers& layers, const Adapters& adapters) {
  Model draft = draftOf(model);
  Graph& graph = *draft.graph;
  for (const ValueId variable : leaves(graph, kVariable)) {
    if (!isAdapterName(graph.name(variable))) draft.frozen.insert(variable);
  }
  std::vector<Replacement> sums;
  {
    const ScopedValue scope(graph.scope, std::string());
    for (const auto& [module, adapter] : adapters)
      sums = joined(std::move(sums), addAdapter(graph, module, layers.at(module), adapter));
  }
  return withReplaced(draft, sums);
}

Model withoutAdapters(const Model& model) {
  const Graph& graph = *model.graph;
  const Layers layers = layersOf(graph);
  std::vector<Replacement> bases;
  for (const auto& [module, adapter] : adaptersOf(graph, layers)) {
    const Layer& layer = layers.at(module);
    for (const LayerCall& call : layer.calls) bases.push_back({call.adapted.value(), call.result});
  }
  return withReplaced(draftOf(model), bases, Unneeded::opsAndWeights);
}

Model withAdaptersMerged(const Model& model) {
  const Layers layers = layersOf(*model.graph);
  const Adapters adapters = adaptersOf(*model.graph, layers);
  if (adapters.empty()) fail("the model has no adapter to merge");
  Model draft = draftOf(model);
  return Merger(draft).run(layers, adapters);
}

}  // namespace dodiff
