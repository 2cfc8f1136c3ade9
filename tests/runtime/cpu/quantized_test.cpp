// Sizes here are chosen to cross the borders of vectors, panels, tiles and blocks.

#include <catch2/generators/catch_generators.hpp>
#include <hwy/targets.h>

#include <dodiff/dodiff.h>

#include "graph/tensor/convert.h"
#include "ops/nn/block_mmul.h"
#include "ops/nn/integer_products.h"
#include "ops/nn/quantization.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

/// Runs a test with the best instruction set of this machine, and again without VNNI, on AVX2 and on the baseline.
struct Quantized : Network {
  Quantized() {
    const int64_t limit = GENERATE(int64_t{1}, int64_t{HWY_AVX3}, int64_t{HWY_AVX2}, int64_t{HWY_STATIC_TARGET});
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & ~(limit - 1));
  }
  Quantized(const Quantized&) = delete;
  Quantized& operator=(const Quantized&) = delete;
  ~Quantized() { hwy::SetSupportedTargetsForTest(0); }

  Tensor bytes(DType dtype, const Sizes& sizes) {
    return randomTensor(dtype, sizes, ++seed, dtype == DType::u8 ? Domain{0, 256} : Domain{-128, 128});
  }
  SDVariable stored(DType dtype, const Sizes& sizes) { return sd.constant(bytes(dtype, sizes)); }
  SDVariable scales(const Sizes& sizes) { return sd.constant(randomTensor(DType::f32, sizes, ++seed, {0.01, 0.1})); }

  /// The sums have to be exact, in i32 and before an epilogue.
  void checkSums(const std::function<SDVariable()>& product) {
    const SDVariable sums = product();
    CHECK_THAT(kernels({sums}), ContainsSubstring("integer"));
    const Tensor actual = sd.output(feeds, {sums}).at(sums.name());
    sd.setCompileOptions({.optimize = false});
    CHECK(identical(actual, sd.output(feeds, {sums}).at(sums.name())));
    check({nn::gelu(castTo(product(), DType::f32) * 1e-4 + 1)});
  }
};

}  // namespace

TEST_CASE_METHOD(Quantized, "integer matmuls are exact for each sign and zero point", "[runtime][quantized]") {
  for (const DType left : {DType::u8, DType::i8}) {
    for (const DType right : {DType::u8, DType::i8}) {
      for (const Sizes& n : std::vector<Sizes>{{1, 1, 1}, {7, 30, 70}, {103, 68, 300}}) {
        CAPTURE(left, right, n);
        const SDVariable a = input(bytes(left, {n[0], n[1]}));
        checkSums([&] { return integerMmul(a, stored(right, {n[1], n[2]}), stored(left, {}), stored(right, {n[2]})); });
        checkSums([&] { return integerMmul(a, transpose(stored(right, {n[2], n[1]})), {}, {}); });
      }
    }
  }
}

TEST_CASE_METHOD(Quantized, "the largest products of bytes do not saturate", "[runtime][quantized]") {
  const SDVariable a = input(Tensor::full(DType::u8, {2, 600}, 255));
  const SDVariable sums = integerMmul(a, sd.constant(Tensor::full(DType::i8, {600, 3}, -128)), {}, {});
  CHECK(identical(sd.output(feeds, {sums}).at(sums.name()), Tensor::full(DType::i32, {2, 3}, -255 * 128 * 600)));
}

TEST_CASE_METHOD(Quantized, "integer convolutions pad with the zero point", "[runtime][quantized]") {
  const auto checkConv = [&](DType dtype, const Sizes& image, const Sizes& filters, const cnn::ConvConfig& config) {
    CAPTURE(image, filters);
    const SDVariable x = input(bytes(dtype, image));
    checkSums([&] { return integerConv(x, stored(DType::i8, filters), stored(dtype, {}), {}, config); });
  };
  checkConv(DType::u8, {2, 3, 15, 14}, {20, 3, 7, 7}, {.strides = {2}, .pads = {3}});
  checkConv(DType::i8, {1, 5, 9, 8}, {70, 5, 3, 2}, {.pads = {4, 0, -1, 2}, .dilations = {2, 3}});
  checkConv(DType::u8, {2, 12, 6, 5}, {9, 12, 1, 1}, {});
  checkConv(DType::u8, {1, 12, 7}, {9, 12, 1}, {.strides = {2}});
}

TEST_CASE_METHOD(Quantized, "dequantized operands are multiplied as integers", "[runtime][quantized]") {
  const auto real = [&](const SDVariable& integers, const Sizes& sizes, int64_t axis) {
    return dequantize(integers, scales(sizes), stored(integers.dataType(), sizes), {axis}, DType::f32);
  };
  const SDVariable image = real(input(bytes(DType::u8, {1, 6, 8, 8})), {}, 0);
  const SDVariable rows = real(input(bytes(DType::u8, {2, 5, 30})), {}, 0);
  for (const SDVariable& y : {cnn::conv(image, real(stored(DType::i8, {7, 6, 3, 3}), {7}, 0), {}, {.pads = {1}}),
                              mmul(rows, real(stored(DType::i8, {30, 9}), {9}, 1)),
                              mmul(rows, transpose(real(stored(DType::u8, {9, 30}), {9}, 0)))}) {
    check({y});
    CHECK_THAT(kernels({y}), ContainsSubstring("integer"));
  }
  // These scales vary along the sums.
  check({mmul(rows, real(stored(DType::i8, {30, 9}), {30}, 0)),
         cnn::conv(image, real(stored(DType::i8, {7, 6, 3, 3}), {6}, 1))});
}

TEST_CASE_METHOD(Quantized, "weights in blocks are multiplied without being expanded", "[runtime][quantized]") {
  for (const int64_t bits : {2, 4, 8}) {
    for (const Sizes& n : std::vector<Sizes>{{1, 96, 130, 32}, {5, 43, 9, 16}, {150, 200, 70, 128}}) {
      for (const bool quantizesInput : {false, true}) {
        CAPTURE(bits, n, quantizesInput);
        const BlockFormat format{n[1], n[3], bits, quantizesInput};
        const SDVariable x = input({n[0], n[1]});
        const SDVariable codes = stored(DType::u8, {n[2], format.blocks(), format.bytesOf(n[3])});
        const Sizes perBlock = {n[2], format.blocks()};
        const auto product = [&](const SDVariable& zeros) {
          return blockMmul(x, codes, scales(perBlock), zeros, format);
        };
        check({product({}), product(stored(DType::u8, {n[2], format.bytesOf(format.blocks())})) + weights({n[2]}),
               nn::relu(product(scales(perBlock))) * input({n[0], 1})});
        CHECK(kernels({product({})}) == "block");
      }
    }
  }
}

TEST_CASE_METHOD(Quantized, "a rounded input keeps its NaN, and its zeros", "[runtime][quantized]") {
  Tensor x = Tensor::zeros(DType::f32, {3, 32});
  x.mutableValues<float>()[3] = std::numeric_limits<float>::quiet_NaN();
  x.mutableValues<float>()[40] = std::numeric_limits<float>::infinity();
  check({blockMmul(input(x), stored(DType::u8, {4, 2, 8}), scales({4, 2}), {}, {32, 16, 4, true})});
}
