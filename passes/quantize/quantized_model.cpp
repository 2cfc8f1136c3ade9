// The new nodes have the forms that ONNX's quantizers write, so that other runtimes find their kernels for an export.

#include "passes/quantize/quantized_model.h"

#include <algorithm>
#include <cmath>

#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "graph/evaluate.h"
#include "graph/model/aliases.h"
#include "graph/model/model_copy.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "graph/walk.h"
#include "ops/nn/block_mmul.h"
#include "ops/nn/convolution.h"
#include "ops/nn/integer_products.h"
#include "ops/nn/packed_bits.h"
#include "ops/nn/quantization.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/tensor/gather.h"

namespace dodiff {
namespace {

Tensor transposedMatrix(const Tensor& matrix) {
  Graph graph;
  graph.setOutputs({graph.idOf(transpose(graph.handle(graph.addConstant(matrix))))});
  return evaluate(graph, {})[0];
}

class Quantizer {
 public:
  Quantizer(const Model& model, const QuantizerSettings& settings) : copy_(model), settings_(settings) {}

  Model run(std::span<const Candidate> candidates, const std::map<ValueId, Range>& ranges) {
    const Graph& old = copy_.old;
    const std::vector<bool> isDropped = droppedValues(candidates);
    const std::set<ValueId> layerResults = layerResultsOf(old, candidates);
    const auto isLayerResult = [&](ValueId value) { return layerResults.contains(value); };
    for (const Node& node : old.nodes()) {
      checkCancelled();
      if (isDropped[node.outputs[0]]) continue;
      if (!candidates.empty() && candidates[0].node == &node) {
        replace(candidates[0]);
        candidates = candidates.subspan(1);
      } else {
        // So integers flow from layer to layer. Other readers have no use for a rounded value.
        const bool isResidualSum = node.is(kAdd) && std::ranges::any_of(node.inputs, isLayerResult);
        const ValueIds operands = mapped(node.inputs, [&](ValueId input) {
          return isResidualSum || isLayerResult(input) ? graph().idOf(operand(input)) : copy_.copyOf(input);
        });
        copy_.copier.bind(node.outputs, graph().addCopy(old, node, operands).outputs);
      }
      for (const ValueId output : node.outputs) {
        if (ranges.contains(output)) rounded_[output] = roundedTo(ranges.at(output), operand(output));
      }
    }
    return copy_.finish();
  }

 private:
  struct Weights {
    SDVariable integers;
    SDVariable scales;
  };

  Graph& graph() const { return *copy_.graph; }
  SDVariable constant(const Tensor& tensor) const { return graph().handle(graph().addConstant(tensor)); }
  int64_t bits() const { return settings_.scheme == Quantization::int4Weights ? 4 : 8; }

  /// The weights that only the candidates read, with their aliases, casts and transposes.
  std::vector<bool> droppedValues(std::span<const Candidate> candidates) const {
    std::vector<size_t> uses = useCounts(copy_.old);
    std::vector<bool> isDropped(uses.size());
    for (const Candidate& candidate : candidates) {
      for (ValueId value = candidate.node->inputs[candidate.weightOperand()]; --uses[value] == 0;) {
        isDropped[value] = true;
        if (value == candidate.weight) break;
        value = copy_.old.producer(value).inputs[0];
      }
    }
    return isDropped;
  }

  SDVariable operand(ValueId value) const {
    return rounded_.contains(value) ? rounded_.at(value) : graph().handle(copy_.copyOf(value));
  }

  SDVariable roundedTo(const Range& range, const SDVariable& x) const {
    const SDVariable scale = constant(Tensor::scalar(range.scale()));
    const SDVariable zero = constant(Tensor::scalar(range.zeroPoint()));
    return castTo(dequantize(quantize(widened(x), scale, zero, {}), scale, zero, {}, DType::f32), x.dataType());
  }

  void replace(const Candidate& candidate) {
    const Node& node = *candidate.node;
    const ValueId old = node.outputs[0];
    const ScopedValue origin(graph().origin, node.origin);
    const SDVariable x = operand(node.inputs[1 - candidate.weightOperand()]);
    const SDVariable result =
        castTo(node.is(kGather) ? pickedRows(candidate, x) : product(candidate, x), copy_.old.type(old).dtype);
    if (copy_.old.names().isChosen(old)) result.rename(copy_.old.name(old));
    copy_.copier.bind(old, graph().idOf(result));
  }

  /// The layer that has the weight as its "weight". Of tied ones, the embedding comes first.
  std::optional<std::string> moduleAround(const Candidate& candidate) const {
    const std::vector<Alias>& aliases = copy_.old.names().aliasesOf(candidate.weight);
    std::string_view key = copy_.old.name(candidate.weight);
    if (!aliases.empty()) key = keyOf(candidate.node->is(kGather) ? aliases.front() : aliases.back());
    return key == keyIn(moduleOf(key), "weight") ? std::optional<std::string>(moduleOf(key)) : std::nullopt;
  }

  /// `round` gets the weight in f32, with a row for each filter, column of the product, or index.
  Weights weightsOf(const Candidate& candidate, const std::function<RoundedWeights(const Tensor&)>& round) {
    const bool isTransposed = candidate.isTransposed != candidate.node->is(kMmul);
    Weights& weights = weights_[{candidate.weight, isTransposed, candidate.node->op}];
    if (weights.integers) return weights;
    const std::string& name = copy_.old.name(candidate.weight);
    const Tensor values = candidate.valuesIn(copy_.old);
    if (!std::ranges::all_of(values.values<float>(), [](float x) { return std::isfinite(x); }))
      fail("the weight {:?} is not finite, so it cannot be quantized", name);
    const auto [integers, scales] = round(isTransposed ? transposedMatrix(values) : values);
    const std::optional<std::string> module = moduleAround(candidate);
    const auto named = [&](ValueId id, std::string stem, std::string_view parameter) {
      if (module) graph().names().setAliases(id, {{keyIn(*module, parameter)}});
      while (copy_.old.names().find(stem) || graph().names().find(stem)) stem += '_';
      return graph().handle(id).rename(stem);
    };
    return weights = {named(graph().addVariable(makeStoredVariable(integers)), name + "_quantized", "qweight"),
                      named(graph().addConstant(scales), name + "_scale", "scales")};
  }

  RoundedWeights inBlocks(const Tensor& rows) const {
    RoundedWeights rounded = roundByBlock(rows, settings_.blockSize, bits());
    if (bits() < 8) rounded.integers = packBits(rounded.integers, bits());
    return rounded;
  }

  SDVariable pickedRows(const Candidate& candidate, const SDVariable& indices) {
    if (bits() == 8) {
      const auto [integers, scales] = weightsOf(candidate, roundByRow);
      return castTo(gather(integers, indices, 0), DType::f32) * expandDims(gather(scales, indices, 0), {-1});
    }
    const auto [bytes, scales] = weightsOf(candidate, [&](const Tensor& rows) {
      RoundedWeights rounded = inBlocks(rows);
      rounded.integers = rounded.integers.reshape({rows.shape()[0], rounded.integers.size() / rows.shape()[0]});
      return rounded;
    });
    const int64_t padded = 2 * typeOf(bytes).sizes()[1];
    const SDVariable table = unpackBits(bytes, {bits(), padded});
    const SDVariable rows =
        gather(dequantize(table, scales, scalarLike(table, 8), {1, settings_.blockSize}, DType::f32), indices, 0);
    const int64_t width = copy_.old.type(candidate.node->inputs[0]).sizes()[1];
    return width == padded ? rows : stridedSlice(rows, {0}, {width}, {1}, {-1});
  }

  SDVariable product(const Candidate& candidate, const SDVariable& x) {
    const Node& node = *candidate.node;
    const bool isConv = node.is(kConv);
    if (!isConv && settings_.hasBlocks()) {
      const auto [codes, scales] = weightsOf(candidate, [&](const Tensor& rows) { return inBlocks(rows); });
      const int64_t depth = copy_.old.type(node.inputs[1]).sizes()[0];
      return blockMmul(widened(x), codes, scales, {}, {depth, settings_.blockSize, bits(), settings_.roundInputs});
    }
    const auto [integers, scales] = weightsOf(candidate, [&](const Tensor& rows) {
      RoundedWeights rounded = roundByRow(rows);
      if (!isConv) rounded.integers = transposedMatrix(rounded.integers);
      return rounded;
    });
    const SDVariable zero = scalarLike(integers, 0);
    const bool sumsFit = cannotOverflow(termsOfSums(integers.getShape(), isConv));
    if (settings_.scheme != Quantization::dynamicInt8 || !sumsFit) {
      return applyOp(*node.op, {widened(x), dequantize(integers, scales, zero, {isConv ? 0 : 1}, DType::f32)},
                     node.attributes);
    }
    Variables& input = dynamicInputs_[graph().idOf(x)];
    if (input.empty()) input = applyAll(kDynamicQuantize, {widened(x)});
    const SDVariable sums =
        applyOp(isConv ? kIntegerConv : kIntegerMmul, {input[0], integers, input[2], zero}, node.attributes);
    return castTo(sums, DType::f32) * (input[1] * (isConv ? beforeOnes(scales, integers.rank() - 2) : scales));
  }

  ModelCopy copy_;
  const QuantizerSettings& settings_;
  /// By the old value.
  std::map<ValueId, SDVariable> rounded_;
  /// By the old weight, whether it was transposed, and the op that reads it.
  std::map<std::tuple<ValueId, bool, const OpDef*>, Weights> weights_;
  /// The results of `dynamic_quantize`, by its operand.
  std::map<ValueId, Variables> dynamicInputs_;
};

}  // namespace

bool shrinks(const Graph& graph, const Candidate& candidate, const QuantizerSettings& settings) {
  const Node& node = *candidate.node;
  const bool isInt4 = settings.scheme == Quantization::int4Weights;
  if (node.is(kConv) || (node.is(kMmul) && !settings.hasBlocks())) return true;
  const int64_t depth = graph.type(node.inputs[candidate.weightOperand()]).sizes()[node.is(kGather) ? 1 : 0];
  const BlockFormat row{depth, node.is(kMmul) || isInt4 ? settings.blockSize : depth, isInt4 ? 4 : 8};
  const size_t bytes = row.bytesOf(row.paddedDepth()) + (row.blocks() * sizeof(float));
  return bytes < depth * byteSize(graph.type(candidate.weight).dtype);
}

Model quantizedModel(const Model& model, std::span<const Candidate> candidates, const QuantizerSettings& settings,
                     const std::map<ValueId, Range>& ranges) {
  return Quantizer(model, settings).run(candidates, ranges);
}

}  // namespace dodiff
