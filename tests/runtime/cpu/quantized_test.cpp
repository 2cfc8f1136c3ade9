// Sizes here are chosen to cross the borders of vectors, panels, tiles and blocks.

#include <catch2/generators/catch_generators.hpp>
#include <hwy/targets.h>

#include <dodiff/dodiff.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "ops/nn/block_mmul.h"
#include "ops/nn/integer_products.h"
#include "ops/nn/packed_bits.h"
#include "ops/nn/quantization.h"
#include "passes/specialize/transposed_weights.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

/// Runs a test with the best instruction set of this machine, and again on AVX2 and on the baseline. CTest also runs
/// these tests with VNNI taken away, and with that of AVX2.
struct Quantized : Network {
  Quantized() {
    const int64_t limit = GENERATE(int64_t{1}, int64_t{HWY_AVX2}, int64_t{HWY_STATIC_TARGET});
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

  SDVariable variable(const Tensor& value) { return sd.var("v" + std::to_string(++seed), value); }
  /// Packed, as a file has them.
  SDVariable fourBits(DType dtype, Sizes sizes) {
    const int64_t length = std::exchange(sizes.back(), (sizes.back() + 1) / 2);
    return unpackBits(stored(DType::u8, sizes), {4, length, dtype});
  }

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
      for (const Sizes& n : std::vector<Sizes>{{1, 1, 1}, {7, 30, 70}, {103, 68, 300}, {400, 40, 70}}) {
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

TEST_CASE_METHOD(Quantized, "an integer bias is added before a long sum is rounded", "[runtime][quantized]") {
  const SDVariable a = input(Tensor::full(DType::u8, {1, 1001}, 255));
  const SDVariable sums = integerMmul(a, sd.constant(Tensor::full(DType::i8, {1001, 1}, 127)), {}, {});
  const SDVariable y = castTo(sums + (1 - (255 * 127 * 1001)), DType::f32);
  CHECK(identical(sd.outputSingle(feeds, y), f32({1, 1}, {1})));
}

TEST_CASE("integer matmuls of a free depth are exact, and run on the GEMM", "[runtime][quantized]") {
  SameDiff sd;
  const SDVariable sums = integerMmul(sd.placeHolder("a", DType::u8, {2, 3, "depth"}),
                                      sd.placeHolder("b", DType::u8, {"batch", "depth", 5}), {}, {});
  const Executable executable = sd.compile({sums});
  for (const int64_t depth : {7, 0, 256, 1001}) {
    const TensorMap feeds = {{"a", Tensor::full(DType::u8, {2, 3, depth}, 255)},
                             {"b", Tensor::full(DType::u8, {1, depth, 5}, 253)}};
    CHECK(identical(executable.run(feeds).at(sums.name()), Tensor::full(DType::i32, {2, 3, 5}, depth * 255 * 253)));
    if (depth > 0) CHECK_THAT(toString(executable.profile(feeds, 1)), ContainsSubstring("GEMM"));
  }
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
  checkConv(DType::u8, {2, 2, 4, 3, 5}, {3, 2, 2, 3, 7}, {.strides = {1, 2, 1}, .pads = {1}});
  checkConv(DType::u8, {1, 12, 7}, {9, 12, 1}, {.strides = {2}});
}

TEST_CASE_METHOD(Quantized, "depthwise convolutions read bytes", "[runtime][quantized]") {
  for (const DType dtype : {DType::u8, DType::i8}) {
    for (const int64_t channels : {5, 100}) {
      const SDVariable sums =
          integerConv(input(bytes(dtype, {2, channels, 20, 19})), stored(dtype, {channels, 1, 3, 5}), stored(dtype, {}),
                      stored(dtype, {channels, 1, 1, 1}), {.strides = {2, 1}, .pads = {2}, .groups = channels});
      const SDVariable bias = castTo(stored(DType::i8, {channels, 1, 1}), DType::i32);
      const SDVariable steps =
          castTo(dtype == DType::u8 ? sums + bias : sums, DType::f32) * 0x1p-9 + input(typeOf(sums).sizes());
      const SDVariable y = quantize(steps, scalarLike(steps, 1), stored(dtype, {}), {});
      CHECK_THAT(kernels({y}), ContainsSubstring("integer"));
      const Tensor actual = sd.outputSingle(feeds, y);
      sd.setCompileOptions({.optimize = false});
      CHECK(identical(actual, sd.outputSingle(feeds, y)));
    }
  }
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
    for (const Sizes& n : std::vector<Sizes>{{1, 96, 130, 32}, {3, 43, 70, 16}, {5, 43, 9, 16}, {150, 200, 70, 128}}) {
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

TEST_CASE_METHOD(Quantized, "integers flow through a layer, a pooling and a residual sum", "[runtime][quantized]") {
  // With scales that are powers of two, nothing is rounded but by the quantizations.
  const auto parameters = [&](DType dtype, double scale) {
    return std::pair(sd.constant(Tensor::scalar(static_cast<float>(scale))), sd.constant(Tensor::full(dtype, {}, 9)));
  };
  for (const DType dtype : {DType::u8, DType::i8}) {
    const auto real = [&](const SDVariable& integers, double step) {
      const auto [scale, zero] = parameters(dtype, step);
      return dequantize(integers, scale, zero, {}, DType::f32);
    };
    const auto rounded = [&](const SDVariable& x, double step) {
      const auto [scale, zero] = parameters(dtype, step);
      return real(quantize(x, scale, zero, {}), step);
    };
    const SDVariable x = real(input(bytes(dtype, {1, 70, 30, 20})), 0x1p-4);
    const SDVariable bias = castTo(stored(DType::i8, {70}), DType::f32);
    const SDVariable layer = cnn::conv(x, real(stored(dtype, {70, 70, 1, 1}), 0x1p-8), bias);
    const SDVariable sum = rounded(rounded(nn::relu(layer), 2) + x, 4);
    const SDVariable y = rounded(cnn::maxPooling(sum, {.kernel = {3}, .strides = {2}, .pads = {1}}), 4);
    check({y});
    CHECK_THAT(kernels({y}), ContainsSubstring("integer pooling loop"));
  }
}

TEST_CASE_METHOD(Quantized, "a clamp before a quantization holds, whether or not that saturates first",
                 "[runtime][quantized]") {
  for (const DType dtype : {DType::u8, DType::i8}) {
    const int lowest = dtype == DType::u8 ? 0 : -128;
    for (const auto& [zero, greatest] : {std::pair(lowest, 64.0), {lowest + 1, 64}, {lowest, 63.5}, {lowest, 6}}) {
      const auto rounded = [&](const auto& clamp) {
        const SDVariable sums = integerMmul(input(bytes(DType::u8, {20, 9})), stored(DType::i8, {9, 40}), {}, {});
        const SDVariable y = clamp(castTo(sums, DType::f32) * 0x1p-8 + 3);
        return castTo(quantize(y, scalarLike(y, 0.25), sd.constant(Tensor::full(dtype, {}, zero)), {}), DType::f32);
      };
      check({rounded([&](const SDVariable& x) { return clipByValue(x, 0, greatest); }), rounded(nn::relu)});
    }
  }
}

TEST_CASE_METHOD(Quantized, "dequantized weights times floats are multiplied in blocks", "[runtime][quantized]") {
  const SDVariable x = input({2, 5, 70});
  for (const DType dtype : {DType::u8, DType::i8}) {
    const SDVariable none = sd.constant(Tensor::zeros(dtype, {}));
    const auto real = [](const SDVariable& integers, const SDVariable& scale, const SDVariable& zero,
                         const ScaleLayout& layout) { return dequantize(integers, scale, zero, layout, DType::f32); };
    for (const SDVariable& w : {real(stored(dtype, {70, 9}), scales({}), none, {}),
                                real(stored(dtype, {70, 9}), scales({9}), stored(dtype, {9}), {1}),
                                real(stored(dtype, {70, 9}), scales({5, 9}), stored(dtype, {}), {0, 16}),
                                real(fourBits(dtype, {70, 9}), scales({3, 9}), fourBits(dtype, {3, 9}), {0, 32}),
                                real(fourBits(dtype, {70, 9}), scales({1, 9}), none, {0, 128}),
                                transpose(real(fourBits(dtype, {9, 70}), scales({9, 3}), none, {1, 32}))}) {
      check({mmul(x, w)});
      CHECK(kernels({mmul(x, w)}) == "block");
    }
    // These blocks do not run along the sums, or do not fill words.
    check({mmul(x, real(fourBits(dtype, {70, 9}), scales({70, 2}), none, {1, 8})),
           mmul(x, real(stored(dtype, {70, 9}), scales({7, 9}), none, {0, 10}))});
  }
}

TEST_CASE_METHOD(Quantized, "a gather picks its rows before they are dequantized", "[runtime][quantized]") {
  const SDVariable indices = input(tensorOf(DType::i32, {2, 2}, {0, -1, 17, -20}));
  const SDVariable zero = stored(DType::u8, {});
  for (const SDVariable& table :
       {dequantize(fourBits(DType::u8, {300, 99}), scales({300, 4}), fourBits(DType::u8, {300, 4}), {1, 32},
                   DType::f32),
        dequantize(stored(DType::u8, {300, 99}), scales({300}), zero, {0}, DType::f32),
        dequantize(stored(DType::u8, {300, 99}), scales({}), stored(DType::u8, {99}), {1}, DType::f32),
        castTo(sd.constant(randomTensor(DType::f16, {300, 99}, 1)), DType::f32)}) {
    for (const int64_t axis : {0, 1}) {
      const SDVariable rows = gather(table, indices, axis);
      check({rows});
      for (const KernelProfile& kernel : sd.compile({rows}).profile(feeds, 1)) CHECK(kernel.bytes < 300 * 99 * 4);
    }
  }
}

TEST_CASE_METHOD(Quantized, "products read weights of 16 and 8 bits as they are", "[runtime][quantized]") {
  for (const DType dtype : {DType::f16, DType::bf16, DType::i8}) {
    CAPTURE(dtype);
    const auto wide = [&](const Sizes& sizes) {
      return castTo(variable(dtype == DType::i8 ? bytes(dtype, sizes) : randomTensor(dtype, sizes, ++seed)),
                    DType::f32);
    };
    for (const int64_t rows : {1, 7, 130}) {
      const SDVariable y = mmul(input({rows, 900}), wide({900, 70})) + weights({70});
      const SDVariable z = nn::gelu(mmul(input({rows, 60}), transpose(wide({150, 60}))));
      const SDVariable left = mmul(wide({150, 60}), input({2, 60, rows}));
      check({y, z, left});
      CHECK(kernels({y, z}) == "widening widening");
      CHECK(kernels({left}).starts_with("widening"));
    }
    for (const int64_t groups : {1, 3}) {
      const SDVariable image =
          cnn::conv(input({1, 32 * groups, 6, 5}), wide({33, 32, 3, 3}), {}, {.pads = {1}, .groups = groups});
      check({image});
      CHECK(kernels({image}).starts_with(groups == 1 ? "implicit" : "loop"));
      CHECK_THAT(kernels({image}), !ContainsSubstring("reference"));
    }
    const SDVariable sparse =
        cnn::conv(input({1, 64, 9}), wide({64, 64, 2}), {}, {.pads = {512, 0}, .dilations = {512}});
    check({sparse});
    CHECK_THAT(kernels({sparse}), !ContainsSubstring("reference"));
  }
}

TEST_CASE_METHOD(Quantized, "other readers of a narrow weight widen it in each run", "[runtime][quantized]") {
  const SDVariable y = castTo(variable(randomTensor(DType::f16, {128, 128}, 1)), DType::f32) * sum(input({4, 128}));
  check({y});
  // A profile leaves out what is computed once.
  const std::vector<KernelProfile> profile = sd.compile({y}).profile(feeds, 1);
  CHECK(std::ranges::any_of(profile, [](const KernelProfile& k) { return k.flops == 0 && k.bytes > 128 * 128 * 4; }));
}

TEST_CASE_METHOD(Quantized, "the gradient through blocks reads them as they are", "[runtime][quantized]") {
  for (const int64_t bits : {2, 4, 8}) {
    for (const Sizes& n :
         std::vector<Sizes>{{1, 96, 130, 32}, {13, 143, 70, 24}, {620, 20, 9, 16}, {8, 200, 900, 128}}) {
      CAPTURE(bits, n);
      const BlockFormat format{n[1], n[3], bits, true};
      const SDVariable x = input({n[0], n[1]});
      const SDVariable codes = stored(DType::u8, {n[2], format.blocks(), format.bytesOf(n[3])});
      const Sizes perBlock = {n[2], format.blocks()};
      const SDVariable zeros = bits == 4 ? SDVariable() : scales(perBlock);
      const SDVariable gradient = withGradients(blockMmul(x, codes, scales(perBlock), zeros, format), {x})[1];
      check({nn::gelu(gradient + weights({n[1]}))});
      CHECK(kernels({gradient}) == "transposed");
    }
  }
}

TEST_CASE_METHOD(Quantized, "a product with blocks has the derivatives of one with floats", "[runtime][quantized]") {
  const BlockFormat format{20, 8, 8};
  const SDVariable x = input({3, 20});
  const SDVariable codes = stored(DType::u8, {5, 3, 8});
  const SDVariable scale = input(randomTensor(DType::f32, {5, 3}, 1, {0.001, 0.002}));
  const SDVariable rows = reshape((castTo(codes, DType::f32) - 128) * expandDims(scale, {-1}), {5, 24});
  const auto derivatives = [&](const SDVariable& product) {
    const std::vector<SDVariable> first = gradients(square(product), {x, scale});
    const std::vector<SDVariable> second = gradients(square(first[0]), {x, scale});
    return std::vector{first[0], first[1], second[0], second[1], jacobian(product, x)};
  };
  const auto actual = derivatives(blockMmul(x, codes, scale, {}, format));
  const auto expected = derivatives(mmul(x, transpose(stridedSlice(rows, {0}, {20}, {1}, {1}))));
  for (size_t i = 0; i < actual.size(); ++i)
    CHECK_THAT(sd.outputSingle(feeds, actual[i]), CloseTo(sd.outputSingle(feeds, expected[i])));
}

TEST_CASE_METHOD(Quantized, "a product and its gradient read one copy of quantized weights", "[runtime][quantized]") {
  constexpr int64_t kDepth = 134;
  constexpr int64_t kColumns = 190;
  const SDVariable x = input({7, kDepth});
  const SDVariable step = sd.constant(Tensor::scalar(1.0F / 64));
  const SDVariable integers = quantize(x, step, stored(DType::u8, {}), {});
  const SDVariable zero = sd.constant(Tensor::scalar<int8_t>(3));
  const SDVariable rounded = dequantize(quantize(x, step, zero, {}), step, zero, {}, DType::f32);
  const auto real = [&](const Sizes& sizes, const Sizes& parameters, const ScaleLayout& layout) {
    return dequantize(stored(DType::i8, sizes), scales(parameters), stored(DType::i8, parameters), layout, DType::f32);
  };
  const std::vector<SDVariable> products = {
      mmul(x, real({kDepth, kColumns}, {}, {})),
      mmul(x, real({kDepth, kColumns}, {kColumns}, {1})),
      mmul(x, real({kDepth, kColumns}, {kDepth}, {0})),
      mmul(x, transpose(real({kColumns, kDepth}, {kColumns, 5}, {1, 32}))),
      mmul(rounded, real({kDepth, kColumns}, {}, {})),
      mmul(rounded, transpose(real({kColumns, kDepth}, {kColumns}, {0}))),
      castTo(integerMmul(integers, variable(bytes(DType::u8, {kDepth, kColumns})), {}, stored(DType::u8, {kColumns})),
             DType::f32)};
  for (size_t i = 0; i < products.size(); ++i) {
    CAPTURE(i);
    const std::vector<SDVariable> outputs = withGradients(products[i], {x});
    check(outputs);
    CHECK_THAT(kernels(outputs), ContainsSubstring("transposed"));
    // The padding of the panels and the scales take less than a second copy would.
    CHECK(weightBytes(outputs) < 2 * kDepth * kColumns);
  }
}

TEST_CASE_METHOD(Quantized, "a matrix that is packed for a product serves its transpose", "[runtime][quantized]") {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::i8}) {
    for (const Sizes& n : std::vector<Sizes>{{1, 1650, 70}, {20, 131, 900}, {5, 7, 32}}) {
      CAPTURE(dtype, n);
      const SDVariable matrix = variable(randomTensor(dtype, {n[1], n[2]}, ++seed, {-9, 9}));
      const auto product = [&](const SDVariable& x) {
        return applyOp(packedMmul(), {x, matrix}, {{"transposed", true}});
      };
      check({product(input({2, n[0], n[2]})), nn::relu(product(transpose(input({n[2], n[0]}))))});
    }
  }
}

TEST_CASE_METHOD(Quantized, "a variable that is held only packed still has its value", "[runtime][quantized]") {
  const SDVariable x = input({2, 520});
  const SDVariable a = input(bytes(DType::u8, {2, 520}));
  const auto checkKept = [&](const Tensor& value, const std::function<SDVariable(const SDVariable&)>& product) {
    const SDVariable w = variable(value.clone());
    const auto address = [&] { return w.getArr().bytes().data(); };
    const Tensor before = w.getArr();
    sd.output(feeds, {product(w)});
    CHECK(address() != before.bytes().data());
    CHECK(identical(w.getArr(), value));
  };
  checkKept(bytes(DType::u8, {520, 131}), [&](const SDVariable& w) { return integerMmul(a, w, {}, {}); });
  checkKept(bytes(DType::i8, {131, 520}), [&](const SDVariable& w) { return integerMmul(a, transpose(w), {}, {}); });
  checkKept(randomTensor(DType::f16, {520, 131}, 1),
            [&](const SDVariable& w) { return mmul(x, castTo(w, DType::f32)); });
  for (const int64_t bits : {2, 4, 8}) {
    checkKept(bytes(DType::u8, {501, 17, 4 * bits}),
              [&](const SDVariable& w) { return blockMmul(x, w, scales({501, 17}), {}, {520, 32, bits}); });
  }
}
