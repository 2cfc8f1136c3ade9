// The quantized ops, in the forms that ONNX Runtime has kernels for. Other forms are written as their decompositions.

#include "ops/nn/quantization.h"

#include "graph/match.h"
#include "ops/formats/onnx/export/cnn.h"
#include "ops/formats/onnx/export/rows.h"
#include "ops/nn/block_mmul.h"
#include "ops/nn/integer_products.h"
#include "ops/nn/packed_bits.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"

namespace dodiff::onnx_export {
namespace {

bool isScalarOrVector(const SDVariable& x) { return x.hasRank() && x.rank() <= 1; }

/// ONNX wants the zero point in the shape of the scale.
SDVariable likeScale(const SDVariable& zero, const SDVariable& scale) {
  if (typeOf(zero).shape == typeOf(scale).shape) return zero;
  return broadcastTo(isSingle(zero) ? reshape(zero, {}) : zero, shape(scale));
}

/// The attributes for a `quantize` or `dequantize` node. Absent if ONNX has no such layout of scales.
std::optional<Attributes> linearAttributes(const BuildContext& c) {
  const SDVariable& scale = c.arg(1);
  const SDVariable& zero = c.arg(2);
  if (!scale.hasRank() || !zero.hasRank() || (isSingle(scale) && !isSingle(zero))) return std::nullopt;
  Attributes attributes = {{"axis", c.attr<int64_t>("axis")}};
  if (c.attr<int64_t>("blockSize") == 0 || isSingle(scale))
    return isScalarOrVector(scale) && isScalarOrVector(zero) ? std::optional(attributes) : std::nullopt;
  attributes.set("block_size", c.attr<int64_t>("blockSize"));
  return attributes;
}

/// The integers and the zero point of a `dequantize` node as initializers of 4 bits. Empty if they are not such.
Variables operandsOfFourBits(N n, const BuildContext& c) {
  const SDVariable integers = n.inFourBits(c.arg());
  if (!integers || !typeOf(c.arg(1)).isConcrete()) return {};
  if (isAllZero(c.arg(2))) return {integers, {}};
  SDVariable zero = c.arg(2);
  const DType dtype = integers.dataType();
  if (zero.dataType() != dtype) return {};
  if (const Tensor* known = knownValue(zero); known != nullptr && known->size() == 1 && c.arg(1).rank() > 0) {
    const Sizes sizes = typeOf(c.arg(1)).sizes();
    const Tensor all = Tensor::full(dtype, sizes, known->item<double>());
    const Packing packing{4, sizes.back(), dtype};
    if (!identical(unpackBits(packBits(all, 4), packing), all)) return {};
    zero = unpackBits(constantBeside(zero, packBits(all, 4)), packing);
  }
  zero = typeOf(zero).shape == typeOf(c.arg(1)).shape ? n.inFourBits(zero) : SDVariable();
  return zero ? Variables{integers, zero} : Variables{};
}

Variables dequantized(N n) {
  const std::optional<Attributes> attributes = linearAttributes(n);
  const DType real = n[1].dataType();
  if (!attributes || n.attr<DType>("to") != real || (real != DType::f32 && real != DType::f16)) return n.decomposed();
  if (const Variables packed = operandsOfFourBits(n, n); !packed.empty())
    return {n.emit("DequantizeLinear", {packed[0], n[1], packed[1]}, *attributes)};
  // ONNX has no zero point for i32.
  const bool isBias = n.dtype() == DType::i32 && isAllZero(n[2]);
  if ((byteSize(n.dtype()) > 2 && !isBias) || n[2].dataType() != n.dtype()) return n.decomposed();
  return {n.emit("DequantizeLinear", {n[0], n[1], likeScale(n[2], n[1])}, *attributes)};
}

/// A parameter of a product as one number, or as a vector if it varies along the axis `fromEnd` alone. Else an empty
/// handle.
SDVariable flattened(const SDVariable& x, int64_t fromEnd) {
  if (!typeOf(x).isConcrete()) return {};
  if (isSingle(x)) return x.rank() == 0 ? x : reshape(x, {});
  const bool fits = x.rank() >= fromEnd && x.getShape()[x.rank() - fromEnd] == elementCount(x.getShape());
  return fits ? reshape(x, {-1}) : SDVariable();
}

/// Integer sums that are scaled and quantized again, as QLinearConv, QLinearMatMul or QGemm.
SDVariable requantizedProduct(N n) {
  const Node* node = nullptr;
  SDVariable bias;
  SDVariable factor;
  const auto product = m::allOf(m::anyOf(m::op(kIntegerConv), m::op(kIntegerMmul)), &node);
  if (!matches(n[0], m::op(kMul, m::op(kCast, m::anyOf(product, m::op(kAdd, product, &bias))), &factor))) return {};
  const BuildContext c(*node, Graph::of(n[0]).handles(node->inputs));
  const SDVariable sums = Graph::of(n[0]).handle(node->outputs[0]);
  const bool hasTypes = n.dtype() == DType::f32 && sums.dataType() == DType::i32 &&
                        n[2].dataType() == c.arg().dataType() &&
                        (c.arg().dataType() == DType::u8 || c.arg(1).dataType() == DType::i8);
  if (!hasTypes || !sums.hasRank() || typeOf(sums).shape != typeOf(n[0]).shape) return {};
  if (!isSingle(c.arg(2)) || !isSingle(n[1]) || !isSingle(n[2]) || !typeOf(c.arg(1)).isConcrete()) return {};

  const bool isConv = node->is(kIntegerConv);
  if (!isConv && c.arg(1).rank() != 2) return {};
  const int64_t fromEnd = isConv ? sums.rank() - 1 : 1;
  const Shape columns = {isConv ? c.arg(1).getShape()[0] : c.arg(1).getShape()[1]};
  const SDVariable scales = flattened(factor, fromEnd);
  const SDVariable zeros = flattened(c.arg(3), isConv ? sums.rank() : 1);
  const SDVariable terms = bias ? flattened(bias, fromEnd) : SDVariable();
  if (!scales || !zeros || (bias && !terms)) return {};
  const auto forEach = [&](const SDVariable& x) { return x.rank() == 0 ? broadcastTo(x, columns) : x; };
  const bool areSingle = isSingle(scales) && isSingle(zeros);
  const Variables operands = {c.arg(),
                              scalarLike(factor, 1),
                              flattened(c.arg(2), 1),
                              c.arg(1),
                              areSingle ? scales : forEach(scales),
                              areSingle ? zeros : forEach(zeros)};
  const Variables result = {flattened(n[1], 1), flattened(n[2], 1)};
  const Variables biases = {bias ? forEach(terms) : SDVariable()};
  if (isConv) return emitIntegerConv(n, c, "QLinearConv", joined(operands, result, biases));
  if (!bias) return n.emit("QLinearMatMul", joined(operands, result));
  return sums.rank() == 2 ? n.emit("com.microsoft.QGemm", joined(operands, biases, result)) : SDVariable();
}

Variables quantized(N n) {
  if (const SDVariable whole = requantizedProduct(n)) return {whole};
  const std::optional<Attributes> attributes = linearAttributes(n);
  if (!attributes || n.dtype() != DType::f32 || byteSize(n[2].dataType()) > 2) return n.decomposed();
  return {n.emit("QuantizeLinear", {n[0], n[1], likeScale(n[2], n[1])}, *attributes)};
}

Variables integerConvolution(N n) {
  if (!isSingle(n[2]) || !isSingle(n[3]) || n.attr<DType>("to") != DType::i32) return n.decomposed();
  return {emitIntegerConv(n, n, "ConvInteger", n.args())};
}

SDVariable unpacked(N n) {
  const auto [bits, length, to] = Packing::of(n.node());
  Sizes units;
  for (int64_t shift = 0; shift < 8; shift += bits) units.push_back(1 << shift);
  const SDVariable shifted =
      expandDims(castTo(n[0], DType::i32), {-1}) / constantBeside(n[0], toTensor(units).castTo(DType::i32));
  const int64_t range = 1 << bits;
  const int64_t sign = to == DType::i8 ? range / 2 : 0;
  const SDVariable integers = shifted - ((shifted + sign) / range * range);
  const SDVariable rows = reshape(integers, joinSizes({sizesOf(n[0], 0, -1), sizeAt(n[0], -1) * std::ssize(units)}));
  return castTo(stridedSlice(rows, {0}, {length}, {1}, {-1}), to);
}

Variables integerMatmul(N n) {
  const bool hasZeroPoints =
      isSingle(n[2]) && (isSingle(n[3]) || (isScalarOrVector(n[3]) && n[1].hasRank() && n[1].rank() == 2));
  const bool hasTypes = n.dtype() == DType::u8 || n[1].dataType() == DType::i8;
  if (!hasZeroPoints || !hasTypes || n.attr<DType>("to") != DType::i32) return n.decomposed();
  return {n.emit("MatMulInteger", n.args())};
}

Variables blockProduct(N n) {
  const BlockFormat format = BlockFormat::of(n);
  const bool hasTypes = n.dtype() == DType::f32 || n.dtype() == DType::f16;
  if (format.transposed || !isUsualBlockSize(format.blockSize) || !hasTypes || !typeOf(n[1]).isConcrete())
    return n.decomposed();
  return {n.emit("com.microsoft.MatMulNBits", n.args(),
                 {{"K", format.depth},
                  {"N", n[1].getShape()[0].number()},
                  {"bits", format.bits},
                  {"block_size", format.blockSize},
                  {"accuracy_level", int64_t{format.quantizesInput ? 4 : 0}}})};
}

}  // namespace

SDVariable asGatherOfBlocks(N n) {
  const Node* node = nullptr;
  if (!n.node().is(kGather) || !matches(n[0], m::allOf(m::op(kDequantize), &node))) return {};
  const BuildContext c(*node, Graph::of(n[0]).handles(node->inputs));
  const SDVariable& scale = c.arg(1);
  const auto blockSize = c.attr<int64_t>("blockSize");
  if (!isUsualBlockSize(blockSize) || !typeOf(n[0]).isConcrete() || n[0].rank() < 2) return {};
  if (!typeOf(scale).isConcrete() || isSingle(scale) || scale.dataType() != n.dtype()) return {};
  const auto axisOf = [&](const NodeContext& any) {
    return static_cast<int64_t>(normalizeAxis(any.attr<int64_t>("axis"), n[0].rank()));
  };
  Attributes attributes = {{"gather_axis", axisOf(n)}, {"quantize_axis", axisOf(c)}, {"block_size", blockSize}};
  Variables packed = operandsOfFourBits(n, c);
  if (packed.empty()) {
    const bool isBytes = c.arg().dataType() == DType::u8 && c.arg(2).dataType() == DType::u8;
    if (!isBytes || axisOf(n) != 0 || axisOf(c) != n[0].rank() - 1) return {};
    packed = {c.arg(), likeScale(c.arg(2), scale)};
    attributes.set("bits", int64_t{8});
  }
  return n.emit("com.microsoft.GatherBlockQuantized", {packed[0], castTo(n[1], DType::i64), scale, packed[1]},
                attributes);
}

void addQuantization(Rows& rows) {
  rows.add("quantize", kAllTypes, quantized);
  rows.add("dequantize", kAllTypes, dequantized);
  rows.add("dynamic_quantize", kAllTypes, [](N n) {
    return n.dtype() == DType::f32 ? n.emit(n.resultTypes(), "DynamicQuantizeLinear", n.args()) : n.decomposed();
  });
  rows.add("integer_mmul", kAllTypes, integerMatmul);
  rows.add("integer_conv", kAllTypes, integerConvolution);
  rows.add("unpack_bits", kAllTypes, unpacked);
  rows.add("block_mmul", kAllTypes, blockProduct);
}

}  // namespace dodiff::onnx_export
