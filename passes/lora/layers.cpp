#include "passes/lora/layers.h"

#include <algorithm>

#include <dodiff/arrange.h>
#include <dodiff/logic.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/model/patterns.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "ops/nn/block_mmul.h"
#include "ops/nn/convolution.h"
#include "ops/nn/integer_products.h"
#include "ops/nn/quantization.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"

namespace dodiff {
namespace {

size_t weightOperandOf(const Node& node) { return node.is(kGather) ? 0 : 1; }

/// The way from a node's operand back to the weight, through other names, casts, transposes and dequantization.
struct WeightPath {
  static std::optional<WeightPath> from(const Graph& graph, ValueId operand) {
    WeightPath path{operand};
    for (;; path.leaf = graph.producer(path.leaf).inputs[0]) {
      const Node& step = graph.producer(path.leaf);
      const bool isStored = step.is(kVariable) || step.is(kConstant);
      // Where a weight is renamed by an identity, that name is the layer's.
      if (isStored || (step.is(kIdentity) && graph.names().isChosen(path.leaf))) {
        path.names.push_back({graph.name(path.leaf), path.isTransposed});
        for (const Alias& alias : graph.names().aliasesOf(path.leaf))
          path.names.push_back({alias.name, alias.isTransposed != path.isTransposed});
      }
      if (isStored) return path;
      const bool transposes = step.is(kPermute) && step.attributes.get<Sizes>("axes") == Sizes{1, 0};
      if (!transposes && !step.is(kIdentity) && !step.is(kCast) && !step.is(kDequantize) && !step.is(kUnpackBits))
        return std::nullopt;
      path.isTransposed = path.isTransposed != transposes;
    }
  }

  ValueId leaf;
  bool isTransposed = false;
  /// All names along the way, each with whether the operand is the transpose of what has that name.
  std::vector<Alias> names = {};
};

std::string_view withoutEnding(std::string_view name) {
  if (constexpr std::string_view kQuantized = "_quantized"; name.ends_with(kQuantized))
    name.remove_suffix(kQuantized.size());
  for (const std::string_view ending : {".weight", ".qweight", "/weight", "/kernel"}) {
    if (name.ends_with(ending)) return name.substr(0, name.size() - ending.size());
  }
  return name;
}

/// A tied weight has a name for each of its modules. The node's own name then tells which of them this is.
Alias bestName(const std::vector<Alias>& names, const std::string& node) {
  const auto merit = [&](const Alias& alias) {
    const std::string_view module = withoutEnding(alias.name);
    if (alias.name.find_first_of("./", module.size()) == std::string::npos) return 0;
    return node.find(module.substr(module.find_last_of("./") + 1)) == std::string::npos ? 1 : 2;
  };
  return *std::ranges::max_element(names, {}, merit);
}

class LayerFinder {
 public:
  explicit LayerFinder(const Graph& graph) : graph_(graph), readers_(consumers(graph)) {}

  Layers run() {
    for (NodeId id = 0; id < graph_.nodes().size(); ++id) {
      const Node& node = graph_.node(id);
      if (node.origin.gradient) continue;
      if (node.is(kMmul) || node.is(kBlockMmul)) add(LayerKind::linear, {node.inputs[0], node.outputs[0], id});
      if (node.is(kConv)) add(LayerKind::convolution, {node.inputs[0], node.outputs[0], id});
      if (node.is(kIntegerMmul)) addIntegerProduct(LayerKind::linear, id);
      if (node.is(kIntegerConv)) addIntegerProduct(LayerKind::convolution, id);
      if (node.is(kGather) && node.attributes.get<int64_t>("axis") == 0)
        add(LayerKind::embedding, {node.inputs[1], node.outputs[0], id});
    }
    // A weight that is read in two ways makes two layers. One that has an adapter keeps its name.
    std::ranges::stable_partition(found_, [](const auto& found) { return found.second.calls[0].adapted.has_value(); });
    const auto keyOf = [](const Layer& layer) {
      return std::tuple(layer.kind, layer.weight, layer.isTransposed, layer.calls[0].adapted.has_value());
    };
    Layers layers;
    for (const auto& [stem, layer] : found_) {
      std::string module = stem;
      for (int number = 1; layers.contains(module) && keyOf(layers.at(module)) != keyOf(layer); ++number)
        module = fmt::format("{}_{}", stem, number);
      if (const auto [entry, isNew] = layers.emplace(module, layer); !isNew)
        entry->second.calls.push_back(layer.calls[0]);
    }
    return layers;
  }

 private:
  /// The name of the adapter's B, if the value is the result of an adapter.
  std::optional<std::string> adapterBehind(ValueId value) const {
    while (graph_.producer(value).is(kCast) || graph_.producer(value).is(kIdentity))
      value = graph_.producer(value).inputs[0];
    const Node& node = graph_.producer(value);
    if (!node.is(kMmul) && !node.is(kConv)) return std::nullopt;
    const std::optional<WeightPath> path = WeightPath::from(graph_, node.inputs[1]);
    return path && isAdapterName(graph_.name(path->leaf)) ? std::optional(graph_.name(path->leaf)) : std::nullopt;
  }

  /// Finds the sum with an adapter's result, and returns that adapter's module. A cast or a name may lie before it.
  std::optional<std::string> findAdapter(LayerKind kind, LayerCall& call, ValueId value) const {
    const std::string ending = AdapterNames("", kind).b;
    for (const NodeId id : readers_[value]) {
      const Node& reader = graph_.node(id);
      if (reader.is(kCast) || reader.is(kIdentity)) {
        if (std::optional<std::string> module = findAdapter(kind, call, reader.outputs[0])) return module;
      } else if (reader.is(kAdd)) {
        const std::string b = adapterBehind(reader.inputs[reader.inputs[0] == value ? 1 : 0]).value_or("");
        if (!b.ends_with(ending)) continue;
        call.adapted = reader.outputs[0];
        return b.substr(0, b.size() - ending.size());
      }
    }
    return std::nullopt;
  }

  /// One of a dynamically quantized input, whose sums are then cast and multiplied by the two scales.
  void addIntegerProduct(LayerKind kind, NodeId id) {
    const Node& quantizer = graph_.producer(graph_.node(id).inputs[0]);
    if (!quantizer.is(kDynamicQuantize)) return;
    const auto isInputScale = [&](ValueId value) { return value == quantizer.outputs[1]; };
    for (ValueId result = graph_.node(id).outputs[0]; readers_[result].size() == 1;) {
      const Node& next = graph_.node(readers_[result][0]);
      if (!next.is(kCast) && !next.is(kMul)) return;
      result = next.outputs[0];
      const auto precedes = [&](ValueId value) { return value <= quantizer.outputs.back(); };
      if (std::ranges::any_of(reachedInputs(graph_, {&result, 1}, precedes), isInputScale))
        return add(kind, {quantizer.inputs[0], result, id});
    }
  }

  std::optional<Sizes> sizesOf(LayerKind kind, const Node& node) const {
    const Type& type = graph_.type(node.inputs[weightOperandOf(node)]);
    if (!type.isConcrete()) return std::nullopt;
    const Sizes sizes = type.sizes();
    if (elementCount(sizes) == 0) return std::nullopt;
    if (node.is(kBlockMmul)) return Sizes{sizes[0], node.attributes.get<int64_t>("depth")};
    if (kind == LayerKind::convolution)
      return node.attributes.get<int64_t>("groups") == 1 ? std::optional(sizes) : std::nullopt;
    if (sizes.size() != 2) return std::nullopt;
    return kind == LayerKind::linear ? Sizes{sizes[1], sizes[0]} : sizes;
  }

  void add(LayerKind kind, LayerCall call) {
    const Node& node = graph_.node(call.node);
    const std::optional<WeightPath> path = WeightPath::from(graph_, node.inputs[weightOperandOf(node)]);
    if (!path || !isFloat(graph_.type(call.result).dtype)) return;
    const std::optional<Sizes> sizes = sizesOf(kind, node);
    const Alias name = bestName(path->names, graph_.originOf(node).source);
    if (!sizes || isAdapterName(name.name)) return;

    const bool isFanInFanOut = node.is(kMmul) && name.name.ends_with(".weight") && !name.isTransposed;
    const std::string module = findAdapter(kind, call, call.result).value_or(std::string(withoutEnding(name.name)));
    found_.emplace_back(module, Layer{kind, path->leaf, path->isTransposed, isFanInFanOut, *sizes, {call}});
  }

  const Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
  /// A layer for each call.
  std::vector<std::pair<std::string, Layer>> found_;
};

/// An adapter around the other readers alone would change only a part of what the weight does.
void refuseCaptured(const std::string& pattern, const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (!node.op->traits.controlFlow) continue;
    for (const ValueId operand : node.inputs) {
      const std::optional<WeightPath> path = WeightPath::from(graph, operand);
      const auto isNamed = [&](const Alias& name) { return matchesPattern(pattern, name.name); };
      if (!path || graph.type(path->leaf).sizes().size() < 2 || std::ranges::none_of(path->names, isNamed)) continue;
      fail("{:?} matches {:?}, which is read inside {}; an adapter needs a layer outside of branches and loops",
           pattern, graph.name(path->leaf), graph.describe(node));
    }
  }
}

/// A product's result is linear in its sums. So for a scale of 1 on the input, it makes floats of the weights too.
SDVariable realIntegerWeights(const Graph& graph, const LayerCall& call, GraphCopier& copier, Graph& scratch) {
  const Node& node = graph.node(call.node);
  const Variables operands = scratch.handles(copier.copyUpTo(ValueIds{node.inputs[1], node.inputs[3]}));
  // The results of a convolution have the filters along axis 1.
  const auto swapFirstAxes = [&](const SDVariable& x) {
    Sizes axes(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::swap(axes[0], axes[1]);
    return permute(x, axes);
  };
  const SDVariable integers = centred(operands[0], operands[1]);
  copier.bind(node.outputs[0], scratch.idOf(node.is(kIntegerConv) ? swapFirstAxes(integers) : integers));
  copier.bind(graph.producer(node.inputs[0]).outputs[1], scratch.addConstant(Tensor::scalar(1.0F)));
  return swapFirstAxes(scratch.handle(copier.copyUpTo({&call.result, 1})[0]));
}

}  // namespace

Layers layersOf(const Graph& graph) { return LayerFinder(graph).run(); }

std::vector<std::string> modulesMatching(const std::string& pattern, const Graph& graph, const Layers& layers) {
  refuseCaptured(pattern, graph);
  std::vector<std::string> found;
  for (const auto& [module, layer] : layers) {
    const auto isNodeNamed = [&](const LayerCall& call) {
      return matchesPattern(pattern, graph.node(call.node).origin.source);
    };
    const auto isNamed = [&](const std::string& name) { return matchesPattern(pattern, name); };
    const std::array names = {module, module + ".weight", graph.name(layer.weight)};
    const bool isEnd = module.ends_with('.' + pattern) || module.ends_with('/' + pattern);
    if (isEnd || std::ranges::any_of(names, isNamed) || std::ranges::any_of(layer.calls, isNodeNamed))
      found.push_back(module);
  }
  if (!found.empty()) return found;
  const std::vector<std::string> modules = mapped(layers, [](const auto& layer) { return layer.first; });
  std::string hint = nearestNames(pattern, modules);
  if (hint.empty() && !modules.empty())
    hint = fmt::format("; they have paths such as {:?}", modules[modules.size() / 2]);
  fail("no matmul, convolution or embedding has a weight that matches {:?}{}", pattern, hint);
}

SDVariable realWeights(const Graph& graph, const Layer& layer, Graph& scratch) {
  const LayerCall& call = layer.calls[0];
  const Node& node = graph.node(call.node);
  GraphCopier copier(graph, scratch);
  if (node.is(kIntegerMmul) || node.is(kIntegerConv)) return realIntegerWeights(graph, call, copier, scratch);
  if (node.is(kBlockMmul)) {
    const Variables operands = scratch.handles(copier.copyUpTo(partOf(node.inputs, 1)));
    // The scales have the input's type, which is all that is asked of it.
    return transpose(blockWeights({node, joined(Variables{operands[1]}, operands)}));
  }
  const SDVariable weights = scratch.handle(copier.copyUpTo({&node.inputs[weightOperandOf(node)], 1})[0]);
  return layer.kind == LayerKind::linear ? transpose(weights) : weights;
}

AdapterNames::AdapterNames(const std::string& module, LayerKind kind)
    : a(module + (kind == LayerKind::embedding ? ".lora_embedding_A" : ".lora_A.weight")),
      b(module + (kind == LayerKind::embedding ? ".lora_embedding_B" : ".lora_B.weight")),
      scale(module + ".lora_scale"),
      dropout(module + ".lora_dropout") {}

bool isAdapterName(const std::string& name) {
  return std::ranges::any_of(std::array{LayerKind::linear, LayerKind::embedding}, [&](LayerKind kind) {
    const AdapterNames endings("", kind);
    return name.ends_with(endings.a) || name.ends_with(endings.b) || name.ends_with(endings.scale) ||
           name.ends_with(endings.dropout);
  });
}

}  // namespace dodiff
