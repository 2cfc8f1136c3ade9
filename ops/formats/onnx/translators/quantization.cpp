#include "ops/nn/quantization.h"

#include <algorithm>

#include <dodiff/activations.h>
#include <dodiff/indexing.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/idioms.h"
#include "ops/formats/onnx/translators/cnn.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/nn/block_mmul.h"
#include "ops/nn/integer_products.h"
#include "ops/nn/packed_bits.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"

namespace dodiff::onnx_ops {
namespace {

/// Throws unless a scale, a zero point or a bias that is a vector has one item, or one for each slice along `axis`.
void checkFit(std::string_view role, const SDVariable& parameter, const SDVariable& x, int64_t axis) {
  if (!parameter || !parameter.hasRank() || parameter.rank() != 1 || !x.hasRank()) return;
  const Dim slices = x.rank() < 2 ? 1 : x.getShape()[normalizeAxis(axis, x.rank())];
  if (unify(parameter.getShape()[0], 1) || unify(parameter.getShape()[0], slices)) return;
  fail("the {} {} does not fit {}: it must be one number, or [{}]", role, typeOf(parameter), typeOf(x), slices);
}

/// A scale or a zero point, for a whole tensor or for each slice along `axis`, shaped to broadcast against x.
SDVariable perSlice(const SDVariable& parameter, const SDVariable& x, int64_t axis) {
  return parameter ? spreadOver(parameter, x, {axis}) : parameter;
}

ScaleLayout scaleLayoutIn(const ForeignNode& n) { return {n.integer("axis", 1), n.integer("block_size", 0)}; }

SDVariable quantizeLinear(const ForeignNode& n) {
  const std::optional<DType> unpacked = unpackedType(n.integer("output_dtype", 0));
  const DType dtype = unpacked ? *unpacked : typeIn(n, "output_dtype", n.hasInput(2) ? n[2].dataType() : DType::u8);
  const DType precision = typeIn(n, "precision", isFloat(n[1].dataType()) ? n[1].dataType() : DType::f64);
  const SDVariable zero = castTo(zeroPointOr(n.optional(2), n[0], dtype), dtype);
  const SDVariable integers = quantize(castTo(n[0], precision), castTo(n[1], precision), zero, scaleLayoutIn(n));
  if (!unpacked && !hasFourBits(zero)) return integers;
  return dtype == DType::i8 ? clipByValue(integers, -8, 7) : clipByValue(integers, 0, 15);
}

SDVariable dequantizeLinear(const ForeignNode& n) {
  return dequantize(n[0], n[1], zeroPointOr(n.optional(2), n[0], n[0].dataType()), scaleLayoutIn(n),
                    typeIn(n, "output_dtype", n[1].dataType()));
}

/// Numbers of steps as integers. The zero point is one number, or has one for each column.
SDVariable quantized(const SDVariable& steps, const SDVariable& zero, DType dtype) {
  return quantize(steps, scalarLike(steps, 1), zeroPointOr(zero, steps, dtype), {-1});
}

/// A parameter of a product's left operand. A vector has an item for each row.
SDVariable perRow(const SDVariable& parameter) {
  if (!parameter) return {};
  if (isSingle(parameter)) return spreadOver(parameter, parameter, {});
  return parameter.hasRank() && parameter.rank() == 1 ? expandDims(parameter, {1}) : parameter;
}

/// One of its right operand or of its result. A vector has an item for each column.
SDVariable perColumn(const SDVariable& parameter) {
  return parameter && isSingle(parameter) ? spreadOver(parameter, parameter, {}) : parameter;
}

SDVariable matMulInteger(const SDVariable& a, const SDVariable& aZero, const SDVariable& b, const SDVariable& bZero) {
  return integerMmul(a, b, perRow(aZero), perColumn(bZero));
}

SDVariable productScale(const SDVariable& a, const SDVariable& b) { return widened(perRow(a)) * widened(perColumn(b)); }

/// Turns integer sums, which have the scale `from`, into the integers with the scale and zero point of two inputs.
SDVariable requantized(const ForeignNode& n, const SDVariable& sums, const SDVariable& from, size_t scale) {
  checkFit("scale", n[scale], sums, -1);
  const SDVariable factor = from / widened(perColumn(n[scale]));
  return quantized(castTo(sums, factor.dataType()) * factor, perColumn(n[scale + 1]), n[scale + 1].dataType());
}

SDVariable qLinearMatMul(const ForeignNode& n) {
  checkFit("scale", n[1], n[0], -2);
  checkFit("scale", n[4], n[3], -1);
  return requantized(n, matMulInteger(n[0], n[2], n[3], n[5]), productScale(n[1], n[4]), 6);
}

SDVariable convInteger(const ForeignNode& n, const SDVariable& xZero, const SDVariable& w, const SDVariable& wZero) {
  return integerConv(n[0], w, perSlice(xZero, n[0], 1), perSlice(wZero, w, 0), convConfigOf(n, w));
}

SDVariable qLinearConv(const ForeignNode& n) {
  if (!isSingle(n[1]) && typeOf(n[1]).isConcrete()) fail("the input's scale {} must be one number", typeOf(n[1]));
  checkFit("scale", n[4], n[3], 0);
  checkFit("bias", n.optional(8), n[3], 0);
  SDVariable sums = convInteger(n, n[2], n[3], n[5]);
  if (n.hasInput(8)) sums += perSlice(n[8], sums, 1);
  return requantized(n, sums, reshape(n[1], {}) * perSlice(n[4], sums, 1), 6);
}

SDVariable floatProduct(const SDVariable& sums, const SDVariable& scale, DType dtype, const SDVariable& bias) {
  return plusOptional(castTo(castTo(sums, scale.dataType()) * scale, dtype), bias);
}

/// It stands for a product with both scales, in either order. So each broadcasts against the result.
SDVariable matMulIntegerToFloat(const ForeignNode& n) {
  for (const size_t input : {2, 3}) checkFit("scale", n[input], n[1], -1);
  const SDVariable sums = matMulInteger(n[0], n.optional(4), n[1], n.optional(5));
  return floatProduct(sums, widened(perColumn(n[2])) * widened(perColumn(n[3])), n[2].dataType(), n.optional(6));
}

SDVariable dynamicQuantizeMatMul(const ForeignNode& n) {
  checkFit("scale", n[2], n[1], -1);
  const Variables a = applyAll(kDynamicQuantize, {n[0]});
  const SDVariable sums = matMulInteger(a[0], a[2], n[1], n.optional(3));
  return floatProduct(sums, productScale(a[1], n[2]), n[0].dataType(), n.optional(4));
}

/// The real values of an input that is followed by its scale and its zero point.
SDVariable realInput(const ForeignNode& n, size_t input) {
  const SDVariable zero = zeroPointOr(n.optional(input + 2), n[input], n[input].dataType());
  return dequantize(n[input], n[input + 1], zero, {-1}, DType::f32);
}

/// Real values as integers like those of the first input, by the scale in an input and the zero point after it.
SDVariable integerResult(const ForeignNode& n, const SDVariable& values, size_t scale) {
  return quantize(values, n[scale], zeroPointOr(n.optional(scale + 1), values, n[0].dataType()), {-1});
}

SDVariable qLinearGlobalAveragePool(const ForeignNode& n) {
  Sizes axes;
  for (int64_t axis = 2; axis < n[0].rank(); ++axis) axes.push_back(n.flag("channels_last") ? axis - 1 : axis);
  return integerResult(n, mean(realInput(n, 0), axes, KeepDims::yes), 3);
}

SDVariable qLinearAveragePool(const ForeignNode& n) {
  const cnn::PoolConfig config = poolConfigOf(n);
  const idioms::Channels channels = n.flag("channels_last") ? idioms::Channels::last : idioms::Channels::first;
  const auto pool = [&](const SDVariable& x) { return cnn::avgPooling(x, config); };
  return integerResult(n, idioms::onImage(realInput(n, 0), config.kernel.size() + 2, channels, pool), 3);
}

/// The result's scale and zero point come first.
SDVariable qLinearConcat(const ForeignNode& n) {
  Variables parts;
  for (size_t input = 2; input < n.inputCount(); input += 3) parts.push_back(realInput(n, input));
  return quantize(concat(parts, n.attr<int64_t>("axis")), n[0], n[1], {-1});
}

/// Without a scale for it, the result is f32.
SDVariable qGemm(const ForeignNode& n) {
  const auto operand = [&](size_t input, std::string_view name) {
    return n.flag(name) ? matrixTranspose(n[input]) : n[input];
  };
  const SDVariable a = operand(0, "transA");
  const SDVariable b = operand(3, "transB");
  checkFit("scale", n[1], a, -2);
  checkFit("scale", n[4], b, -1);
  const SDVariable sums = plusOptional(matMulInteger(a, n[2], b, n[5]), n.optional(6));
  const SDVariable scale = n.real("alpha", 1) * productScale(n[1], n[4]);
  return n.hasInput(7) ? requantized(n, sums, scale, 7) : floatProduct(sums, scale, DType::f32, {});
}

/// Its arrays may be flat.
SDVariable matMulNBits(const ForeignNode& n) {
  constexpr int64_t kLevelOfInt8 = 4;
  const auto columns = n.attr<int64_t>("N");
  const BlockFormat format{n.attr<int64_t>("K"), n.attr<int64_t>("block_size"), n.integer("bits", 4),
                           n.integer("accuracy_level", 0) == kLevelOfInt8};
  if (std::min({format.depth, columns, format.blockSize}) < 1) fail("K, N and block_size must be positive");
  if (n.hasInput(4)) fail("the input g_idx, which reorders the blocks, is not supported");
  const auto withAxes = [&](std::string_view role, const SDVariable& x, const Sizes& sizes) {
    const Dim count = x.hasRank() ? elementCount(x.getShape()) : Dim::unknown();
    if (count.isNumber() && count.number() % checkedElementCount(partOf(sizes, 0, sizes.size() - 1)) != 0)
      fail("the {} {} do not fit {} columns of {} blocks", role, typeOf(x), columns, format.blocks());
    const bool hasThem = x.hasRank() && x.rank() == std::ssize(sizes) && x.getShape()[0] == columns;
    const SDVariable shaped = hasThem ? x : reshape(x, sizes);
    return isFloat(x.dataType()) ? castTo(shaped, n[0].dataType()) : shaped;
  };
  // The padded depth throws if it overflows.
  const SDVariable codes = withAxes("codes", n[1], {columns, format.paddedDepth() / format.blockSize, -1});
  const SDVariable zeros = n.hasInput(3) ? withAxes("zero points", n[3], {columns, -1}) : SDVariable();
  return plusOptional(blockMmul(n[0], codes, withAxes("scales", n[2], {columns, -1}), zeros, format), n.optional(5));
}

/// What the 16 codes of bitsandbytes stand for: its floats of 4 bits, or the NormalFloat of QLoRA.
Tensor bnb4Levels(int64_t kind) {
  if (kind == 0) {
    std::vector<double> levels = {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 1.0 / 2, 1.0 / 6, 1.0 / 4};
    levels = joined(levels, mapped(levels, std::negate{}));
    return Tensor::from<double>({16}, levels);
  }
  if (kind != 1) fail("its quant_type is {}, but it must be 0 or 1", kind);
  return Tensor::from<double>(
      {16}, {-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0, 0.07958030,
             0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1});
}

/// For each byte, the levels of its two codes.
Tensor levelsOfBytes(const Tensor& levels) {
  std::vector<double> pairs;
  for (const double high : levels.values<double>()) {
    for (const double low : levels.values<double>()) pairs.insert(pairs.end(), {high, low});
  }
  return Tensor::from<double>({256, 2}, pairs);
}

/// The weights are one row of codes, high bits first, with a scale for each block of them.
SDVariable matMulBnb4(const ForeignNode& n) {
  const Sizes sizes = {n.attr<int64_t>("N"), n.attr<int64_t>("K")};
  const auto blockSize = n.attr<int64_t>("block_size");
  if (std::min({sizes[0], sizes[1], blockSize}) < 1) fail("K, N and block_size must be positive");
  const int64_t count = checkedElementCount(sizes);
  const int64_t blocks = ((count - 1) / blockSize) + 1;
  const int64_t width = std::min(blockSize, count);
  const auto firstOf = [&](const SDVariable& x) { return stridedSlice(flattened(x), {0}, {count}, {1}); };
  const SDVariable table = n.constant(levelsOfBytes(bnb4Levels(n.attr<int64_t>("quant_type"))).castTo(n[2].dataType()));
  // After a cast, all that follows from narrow weights is computed in each run, and not kept.
  const SDVariable bytes = castTo(n[1], DType::i32);
  const SDVariable levels = nn::pad(firstOf(gather(table, bytes)), {0}, {(blocks * width) - count});
  const SDVariable weights = reshape(firstOf(reshape(levels, {blocks, width}) * reshape(n[2], {blocks, 1})), sizes);
  return mmul(n[0], n.flag("transB", true) ? matrixTranspose(weights) : weights);
}

/// The table holds integers of 4 bits, or else bytes that pack codes along the last axis.
SDVariable gatherBlockQuantized(const ForeignNode& n) {
  constexpr int64_t kDefaultBlockSize = 128;
  const int64_t bits = n.integer("bits", 4);
  SDVariable table = n[0];
  SDVariable zero = zeroPointOr(n.optional(3), table, table.dataType());
  if (!hasFourBits(table)) {
    if (bits != 2 && bits != 4 && bits != 8) fail("weights of {} bits are not supported; 2, 4 and 8 are", bits);
    if (!typeOf(table).isConcrete() || !typeOf(n[2]).isConcrete() || table.rank() == 0 || n[2].rank() == 0)
      fail("the table and its scales must be arrays of fixed sizes");
    if (bits < 8) table = unpackBits(table, {bits, typeOf(table).sizes().back() * 8 / bits});
    if (bits < 8 && n.hasInput(3)) zero = unpackBits(zero, {bits, typeOf(n[2]).sizes().back()});
    if (!n.hasInput(3)) zero = scalarLike(table, 1 << (bits - 1));
  }
  const ScaleLayout layout{n.integer("quantize_axis", 1), n.integer("block_size", kDefaultBlockSize)};
  return gather(dequantize(table, n[2], zero, layout, n[2].dataType()), n[1], n.integer("gather_axis", 0));
}

}  // namespace

void addQuantization(Translators& table) {
  for (const std::string domain : {"", "com.microsoft."}) {
    table.add(domain + "QuantizeLinear", "quantize", quantizeLinear);
    table.add(domain + "DequantizeLinear", "dequantize", dequantizeLinear);
  }
  table.add("DynamicQuantizeLinear", "dynamic_quantize",
            [](const ForeignNode& n) { return applyAll(kDynamicQuantize, {n[0]}); });
  table.add("MatMulInteger", "integer_mmul",
            [](const ForeignNode& n) { return matMulInteger(n[0], n.optional(2), n[1], n.optional(3)); });
  table.add("QLinearMatMul", "integer_mmul", qLinearMatMul);
  table.add("ConvInteger", "integer_conv",
            [](const ForeignNode& n) { return convInteger(n, n.optional(2), n[1], n.optional(3)); });
  table.add("QLinearConv", "integer_conv", qLinearConv);

  table.add("com.microsoft.DynamicQuantizeMatMul", "integer_mmul", dynamicQuantizeMatMul);
  table.add("com.microsoft.GatherBlockQuantized", "dequantize", gatherBlockQuantized);
  table.add("com.microsoft.MatMulBnb4", "mmul", matMulBnb4);
  table.add("com.microsoft.MatMulIntegerToFloat", "integer_mmul", matMulIntegerToFloat);
  table.add("com.microsoft.MatMulNBits", "block_mmul", matMulNBits);
  table.add("com.microsoft.QLinearAdd", "add",
            [](const ForeignNode& n) { return integerResult(n, realInput(n, 0) + realInput(n, 3), 6); });
  table.add("com.microsoft.QLinearMul", "mul",
            [](const ForeignNode& n) { return integerResult(n, realInput(n, 0) * realInput(n, 3), 6); });
  table.add("com.microsoft.QLinearSigmoid", "sigmoid",
            [](const ForeignNode& n) { return integerResult(n, nn::sigmoid(realInput(n, 0)), 3); });
  table.add("com.microsoft.QLinearLeakyRelu", "", [](const ForeignNode& n) {
    return integerResult(n, nn::leakyRelu(realInput(n, 0), n.real("alpha", 0.01)), 3);
  });
  table.add("com.microsoft.QLinearConcat", "concat", qLinearConcat);
  table.add("com.microsoft.QGemm", "integer_mmul", qGemm);
  table.add("com.microsoft.QLinearAveragePool", "avg_pool", qLinearAveragePool);
  table.add("com.microsoft.QLinearGlobalAveragePool", "mean", qLinearGlobalAveragePool);
}

}  // namespace dodiff::onnx_ops
