#include "ops/nn/block_mmul.h"

#include <bit>

#include <dodiff/cnn.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/nn/packed_bits.h"
#include "ops/nn/quantization.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

Attributes attributesOf(const BlockFormat& format) {
  return {{"depth", format.depth},
          {"blockSize", format.blockSize},
          {"bits", format.bits},
          {"quantizesInput", format.quantizesInput},
          {"transposed", format.transposed}};
}

DTypes blockProductType(const InferContext& c) {
  if (!isFloat(c.dtype()) || c.dtype(2) != c.dtype()) fail("the input and the scales must be floats of one type");
  if (c.dtype(1) != DType::u8) fail("packed numbers must be u8, but are {}", c.type(1));
  if (c.inputCount() > 3 && c.dtype(3) != DType::u8 && c.dtype(3) != c.dtype())
    fail("the zero points must be u8 or of the input's type, but are {}", c.type(3));
  return {c.dtype()};
}

Shapes blockProductShape(const InferContext& c) {
  const BlockFormat format = BlockFormat::of(c);
  const Dim columns = c.rank(1) > 0 ? c.shape(1)[0] : Dim::unknown();
  const auto expect = [&](size_t input, std::string_view name, const Shape& shape) {
    if (canMatch(shape, c.shape(input))) return;
    fail("the {} are {}, but {} columns of {} blocks need {}", name, c.type(input), columns, format.blocks(),
         toString(shape));
  };
  expect(1, "codes", {columns, format.blocks(), format.bytesOf(format.blockSize)});
  expect(2, "scales", {columns, format.blocks()});
  if (c.inputCount() > 3)
    expect(3, "zero points", {columns, isFloat(c.dtype(3)) ? format.blocks() : format.bytesOf(format.blocks())});
  Shape shape = c.shape();
  if (shape.empty() || !unify(shape.back(), format.transposed ? columns : format.depth))
    fail("{} does not fit weights of the depth {} with {} columns", c.type(), format.depth, columns);
  shape.back() = format.transposed ? format.depth : columns;
  return {shape};
}

SDVariable firstColumns(const SDVariable& x, int64_t count) { return stridedSlice(x, {0}, {count}, {1}, {-1}); }

/// x with its last `count` axes replaced by these.
SDVariable withLastAxes(const SDVariable& x, int64_t count, const Sizes& sizes) {
  return reshape(x, concat({sizesOf(x, 0, -count), constantBeside(x, toTensor(sizes))}, 0));
}

/// The `count` codes in the last axis of the bytes, in f32.
SDVariable unpacked(const SDVariable& bytes, const BlockFormat& format, int64_t count) {
  return castTo(format.bits == 8 ? bytes : unpackBits(bytes, {format.bits, count}), DType::f32);
}

/// What x is multiplied by.
SDVariable weightsOf(const BuildContext& c) {
  const BlockFormat format = BlockFormat::of(c);
  const auto byBlock = [&](const SDVariable& x) { return expandDims(castTo(x, DType::f32), {-1}); };
  const auto zeros = [&] {
    return byBlock(isFloat(c.arg(3).dataType()) ? c.arg(3) : unpacked(c.arg(3), format, format.blocks()));
  };
  const SDVariable codes = unpacked(c.arg(1), format, format.blockSize);
  const SDVariable values =
      (codes - (c.inputCount() > 3 ? Operand(zeros()) : 1 << (format.bits - 1))) * byBlock(c.arg(2));
  const SDVariable rows = firstColumns(withLastAxes(values, 2, {format.paddedDepth()}), format.depth);
  const SDVariable weights = castTo(rows, c.arg().dataType());
  return format.transposed ? weights : matrixTranspose(weights);
}

SDVariable roundedByBlock(const SDVariable& x, const BlockFormat& format) {
  const int64_t padded = format.paddedDepth();
  const SDVariable blocks =
      withLastAxes(nn::pad(x, {0}, {padded - format.depth}, {.axes = {-1}}), 1, {format.blocks(), format.blockSize});
  const SDVariable step = max(abs(blocks), {-1}, KeepDims::yes) / INT8_MAX;
  const SDVariable steps = round(blocks / where(step == 0, 1, step));
  return firstColumns(withLastAxes(minimum(maximum(steps, -INT8_MAX), INT8_MAX) * step, 2, {padded}), format.depth);
}

Variables blockProductGradients(const GradContext& c) {
  Variables gradients(1);
  if (c.needs(2) || (c.inputCount() > 3 && c.needs(3)))
    gradients = gradientOf([](const BuildContext& own) { return mmul(own.arg(), weightsOf(own)); })(c);
  BlockFormat format = BlockFormat::of(c);
  format.quantizesInput = false;
  format.transposed = !format.transposed;
  gradients[0] = blockMmul(c.grad(), c.arg(1), c.arg(2), c.inputCount() > 3 ? c.arg(3) : SDVariable(), format);
  return gradients;
}

Variables batchBlockProduct(const BatchContext& c) {
  for (size_t i = 1; i < c.inputCount(); ++i) {
    if (c.isBatched(i)) return {};
  }
  return rebuilt(c, c.args());
}

}  // namespace

const OpDef kBlockMmul{
    .name = "block_mmul",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::selector, Role::data, Role::data},
    .optionalOperands = 1,
    .attributes = attributesOf(BlockFormat{}),
    .inferTypes = blockProductType,
    .inferShapes = blockProductShape,
    .doDiff = blockProductGradients,
    .batch = batchBlockProduct,
    .decompose =
        [](const BuildContext& c) {
          const BlockFormat format = BlockFormat::of(c);
          return Variables{mmul(format.quantizesInput ? roundedByBlock(c.arg(), format) : c.arg(), weightsOf(c))};
        },
};

BlockFormat BlockFormat::of(const NodeContext& c) {
  const BlockFormat format{c.attr<int64_t>("depth"), c.attr<int64_t>("blockSize"), c.attr<int64_t>("bits"),
                           c.attr<bool>("quantizesInput"), c.attr<bool>("transposed")};
  if (format.bits != 2 && format.bits != 4 && format.bits != 8)
    fail("weights of {} bits are not supported; 2, 4 and 8 are", format.bits);
  if (format.depth < 1 || format.blockSize < 1) fail("the depth and the size of a block must be positive");
  if (format.transposed && format.quantizesInput) fail("a transposed product cannot round its input");
  return format;
}

SDVariable blockWeights(const BuildContext& c) { return weightsOf(c); }

bool isUsualBlockSize(int64_t size) {
  constexpr int64_t kLeast = 16;
  constexpr int64_t kLargest = 256;
  return size >= kLeast && size <= kLargest && std::has_single_bit(static_cast<uint64_t>(size));
}

SDVariable blockMmul(const SDVariable& x, const SDVariable& codes, const SDVariable& scales, const SDVariable& zeros,
                     const BlockFormat& format) {
  Variables operands = {x, codes, scales};
  if (zeros) operands.push_back(zeros);
  return applyOp(kBlockMmul, operands, attributesOf(format));
}

void registerBlockMmul(OpRegistry& registry) { registry.add({&kBlockMmul}); }

}  // namespace dodiff
