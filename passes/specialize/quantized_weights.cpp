#include "passes/specialize/quantized_weights.h"

#include <array>

#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "graph/walk.h"
#include "ops/nn/block_mmul.h"
#include "ops/nn/convolution.h"
#include "ops/nn/packed_bits.h"
#include "ops/nn/quantization.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/tensor/gather.h"
#include "passes/rewrite/rewrite.h"
#include "passes/specialize/transposed_weights.h"

namespace dodiff {
namespace {

/// Whether it is a variable or a constant, perhaps unpacked or renumbered.
bool isStored(const SDVariable& x) {
  const Graph& graph = Graph::of(x);
  const Node* node = &graph.producer(graph.idOf(x));
  while (node->op->view || node->is(kUnpackBits)) node = &graph.producer(node->inputs[0]);
  return (node->is(kVariable) || node->is(kConstant)) && typeOf(x).isConcrete();
}

/// For a `dequantize` node on stored bytes.
std::optional<Dequantized> quantizedWeightsOf(const SDVariable& x) {
  std::optional<Dequantized> found = Dequantized::of(x);
  if (!found || !isStored(found->integers) || !isStored(found->scale) || !isStored(found->zero)) return std::nullopt;
  return byteSize(found->integers.dataType()) == 1 && elementCount(x.getShape()) != 0 ? found : std::nullopt;
}

bool isSymmetric(const Dequantized& weights) {
  return weights.integers.dataType() == DType::i8 && isAllZero(weights.zero);
}

/// The codes of `block_mmul` for integers that have a row for each column of the product.
SDVariable codesOf(const SDVariable& rows, const BlockFormat& format, int64_t offset) {
  const SDVariable codes =
      nn::pad(castTo(rows, DType::u8) + offset, {0}, {format.paddedDepth() - format.depth}, {.axes = {-1}});
  if (format.bits == 8) return reshape(codes, {-1, format.blocks(), format.blockSize});
  const SDVariable pairs = reshape(codes, {-1, format.blocks(), format.blockSize / 2, 2});
  return component(pairs, 0) + (component(pairs, 1) * 16);
}

Variables asBlockProduct(const Site& site) {
  constexpr int64_t kCodesInWord = 8;
  // Any size would do for a scale that serves a whole column.
  constexpr int64_t kSizeOfRepeatedBlocks = 64;
  if (!site.is(kMmul) || site.arg().dataType() == DType::f64) return {};
  const auto [matrix, isTransposed] = MatrixView::of(site.graph(), site.node().inputs[1]);
  const std::optional<Dequantized> weights = quantizedWeightsOf(site.graph().handle(matrix));
  if (!weights || weights->integers.rank() != 2 || weights->scale.dataType() != site.arg().dataType()) return {};
  const bool hasBlocks = weights->blockSize > 0;
  if (weights->blockSize % kCodesInWord != 0) return {};

  // Blocks lie along the depth, and other scales across it. One scale leaves the choice, and a gradient then takes the
  // depth of its forward product, so that both read the same codes.
  const int64_t summedAxis = isTransposed ? 1 : 0;
  int64_t depthAxis = site.node().origin.gradient ? 1 - summedAxis : summedAxis;
  if (weights->axis) depthAxis = hasBlocks ? *weights->axis : 1 - *weights->axis;
  const auto byColumn = [&](const SDVariable& x) { return depthAxis == 1 ? x : transpose(x); };
  const SDVariable rows = byColumn(weights->integers);
  const Sizes sizes = typeOf(rows).sizes();
  const int64_t wholeDepth = (sizes[1] + kCodesInWord - 1) / kCodesInWord * kCodesInWord;
  const BlockFormat format{.depth = sizes[1],
                           .blockSize = std::min(hasBlocks ? weights->blockSize : kSizeOfRepeatedBlocks, wholeDepth),
                           .bits = hasFourBits(weights->integers) ? 4 : 8,
                           .transposed = depthAxis != summedAxis};
  const auto forEachBlock = [&](const SDVariable& x) {
    const SDVariable lined = isSingle(x) ? reshape(x, {}) : hasBlocks ? byColumn(x) : expandDims(x, {1});
    return broadcastTo(castTo(lined, site.arg().dataType()), Shape{sizes[0], format.blocks()});
  };
  const int64_t offset = rows.dataType() == DType::i8 ? 1 << (format.bits - 1) : 0;
  const SDVariable zeros = isSymmetric(*weights) ? SDVariable() : forEachBlock(weights->zero) + offset;
  return {blockMmul(site.arg(), codesOf(rows, format, offset), forEachBlock(weights->scale), zeros, format)};
}

Variables scaleAfterConvolution(const Site& site) {
  if (!site.is(kConv) || site.arg().dataType() != DType::f32) return {};
  const std::optional<Dequantized> weights = quantizedWeightsOf(site.arg(1));
  if (!weights || !isSymmetric(*weights) || weights->axis.value_or(0) != 0 || weights->blockSize > 0) return {};
  const SDVariable sums = site.rebuild({site.arg(), castTo(weights->integers, DType::f32)})[0];
  return {sums * spreadOver(castTo(weights->scale, DType::f32), sums, {1})};
}

Variables gatherFirst(const Site& site) {
  if (!site.is(kGather) || !site.arg().hasRank() || !site.arg(1).hasRank()) return {};
  const auto axis = static_cast<int64_t>(normalizeAxis(site.attr<int64_t>("axis"), site.arg().rank()));
  const auto picked = [&](const SDVariable& x) { return gather(x, site.arg(1), axis); };
  const Node& node = site.graph().producer(site.node().inputs[0]);
  if (node.is(kCast) || node.is(kUnpackBits)) {
    const SDVariable narrow = site.graph().handle(node.inputs[0]);
    const bool widens =
        node.is(kCast) ? byteSize(narrow.dataType()) < byteSize(site.arg().dataType()) : axis + 1 < narrow.rank();
    return widens && isStored(narrow) ? applyAll(*node.op, {picked(narrow)}, node.attributes) : Variables{};
  }

  const std::optional<Dequantized> weights = quantizedWeightsOf(site.arg());
  if (!weights) return {};
  const int64_t scaled = weights->axis.value_or(0);
  const DType to = site.arg().dataType();
  if (weights->axis == axis) {
    const SDVariable indices = castTo(site.arg(1), DType::i64);
    const SDVariable positions = where(indices < 0, indices + sizeAt(weights->integers, axis), indices);
    const auto own = [&](const SDVariable& x) {
      if (isSingle(x)) return reshape(x, {});
      if (weights->blockSize > 0) return gather(x, positions / weights->blockSize, axis);
      return beforeOnes(gather(x, indices, 0), weights->integers.rank() - axis - 1);
    };
    const SDVariable scale = widened(own(weights->scale));
    return {castTo(castTo(centred(picked(weights->integers), own(weights->zero)), scale.dataType()) * scale, to)};
  }
  const auto own = [&](const SDVariable& x) { return weights->blockSize > 0 && !isSingle(x) ? picked(x) : x; };
  const ScaleLayout layout{scaled > axis ? scaled + site.arg(1).rank() - 1 : scaled, weights->blockSize};
  return {dequantize(picked(weights->integers), own(weights->scale), own(weights->zero), layout, to)};
}

}  // namespace

void dequantizeLate(Graph& graph) {
  const auto isNarrow = [&](const Node& node) {
    const DType dtype = graph.type(node.outputs[0]).dtype;
    return (node.is(kVariable) || node.is(kConstant)) && dtype != DType::boolean && byteSize(dtype) <= 2;
  };
  if (std::ranges::none_of(graph.nodes(), isNarrow)) return;
  static const std::array<Rule, 3> rules = {asBlockProduct, scaleAfterConvolution, gatherFirst};
  rewriteToFixpoint(graph, rules);
}

}  // namespace dodiff
