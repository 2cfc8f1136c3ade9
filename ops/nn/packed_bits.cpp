#include "ops/nn/packed_bits.h"

#include "graph/match.h"
#include "graph/threads/parallel.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"
#include "ops/tensor/padding.h"

namespace dodiff {
namespace {

Attributes attributesOf(const Packing& packing) {
  return {{"bits", packing.bits}, {"length", packing.length}, {"to", packing.to}};
}

template <int bits>
void unpackRow(const uint8_t* bytes, int64_t length, bool isSigned, uint8_t* integers) {
  constexpr int kInByte = 8 / bits;
  const uint8_t sign = isSigned ? 1 << (bits - 1) : 0;
  const auto integerIn = [=](uint8_t byte, int64_t index) {
    return static_cast<uint8_t>((((byte >> (index * bits)) & ((1 << bits) - 1)) ^ sign) - sign);
  };
  const int64_t whole = length / kInByte;
#pragma omp simd
  for (int64_t i = 0; i < whole; ++i) {
    for (int j = 0; j < kInByte; ++j) integers[(i * kInByte) + j] = integerIn(bytes[i], j);
  }
  for (int64_t j = 0; j < length % kInByte; ++j) integers[(whole * kInByte) + j] = integerIn(bytes[whole], j);
}

void unpackInto(const Tensor& bytes, const Packing& packing, Tensor& integers) {
  if (integers.size() == 0) return;
  const uint8_t* from = bytes.values<uint8_t>().data();
  auto* to = reinterpret_cast<uint8_t*>(integers.mutableBytes().data());
  const auto unpack = packing.bits == 4 ? unpackRow<4> : unpackRow<2>;
  const int64_t width = bytes.shape().back();
  const bool isSigned = packing.to == DType::i8;
  parallelForRanges(integers.size() / packing.length, integers.size(), [&](int64_t begin, int64_t end) {
    // Rows without padding count as one.
    const int64_t step = packing.length * packing.bits == width * 8 ? end - begin : 1;
    for (int64_t row = begin; row < end; row += step)
      unpack(from + (row * width), step * packing.length, isSigned, to + (row * packing.length));
  });
}

}  // namespace

int64_t bytesInRow(int64_t length, int64_t bits) { return ((Dim(length) * bits + 7) / 8).number(); }

const OpDef kUnpackBits{
    .name = "unpack_bits",
    .traits = {.zeroGradient = true, .guardsSizes = true},
    .operands = {Role::data},
    .attributes = attributesOf(Packing{}),
    .inferTypes =
        [](const InferContext& c) {
          const auto [bits, length, to] = Packing::of(c.node());
          if (c.dtype() != DType::u8) fail("packed numbers must be u8, but are {}", c.type());
          if (bits != 2 && bits != 4) fail("packed numbers have 2 or 4 bits, not {}", bits);
          if (to != DType::u8 && to != DType::i8) fail("they are unpacked to u8 or i8, not to {}", to);
          return DTypes{to};
        },
    .inferShapes =
        [](const InferContext& c) {
          const auto [bits, length, to] = Packing::of(c.node());
          Shape shape = c.shape();
          if (length < 0 || shape.empty() || !unify(shape.back(), bytesInRow(length, bits)))
            fail("the rows of {} cannot hold {} numbers of {} bits", c.type(), length, bits);
          shape.back() = length;
          return Shapes{shape};
        },
    .eval = [](const EvalContext& c) { unpackInto(c.input(), Packing::of(c.node()), c.output()); },
};

Packing Packing::of(const Node& unpack) {
  const Attributes& attributes = unpack.attributes;
  return {attributes.get<int64_t>("bits"), attributes.get<int64_t>("length"), attributes.get<DType>("to")};
}

SDVariable unpackBits(const SDVariable& bytes, const Packing& packing) {
  return applyOp(kUnpackBits, {bytes}, attributesOf(packing));
}

Tensor unpackBits(const Tensor& bytes, const Packing& packing) {
  Sizes sizes = bytes.shape();
  sizes.at(sizes.size() - 1) = packing.length;
  Tensor integers = Tensor::uninitialized(packing.to, sizes);
  unpackInto(bytes, packing, integers);
  return integers;
}

Tensor packBits(const Tensor& integers, int64_t bits) {
  Sizes sizes = integers.shape();
  const int64_t length = sizes.back();
  const int64_t width = sizes.back() = bytesInRow(length, bits);
  Tensor packed = Tensor::zeros(DType::u8, sizes);
  const std::byte* from = integers.bytes().data();
  const auto lowBits = static_cast<std::byte>((1 << bits) - 1);
  for (std::span rows = packed.mutableBytes(); !rows.empty(); rows = rows.subspan(width)) {
    for (int64_t bit = 0; bit < length * bits; bit += bits) rows[bit / 8] |= (*from++ & lowBits) << (bit % 8);
  }
  return packed;
}

const Node* unpackingOfFourBits(const SDVariable& x) {
  const Node* node = nullptr;
  const auto unpacked = m::allOf(m::op(kUnpackBits), m::attribute("bits", int64_t{4}), &node);
  // A scalar is packed as a vector.
  const bool isScalar = x.hasRank() && x.rank() == 0;
  return matches(x, unpacked) || (isScalar && matches(x, m::op(kReshape, unpacked))) ? node : nullptr;
}

bool hasFourBits(const SDVariable& x) {
  const Graph& graph = Graph::of(x);
  const Node* node = &graph.producer(graph.idOf(x));
  while (node->op->view || node->is(kPad)) node = &graph.producer(node->inputs[0]);
  return node->is(kUnpackBits) && Packing::of(*node).bits == 4;
}

void registerPackedBits(OpRegistry& registry) { registry.add({&kUnpackBits}); }

}  // namespace dodiff
