#include "passes/specialize/narrow_weights.h"

#include <array>

#include <dodiff/matmul.h>

#include "graph/evaluate.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "ops/nn/block_mmul.h"
#include "ops/nn/convolution.h"
#include "ops/nn/packed_bits.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// A copy of a smaller weight is not worth avoiding.
constexpr int64_t kLeastElements = 1 << 13;

OpDef widening(const OpDef& product) {
  OpDef op = product;
  op.name = "widening_" + product.name;
  op.inferTypes = [](const InferContext&) { return DTypes{DType::f32}; };
  op.doDiff = nullptr;
  op.eval = [&product](const EvalContext& c) {
    Node plain = c.node();
    plain.op = &product;
    product.eval({plain, std::array{c.input(0), c.input(1).castTo(DType::f32)}, c.outputs(), evaluateRegion});
  };
  return op;
}

/// 0 if that is not known.
size_t bytesOf(const Type& type) { return type.isConcrete() ? elementCount(type.sizes()) * byteSize(type.dtype) : 0; }

bool isLargeAndNarrow(const Type& type) {
  const size_t width = byteSize(type.dtype);
  return type.dtype != DType::boolean && width <= 2 && bytesOf(type) >= kLeastElements * width;
}

/// Finds the *expansions*: values that follow from narrow weights alone, and take more memory than those.
class Expansions {
 public:
  explicit Expansions(const Graph& graph) : varies_(graph.valueCount()), sourceBytes_(graph.valueCount()) {
    const std::vector<bool> nodeVaries = dependsOnInputs(graph);
    for (NodeId id = 0; id < nodeVaries.size(); ++id) {
      const Node& node = graph.node(id);
      size_t source = 0;
      for (const ValueId input : node.inputs) source = std::max(source, sourceBytes_[input]);
      if (source == 0 && (node.is(kCast) || node.is(kUnpackBits)) && isLargeAndNarrow(graph.type(node.inputs[0])))
        source = bytesOf(graph.type(node.inputs[0]));
      for (const ValueId output : node.outputs) {
        varies_[output] = nodeVaries[id];
        if (!nodeVaries[id] && bytesOf(graph.type(output)) > source) sourceBytes_[output] = source;
      }
    }
  }

  /// Only nodes that vary are replaced, so new values do.
  bool varies(ValueId value) const { return value >= varies_.size() || varies_[value]; }
  bool has(ValueId value) const { return !varies(value) && sourceBytes_[value] > 0; }

  /// A copy of an expansion that is computed in each run. `copies` has those that one reader already has.
  SDVariable recomputed(Graph& graph, ValueId value, std::map<ValueId, SDVariable>& copies) const {
    if (!has(value)) return graph.handle(value);
    if (copies.contains(value)) return copies.at(value);
    const Node& node = graph.producer(value);
    Variables operands = mapped(node.inputs, [&](ValueId input) { return recomputed(graph, input, copies); });
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return has(input); }))
      operands[0] = applyOp(eachRun(), {operands[0], graph.handle(graph.inputs()[0])});
    for (size_t i = 0; const SDVariable& result : applyAll(*node.op, operands, node.attributes, node.regions))
      copies[node.outputs[i++]] = result;
    return copies.at(value);
  }

 private:
  std::vector<bool> varies_;
  std::vector<size_t> sourceBytes_;
};

/// The same elements before their cast to f32, if that and views are all that has happened to them.
SDVariable beforeCast(Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  Variables operands = graph.handles(node.inputs);
  if (node.is(kCast)) {
    return isHalf(operands[0].dataType()) || operands[0].dataType() == DType::i8 ? operands[0] : SDVariable();
  }
  if (!node.op->view) return {};
  operands[0] = beforeCast(graph, node.inputs[0]);
  return operands[0] ? applyOp(*node.op, operands, node.attributes) : SDVariable();
}

/// That kernel takes one packed matrix. It multiplies the padding too, which a wide dilation makes most of the work.
bool suitsWideningConv(const Site& conv) {
  constexpr int64_t kLargestDilation = 4;
  constexpr int64_t kLargestPad = 32;
  const auto isAtMost = [&](std::string_view list, int64_t limit) {
    return std::ranges::all_of(conv.attr<Sizes>(list), [=](int64_t item) { return item <= limit; });
  };
  return conv.attr<int64_t>("groups") == 1 && isAtMost("dilations", kLargestDilation) && isAtMost("pads", kLargestPad);
}

Variables asWideningProduct(const Site& site, const Expansions& expansions) {
  const bool isConv = site.is(kConv) && suitsWideningConv(site);
  if ((!isConv && !site.is(kMmul)) || site.arg().dataType() != DType::f32) return {};
  const NodeValues& inputs = site.node().inputs;
  const size_t narrow = isConv || expansions.varies(inputs[0]) ? 1 : 0;
  if (!expansions.varies(inputs[1 - narrow]) || !expansions.has(inputs[narrow])) return {};
  const SDVariable weights = beforeCast(site.graph(), inputs[narrow]);
  if (!weights || (!isConv && weights.rank() != 2)) return {};
  if (narrow == 1) return {applyOp(isConv ? wideningConv() : wideningMmul(), {site.arg(), weights}, site.attributes())};
  return {matrixTranspose(applyOp(wideningMmul(), {matrixTranspose(site.arg(1)), matrixTranspose(weights)}))};
}

Variables expandInEachRun(const Site& site, const Expansions& expansions) {
  const NodeValues& inputs = site.node().inputs;
  // That op's kernel keeps only a packed form of its weights.
  if (site.is(kBlockMmul) || !expansions.varies(site.node().outputs[0])) return {};
  if (std::ranges::none_of(inputs, [&](ValueId input) { return expansions.has(input); })) return {};
  std::map<ValueId, SDVariable> copies;
  return site.rebuild(
      mapped(inputs, [&](ValueId input) { return expansions.recomputed(site.graph(), input, copies); }));
}

}  // namespace

const OpDef& wideningMmul() {
  static const OpDef op = widening(kMmul);
  return op;
}

const OpDef& wideningConv() {
  static const OpDef op = widening(kConv);
  return op;
}

const OpDef& eachRun() {
  static const OpDef op{
      .name = "each_run",
      .traits = {.handlesHalves = true, .guardsSizes = true},
      .operands = {Role::data, Role::sizesOnly},
      .inferTypes = [](const InferContext& c) { return DTypes{c.dtype()}; },
      .inferShapes = sameShape,
      .view = [](const InferContext&, const Layout& layout, const Sizes&) { return layout; },
  };
  return op;
}

void keepWeightsNarrow(Graph& graph) {
  const auto isWeight = [&](const Node& node) {
    return (node.is(kVariable) || node.is(kConstant)) && isLargeAndNarrow(graph.type(node.outputs[0]));
  };
  if (graph.inputs().empty() || std::ranges::none_of(graph.nodes(), isWeight)) return;
  const Expansions expansions(graph);
  const std::array<Rule, 2> rules = {[&](const Site& site) { return asWideningProduct(site, expansions); },
                                     [&](const Site& site) { return expandInEachRun(site, expansions); }};
  rewrite(graph, rules);
}

}  // namespace dodiff
