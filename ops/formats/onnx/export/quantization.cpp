// The quantized ops, in the forms that ONNX Runtime has kernels for. Other forms are written as their decompositions.

#include "ops/nn/quantization.h"

#include <bit>

#include "ops/formats/onnx/export/cnn.h"
#include "ops/formats/onnx/export/rows.h"
#include "ops/nn/block_mmul.h"

namespace dodiff::onnx_export {
namespace {

bool isScalarOrVector(const SDVariable& x) { return x.hasRank() && x.rank() <= 1; }

Variables linear(N n, const std::string& op, bool hasTypes) {
  const bool hasLayout = n.attr<int64_t>("blockSize") == 0 && isScalarOrVector(n[1]) && isScalarOrVector(n[2]) &&
                         (isSingle(n[2]) || !isSingle(n[1]));
  if (!hasTypes || !hasLayout || n[1].dataType() != DType::f32) return n.decomposed();
  const bool areAlike = n[1].getShape() == n[2].getShape();
  const SDVariable zero = areAlike ? n[2] : broadcastTo(isSingle(n[2]) ? reshape(n[2], {}) : n[2], shape(n[1]));
  return {n.emit(op, {n[0], n[1], zero}, {{"axis", n.attr<int64_t>("axis")}})};
}

Variables dequantized(N n) {
  // ONNX has no zero point for i32.
  const Tensor* zero = knownValue(n[2]);
  const bool isBias =
      n.dtype() == DType::i32 && zero != nullptr && std::ranges::count(toVector<int64_t>(*zero), 0) == zero->size();
  const bool hasTypes = (byteSize(n.dtype()) == 1 || isBias) && n[2].dataType() == n.dtype();
  return linear(n, "DequantizeLinear", hasTypes && n.attr<DType>("to") == DType::f32);
}

Variables integerProduct(N n) {
  const bool hasZeroPoints =
      isSingle(n[2]) && (isSingle(n[3]) || (isScalarOrVector(n[3]) && n[1].hasRank() && n[1].rank() == 2));
  const bool hasTypes = n.dtype() == DType::u8 || n[1].dataType() == DType::i8;
  if (!hasZeroPoints || !hasTypes || n.attr<DType>("to") != DType::i32) return n.decomposed();
  return {n.emit("MatMulInteger", n.args())};
}

Variables blockProduct(N n) {
  constexpr int64_t kLeastBlock = 16;
  constexpr int64_t kLargestBlock = 256;
  const BlockFormat format = BlockFormat::of(n);
  const bool hasBlocks = format.blockSize >= kLeastBlock && format.blockSize <= kLargestBlock &&
                         std::has_single_bit(static_cast<uint64_t>(format.blockSize));
  const bool hasTypes = n.dtype() == DType::f32 || n.dtype() == DType::f16;
  if (!hasBlocks || !hasTypes || !typeOf(n[1]).isConcrete()) return n.decomposed();
  return {n.emit("com.microsoft.MatMulNBits", n.args(),
                 {{"K", format.depth},
                  {"N", n[1].getShape()[0].number()},
                  {"bits", format.bits},
                  {"block_size", format.blockSize},
                  {"accuracy_level", int64_t{format.quantizesInput ? 4 : 0}}})};
}

}  // namespace

void addQuantization(Rows& rows) {
  rows.add("quantize", kAllTypes, [](N n) { return linear(n, "QuantizeLinear", byteSize(n[2].dataType()) == 1); });
  rows.add("dequantize", kAllTypes, dequantized);
  rows.add("dynamic_quantize", kAllTypes, [](N n) {
    return n.dtype() == DType::f32 ? n.emit(n.resultTypes(), "DynamicQuantizeLinear", n.args()) : n.decomposed();
  });
  rows.add("integer_mmul", kAllTypes, integerProduct);
  rows.add("integer_conv", kAllTypes, [](N n) {
    const SDVariable sums = emitConvInteger(n);
    return sums ? Variables{sums} : n.decomposed();
  });
  rows.add("block_mmul", kAllTypes, blockProduct);
}

}  // namespace dodiff::onnx_export
