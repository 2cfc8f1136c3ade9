// Quantized ops, computed with floats in a way that gives the integers' exact results.

#include "ops/nn/quantization.h"

#include <algorithm>

#include <dodiff/activations.h>
#include <dodiff/indexing.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "ops/formats/onnx/translators/cnn.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"

namespace dodiff::onnx_ops {
namespace {

/// Whether a scale or a zero point is known to be one number.
bool isSingle(const SDVariable& parameter) { return parameter.hasRank() && elementCount(parameter.getShape()) == 1; }

/// A scale or a zero point, for a whole tensor or for each slice along `axis`, shaped to broadcast against x.
SDVariable perSlice(const SDVariable& parameter, const SDVariable& x, int64_t axis) {
  if (!parameter) return {};
  if (isSingle(parameter)) return reshape(parameter, {});
  expectShape("a scale or zero point without blocks", parameter, {Dim::unknown()}, "a scalar or a vector");
  return linedAlong(parameter, x, axis);
}

/// An input of QuantizeLinear or DequantizeLinear, which may also have an item for each block.
SDVariable linearParameter(const ForeignNode& n, size_t input) {
  const int64_t axis = n.integer("axis", 1);
  const int64_t block = n.integer("block_size", 0);
  if (block < 0) fail("block_size is {}, but must not be negative", block);
  if (block == 0 || !n.hasInput(input) || isSingle(n[input])) return perSlice(n.optional(input), n[0], axis);
  return gather(n[input], iota(sizeAt(n[0], axis)) / block, axis);
}

SDVariable quantizeLinear(const ForeignNode& n) {
  const DType dtype = typeIn(n, "output_dtype", n.hasInput(2) ? n[2].dataType() : DType::u8);
  const DType precision = typeIn(n, "precision", isFloat(n[1].dataType()) ? n[1].dataType() : DType::f64);
  const SDVariable steps = castTo(n[0], precision) / castTo(linearParameter(n, 1), precision);
  return quantized(steps, linearParameter(n, 2), dtype);
}

SDVariable dequantizeLinear(const ForeignNode& n) {
  const SDVariable values = centred(n[0], linearParameter(n, 2)) * castTo(linearParameter(n, 1), DType::f32);
  return castTo(values, typeIn(n, "output_dtype", n[1].dataType()));
}

/// The u8 values, their scale and their zero point, for the range of x and 0.
Variables quantizeToOwnRange(const SDVariable& x) {
  const SDVariable least = minimum(min(x), 0);
  const SDVariable spread = maximum(max(x), 0) - least;
  const SDVariable scale = where(spread == 0, 1, spread / UINT8_MAX);
  const SDVariable zero = quantized(-least / scale, {}, DType::u8);
  return {quantized(x / scale, zero, DType::u8), scale, zero};
}

/// A parameter of a product's left operand. A vector has an item for each row.
SDVariable perRow(const SDVariable& parameter) {
  if (!parameter) return {};
  if (isSingle(parameter)) return reshape(parameter, {});
  return parameter.hasRank() && parameter.rank() == 1 ? expandDims(parameter, {1}) : parameter;
}

/// One of its right operand or of its result. A vector has an item for each column.
SDVariable perColumn(const SDVariable& parameter) {
  return parameter && isSingle(parameter) ? reshape(parameter, {}) : parameter;
}

SDVariable integerProduct(const SDVariable& a, const SDVariable& aZero, const SDVariable& b, const SDVariable& bZero) {
  return exactProduct(centredBytes(a, perRow(aZero)), centredBytes(b, perColumn(bZero)));
}

SDVariable productScale(const SDVariable& a, const SDVariable& b) { return widened(perRow(a)) * widened(perColumn(b)); }

/// Turns integer sums, which have the scale `from`, into the integers with the scale and zero point of two inputs.
SDVariable requantized(const ForeignNode& n, const SDVariable& sums, const SDVariable& from, size_t scale) {
  const SDVariable factor = from / widened(perColumn(n[scale]));
  return quantized(castTo(sums, factor.dataType()) * factor, perColumn(n[scale + 1]), n[scale + 1].dataType());
}

SDVariable qLinearMatMul(const ForeignNode& n) {
  return requantized(n, integerProduct(n[0], n[2], n[3], n[5]), productScale(n[1], n[4]), 6);
}

SDVariable integerConv(const ForeignNode& n, const SDVariable& xZero, const SDVariable& w, const SDVariable& wZero) {
  return exactConv(centredBytes(n[0], perSlice(xZero, n[0], 1)), centredBytes(w, perSlice(wZero, w, 0)),
                   convConfigOf(n, w));
}

SDVariable qLinearConv(const ForeignNode& n) {
  SDVariable sums = integerConv(n, n[2], n[3], n[5]);
  if (n.hasInput(8)) sums += perSlice(n[8], sums, 1);
  return requantized(n, sums, reshape(n[1], {}) * perSlice(n[4], sums, 1), 6);
}

SDVariable floatProduct(const SDVariable& sums, const SDVariable& scale, DType dtype, const SDVariable& bias) {
  return plusOptional(castTo(castTo(sums, scale.dataType()) * scale, dtype), bias);
}

/// It stands for a product with both scales, in either order. So each broadcasts against the result.
SDVariable matMulIntegerToFloat(const ForeignNode& n) {
  const SDVariable sums = integerProduct(n[0], n.optional(4), n[1], n.optional(5));
  return floatProduct(sums, widened(perColumn(n[2])) * widened(perColumn(n[3])), n[2].dataType(), n.optional(6));
}

SDVariable dynamicQuantizeMatMul(const ForeignNode& n) {
  const Variables a = quantizeToOwnRange(n[0]);
  const SDVariable sums = integerProduct(a[0], a[2], n[1], n.optional(3));
  return floatProduct(sums, productScale(a[1], n[2]), n[0].dataType(), n.optional(4));
}

/// The real values of an input that is followed by its scale and its zero point.
SDVariable realInput(const ForeignNode& n, size_t input) {
  return centred(n[input], perColumn(n.optional(input + 2))) * reshape(n[input + 1], {});
}

/// Real values as integers like those of the first input, by the scale in an input and the zero point after it.
SDVariable integerResult(const ForeignNode& n, const SDVariable& values, size_t scale) {
  return quantized(values / reshape(n[scale], {}), perColumn(n.optional(scale + 1)), n[0].dataType());
}

SDVariable qLinearGlobalAveragePool(const ForeignNode& n) {
  Sizes axes;
  for (int64_t axis = 2; axis < n[0].rank(); ++axis) axes.push_back(n.flag("channels_last") ? axis - 1 : axis);
  return integerResult(n, mean(realInput(n, 0), axes, KeepDims::yes), 3);
}

/// The result's scale and zero point come first.
SDVariable qLinearConcat(const ForeignNode& n) {
  Variables parts;
  for (size_t input = 2; input < n.inputCount(); input += 3) parts.push_back(realInput(n, input));
  return quantized(concat(parts, n.attr<int64_t>("axis")) / reshape(n[0], {}), perColumn(n[1]), n[1].dataType());
}

/// Without a scale for it, the result is f32.
SDVariable qGemm(const ForeignNode& n) {
  const auto operand = [&](size_t input, std::string_view name) {
    return n.flag(name) ? matrixTranspose(n[input]) : n[input];
  };
  const SDVariable sums =
      plusOptional(integerProduct(operand(0, "transA"), n[2], operand(3, "transB"), n[5]), n.optional(6));
  const SDVariable scale = n.real("alpha", 1) * productScale(n[1], n[4]);
  return n.hasInput(7) ? requantized(n, sums, scale, 7) : floatProduct(sums, scale, DType::f32, {});
}

/// The first `count` numbers of `bits` bits in each of the rows that the bytes form, lowest bits first.
SDVariable unpacked(const SDVariable& bytes, int64_t bits, int64_t rows, int64_t count) {
  if (bytes.dataType() != DType::u8) fail("packed numbers must be u8, but are {}", typeOf(bytes));
  std::vector<float> units;
  for (int64_t shift = 0; shift < 8; shift += bits) units.push_back(1.0F / static_cast<float>(1 << shift));
  const SDVariable shifted = floor(reshape(castTo(bytes, DType::f32), {rows, -1, 1}) *
                                   constantBeside(bytes, Tensor::from<float>({std::ssize(units)}, units)));
  const SDVariable numbers = shifted - (floor(shifted / (1 << bits)) * (1 << bits));
  return stridedSlice(reshape(numbers, {rows, -1}), {0}, {count}, {1}, {1});
}

/// The weights are stored by column, in blocks that each have a scale and a zero point.
SDVariable matMulNBits(const ForeignNode& n) {
  const auto depth = n.attr<int64_t>("K");
  const auto columns = n.attr<int64_t>("N");
  const auto block = n.attr<int64_t>("block_size");
  const int64_t bits = n.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("weights of {} bits are not supported; 2, 4 and 8 are", bits);
  if (std::min({depth, columns, block}) < 1) fail("K, N and block_size must be positive");
  if (n.hasInput(4)) fail("the input g_idx, which reorders the blocks, is not supported");

  const int64_t blocks = ((depth - 1) / block) + 1;
  const auto byBlock = [&](const SDVariable& x) { return reshape(castTo(x, DType::f32), {columns, blocks, 1}); };
  const auto zeros = [&] { return byBlock(isFloat(n[3].dataType()) ? n[3] : unpacked(n[3], bits, columns, blocks)); };
  const int64_t paddedDepth = (Dim(blocks) * block).number();
  const SDVariable numbers = reshape(unpacked(n[1], bits, columns, paddedDepth), {columns, blocks, block});
  const SDVariable values = (numbers - (n.hasInput(3) ? Operand(zeros()) : 1 << (bits - 1))) * byBlock(n[2]);
  const SDVariable weights = stridedSlice(reshape(values, {columns, -1}), {0}, {depth}, {1}, {1});
  return plusOptional(mmul(n[0], matrixTranspose(castTo(weights, n[0].dataType()))), n.optional(5));
}

}  // namespace

void addQuantization(Translators& table) {
  for (const std::string domain : {"", "com.microsoft."}) {
    table.add(domain + "QuantizeLinear", "", quantizeLinear);
    table.add(domain + "DequantizeLinear", "", dequantizeLinear);
  }
  table.add("DynamicQuantizeLinear", "", [](const ForeignNode& n) { return quantizeToOwnRange(n[0]); });
  table.add("MatMulInteger", "mmul",
            [](const ForeignNode& n) { return integerProduct(n[0], n.optional(2), n[1], n.optional(3)); });
  table.add("QLinearMatMul", "mmul", qLinearMatMul);
  table.add("ConvInteger", "conv",
            [](const ForeignNode& n) { return integerConv(n, n.optional(2), n[1], n.optional(3)); });
  table.add("QLinearConv", "conv", qLinearConv);

  table.add("com.microsoft.DynamicQuantizeMatMul", "mmul", dynamicQuantizeMatMul);
  table.add("com.microsoft.MatMulIntegerToFloat", "mmul", matMulIntegerToFloat);
  table.add("com.microsoft.MatMulNBits", "mmul", matMulNBits);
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
  table.add("com.microsoft.QGemm", "mmul", qGemm);
  table.add("com.microsoft.QLinearGlobalAveragePool", "mean", qLinearGlobalAveragePool);
}

}  // namespace dodiff::onnx_ops
