// Sizes here are chosen to cross the borders of vectors, panels, tiles and blocks.

#include <catch2/generators/catch_generators.hpp>
#include <hwy/targets.h>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/cnn.h>
#include <dodiff/functions.h>
#include <dodiff/indexing.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

const CompileOptions kOwn{.kernels = Kernels::own};

/// Runs a test with the best instruction set of this machine, and again with the one that the build assumes.
struct OnEachTarget : Network {
  OnEachTarget() { hwy::SetSupportedTargetsForTest(GENERATE(int64_t{0}, int64_t{HWY_STATIC_TARGET})); }
  OnEachTarget(const OnEachTarget&) = delete;
  OnEachTarget& operator=(const OnEachTarget&) = delete;
  ~OnEachTarget() { hwy::SetSupportedTargetsForTest(0); }

  /// With fed weights and their gradients, and with stored ones.
  void checkConv(const Sizes& image, const Sizes& filters, const cnn::ConvConfig& config,
                 const CompileOptions& options = {}) {
    CAPTURE(image, filters);
    const SDVariable x = input(image);
    const SDVariable w = input(filters);
    check(withGradients(cnn::conv(x, w, {}, config), {x, w}), options);
    check({nn::relu(cnn::conv(x, weights(filters), weights({filters[0]}), config))}, options);
  }
};

/// The same in f32 and in f64.
struct InEachType : OnEachTarget {
  InEachType() { dtype = GENERATE(DType::f32, DType::f64); }
};

Tensor withElement(const Tensor& tensor, size_t index, double value) {
  Tensor wide = tensor.castTo(DType::f64);
  wide.mutableValues<double>()[index] = value;
  return wide.castTo(tensor.dataType());
}

}  // namespace

TEST_CASE_METHOD(InEachType, "matmuls of any size and orientation are right", "[cpu]") {
  for (const Sizes& n :
       {Sizes{1, 1, 1}, {1, 70, 33}, {2, 420, 141}, {7, 3, 10}, {13, 600, 90}, {11, 64, 64}, {650, 40, 24}}) {
    CAPTURE(n);
    const SDVariable a = input({n[0], n[1]});
    const SDVariable b = input({n[1], n[2]});
    const SDVariable flipped = input({n[2], n[1]});
    check(withGradients(mmul(a, b) + mmul(a, transpose(flipped)), {a, b, flipped}));
    check({mmul(a, weights({n[1], n[2]})), mmul(a, transpose(weights({n[2], n[1]})))});
  }
}

TEST_CASE_METHOD(InEachType, "a small result of a long sum is split along K", "[cpu]") {
  for (const Sizes& n : {Sizes{1, 200'000, 1}, {3, 20'011, 21}}) {
    const SDVariable a = input({n[0], n[1]});
    const std::vector<SDVariable> outputs = {
        nn::relu(mmul(a, weights({n[1], n[2]})) + weights({n[2]})) + input({n[0], n[2]}),
        mmul(transpose(input({n[1], n[0]})), input({n[1], n[2]}))};
    check(outputs);
  }
  // Rows and columns alone could not keep three threads busy here.
  const SDVariable dot = mmul(input({1, 100'000}), input({100'000, 2}));
  sd.setCompileOptions({.threads = 3, .kernels = Kernels::own});
  CHECK_THAT(sd.compile({dot}).profile(feeds, 1)[0].implementation, ContainsSubstring("3 threads"));
}

TEST_CASE_METHOD(InEachType, "small and thin matmuls are right, also in batches", "[cpu]") {
  // Batch, M, K, N.
  for (const Sizes& n : {Sizes{1500, 3, 3, 3},
                         {5, 19, 6, 21},
                         {3, 2, 150, 45},
                         {1, 2001, 40, 4},
                         {1, 2, 4, 9001},
                         {1, 301, 170, 1},
                         {130, 1, 37, 1},
                         {7, 9, 1, 11}}) {
    CAPTURE(n);
    const SDVariable a = input({n[0], n[1], n[2]});
    const SDVariable b = input({n[0], n[2], n[3]});
    const auto columnMajor = [&](int64_t rows, int64_t columns) {
      return matrixTranspose(input({n[0], columns, rows}));
    };
    check({mmul(a, b) + weights({n[3]}), tanh(mmul(a, columnMajor(n[2], n[3])) * 0.125) * input({n[0], n[1], 1}),
           nn::relu(mmul(columnMajor(n[1], n[2]), b) - input({n[0], n[1], n[3]})),
           square(mmul(weights({n[1], n[2]}), b)) * input({n[0], 1, 1}), mmul(a, weights({n[2], n[3]}))});
  }
  // Batch axes that broadcast, and that no one stride describes.
  check({mmul(input({4, 1, 3, 5}), input({6, 5, 2})), mmul(input({4, 1, 9, 5}), input({6, 5, 1})),
         mmul(input({9, 5}), permute(input({4, 6, 5, 1}), {1, 0, 2, 3}))});
}

TEST_CASE_METHOD(InEachType, "one matmul with free sizes runs on the kernel that suits each call", "[cpu]") {
  const auto free = [&](const std::string& name, const Shape& shape) { return sd.placeHolder(name, dtype, shape); };
  const SDVariable y = tanh(mmul(free("a", {"m", "k"}), free("b", {"k", "n"})) * 0.125 + free("bias", {"n"}));
  const Executable executable = sd.compile({y});
  sd.setCompileOptions({.optimize = false});
  for (const Sizes& n : {Sizes{40, 50, 70}, {3, 2, 5}, {40, 50, 1}, {1, 50, 1}}) {
    feeds = {{"a", randomTensor(dtype, {n[0], n[1]}, 1)},
             {"b", randomTensor(dtype, {n[1], n[2]}, 2)},
             {"bias", randomTensor(dtype, {n[2]}, 3)}};
    CHECK_THAT(executable.run(feeds).at(y.name()), CloseTo(sd.outputSingle(feeds, y)));
    const std::vector<KernelProfile> profile = executable.profile(feeds, 1);
    REQUIRE(profile.size() == 1);
    CHECK(profile[0].implementation.starts_with("GEMM"));
  }
}

TEST_CASE_METHOD(InEachType, "matmuls read views in place", "[cpu]") {
  const SDVariable a = stridedSlice(input({3, 20, 30}), {0, -1, 0}, {3, -21, 30}, {1, -1, 2});
  const SDVariable b = broadcastTo(input({3, 15, 1}), {3, 15, 20});
  check({mmul(a, b)});
  CHECK(kernels({mmul(a, b)}, kOwn) == "GEMM");
}

TEST_CASE_METHOD(InEachType, "the heads of an attention are split and joined without copies", "[cpu]") {
  const auto heads = [&] { return permute(input({2, 9, 3, 16}), {0, 2, 1, 3}); };
  const SDVariable mixed = mmul(mmul(heads(), matrixTranspose(heads())), heads());
  const SDVariable out = mmul(reshape(permute(mixed, {0, 2, 1, 3}), {2, 9, 48}), weights({48, 20}));
  check({out});
  CHECK(kernels({out}, kOwn) == "GEMM GEMM GEMM");
}

TEST_CASE_METHOD(InEachType, "a matmul applies its post-ops, and keeps NaN", "[cpu]") {
  const SDVariable x = input(withElement(randomTensor(dtype, {9, 530}, 1), 600, kNan));
  const SDVariable y = (mmul(x, weights({530, 37})) * 0.25 + weights({37}) - input({9, 37})) / 3;
  const SDVariable out = nn::relu(clipByValue(y, -1, 0.5));
  check({out});
  CHECK(kernels({out}, kOwn) == "GEMM");
  check({mmul(x, weights({530, 37})) + transpose(input({37, 9})), mmul(x, weights({530, 37})) * input({9, 1})});
}

TEST_CASE_METHOD(OnEachTarget, "f64 kernels keep denormals", "[cpu]") {
  constexpr double kTiny = 0x1p-1060;
  const SDVariable x = input(Tensor::full(DType::f64, {1, 2, 1, 4}, kTiny));
  const auto threes = [&](const Sizes& sizes) { return input(Tensor::full(DType::f64, sizes, 3)); };
  for (const SDVariable& y : {mmul(x, threes({4, 5})), cnn::conv(x, threes({3, 2, 1, 2})),
                              cnn::conv(x, threes({2, 1, 1, 4}), {}, {.groups = 2})}) {
    CHECK_THAT(kernels({y}), !ContainsSubstring("reference"));
    const Tensor result = sd.outputSingle(feeds, y);
    CHECK(std::ranges::all_of(result.values<double>(), [](double sum) { return sum == 12 * kTiny; }));
  }
}

TEST_CASE_METHOD(InEachType, "convolutions as implicit GEMMs are right", "[cpu]") {
  checkConv({2, 3, 21, 18}, {20, 3, 7, 7}, {.strides = {2}, .pads = {3}});
  checkConv({2, 70, 9, 8}, {33, 70, 3, 3}, {.pads = {2, -1, 0, 1}, .dilations = {2, 1}});
  checkConv({3, 40, 15, 15}, {24, 40, 1, 1}, {});
  checkConv({1, 17, 4, 5, 6}, {18, 17, 2, 3, 1}, {.pads = {1}});
}

TEST_CASE_METHOD(InEachType, "each group of a convolution is a GEMM", "[cpu]") {
  checkConv({2, 15, 40}, {30, 5, 9}, {.pads = {4}, .groups = 3});
  for (const int64_t stride : {1, 2})
    checkConv({2, 18, 11, 7}, {20, 9, 3, 3}, {.strides = {stride}, .pads = {1}, .groups = 2});
  // With so few results, threads split K.
  checkConv({1, 2400, 3, 3}, {16, 1200, 3, 3}, {.groups = 2});
  const SDVariable grouped = cnn::conv(input({1, 8, 9, 9}), weights({32, 4, 3, 3}), weights({32}), {.groups = 2});
  check({tanh(grouped) + input({1, 32, 7, 7})});
  CHECK(kernels({grouped}, kOwn).starts_with("implicit"));
}

TEST_CASE_METHOD(Network, "every pass of an f64 convolution has a kernel, whatever its groups", "[cpu]") {
  dtype = DType::f64;
  const int64_t groups = GENERATE(1, 2, 6, 12);
  const int64_t stride = GENERATE(1, 2);
  const SDVariable x = input({2, 12, 9, 8});
  for (const int64_t filters : {12, 36}) {
    const SDVariable w = input({filters, 12 / groups, 3, 2});
    const auto outputs =
        withGradients(cnn::conv(x, w, {}, {.strides = {stride}, .pads = {1}, .groups = groups}), {x, w});
    CHECK_THAT(kernels(outputs), !ContainsSubstring("reference"));
    check(outputs);
  }
}

TEST_CASE_METHOD(InEachType, "strided deconvolutions are right", "[cpu]") {
  const SDVariable line =
      cnn::deconv(input({2, 20, 33}), weights({20, 18, 16}), weights({18}), {.strides = {8}, .pads = {4}});
  check({tanh(line)});
  CHECK(kernels({line}, kOwn).starts_with("GEMM"));
  for (const int64_t channels : {1, 9}) {
    const SDVariable grouped = cnn::deconv(input({2, 11, 5, 6}), weights({11, channels, 3, 3}),
                                           weights({11 * channels}), {.strides = {2}, .groups = 11});
    check({nn::relu(grouped)});
  }
  // Some pixels get no term at all.
  check({cnn::deconv(input({1, 5, 4, 6}), weights({5, 3, 2, 3}), weights({3}),
                     {.strides = {3, 2}, .pads = {0, 2, -1, 1}, .dilations = {1, 2}})});
}

TEST_CASE_METHOD(Network, "a weight that is held only in its packed form is still whole", "[cpu]") {
  dtype = GENERATE(DType::f32, DType::f64);
  const Tensor value = randomTensor(dtype, {700, 83}, 1);
  const SDVariable w = sd.var("w", value);
  const SDVariable y = GENERATE(false, true) ? mmul(input({40, 700}), w) : mmul(input({40, 83}), transpose(w));
  const Kernels side = GENERATE(Kernels::own, Kernels::oneDnn);
  sd.setCompileOptions({.kernels = side});
  const Tensor first = sd.compile({y}).run(feeds).at(y.name());
  CHECK_THAT(w.getArr(), equalTo(value));
  kernels({y}, kOwn);
  // On Arm, oneDNN reads the weight as it is.
  if (side == Kernels::own || HWY_ARCH_X86) CHECK(w.getArr().bytes().data() != value.bytes().data());
  check({y, gather(w, sd.constant(i64({3, 1, 4})))});
  CHECK_THAT(sd.outputSingle(feeds, y), CloseTo(first, {.absolute = 1e-4}));
}

TEST_CASE_METHOD(InEachType, "depthwise convolutions are right", "[cpu]") {
  checkConv({2, 37, 19, 17}, {37, 1, 3, 3}, {.pads = {1}, .groups = 37});
  checkConv({1, 16, 12, 31}, {16, 1, 5, 2}, {.strides = {2}, .pads = {5, 1}, .dilations = {1, 2}, .groups = 16});
  // oneDNN cannot crop.
  checkConv({2, 11, 9, 12}, {11, 1, 3, 3}, {.strides = {2}, .pads = {-1}, .groups = 11});
}

TEST_CASE_METHOD(InEachType, "stencils are right", "[cpu]") {
  checkConv({2, 1, 9, 91}, {1, 1, 3, 3}, {.strides = {2, 1}, .pads = {1}, .dilations = {1, 2}});
  const SDVariable smoothed = cnn::conv(input({3, 1, 300}), weights({1, 1, 7}), {}, {.pads = {8}});
  check({tanh(smoothed - input({3, 1, 310}))});
  CHECK(kernels({smoothed}) == "depthwise");
}

TEST_CASE_METHOD(OnEachTarget, "Winograd's convolutions are right", "[cpu]") {
  for (const bool isLarge : {false, true}) {
    checkConv({3, 32, 23, 26}, {48, 32, 3, 3}, {.pads = {1}}, {.largeWinogradTiles = isLarge});
    checkConv({1, 80, 14, 14}, {80, 80, 3, 3}, {.pads = {0, 3, 1, -1}}, {.largeWinogradTiles = isLarge});
  }
}

TEST_CASE_METHOD(OnEachTarget, "Winograd's method neither spreads NaN nor loses infinities", "[cpu]") {
  const Tensor image = randomTensor(DType::f32, {1, 32, 16, 16}, 1);
  const SDVariable x = input(withElement(withElement(image, 100, kInf), 1000, kNan));
  const SDVariable w = weights({32, 32, 3, 3});
  const std::vector<SDVariable> outputs = withGradients(cnn::conv(x, w), {w});
  CHECK_THAT(kernels(outputs), ContainsSubstring("Winograd"));
  check(outputs);
  CHECK_THAT(kernels(outputs, {.largeWinogradTiles = true}),
             ContainsSubstring("Winograd") && !ContainsSubstring("implicit"));
  check(outputs, {.largeWinogradTiles = true});
  CHECK(kernels({cnn::conv(x, w, {}, {.exact = true})}, kOwn) == "implicit copy");
}

TEST_CASE_METHOD(OnEachTarget, "squares under weights of one sign have a square root", "[cpu]") {
  // Single pixels, so that many windows meet them with one tap alone.
  Tensor image = Tensor::zeros(DType::f32, {1, 32, 24, 24});
  for (size_t i = 0; i < 20; ++i) image = withElement(image, i * 907, 0.37 * static_cast<double>(i));
  const SDVariable x = input(image);
  const SDVariable w = weights({32, 32, 3, 3});
  for (const SDVariable& positive : {abs(w), nn::relu(w), exp(w * 20)}) {
    const SDVariable norms = sqrt(cnn::conv(x * x, positive, {}, {.pads = {1}}));
    CHECK_THAT(kernels({norms}), ContainsSubstring("Winograd"));
    CHECK(std::ranges::all_of(sd.outputSingle(feeds, norms).values<float>(), [](float norm) { return norm >= 0; }));
  }
}

TEST_CASE_METHOD(InEachType, "pooling is right", "[cpu]") {
  const cnn::PoolConfig config{.kernel = {3, 2}, .strides = {2, 1}, .pads = {1}, .ceilMode = true};
  for (const int64_t batch : {1, 4}) {
    const SDVariable x = input(withElement(randomTensor(dtype, {batch, 53, 30, 21}, 1), 500, kNan));
    check(withGradients(cnn::maxPooling(x, config), {x}));
    check(withGradients(cnn::avgPooling(x, config), {x}));
  }
}

TEST_CASE_METHOD(Network, "each layer of a network is one kernel, and no image is copied between them", "[cpu]") {
  const auto layer = [&](const SDVariable& x, const Sizes& filters, const cnn::ConvConfig& config) {
    const SDVariable vector = weights({filters[0]});
    return nn::batchNorm(cnn::conv(x, weights(filters), vector, config), vector, vector, vector, square(vector) + 1);
  };
  const SDVariable stem = nn::relu(layer(input({2, 3, 64, 64}), {32, 3, 5, 5}, {.strides = {2}, .pads = {2}}));
  const SDVariable pooled = cnn::maxPooling(stem, {.kernel = {2}});
  const SDVariable block = nn::relu(layer(pooled, {32, 32, 3, 3}, {.pads = {1}}) + pooled);
  const SDVariable depthwise = clipByValue(layer(block, {32, 1, 3, 3}, {.groups = 32}), 0, 6);
  const SDVariable out = permute(layer(depthwise, {16, 32, 1, 1}, {}), {0, 2, 3, 1});
  check({out});
  CHECK(kernels({out}, kOwn) == "implicit pooling Winograd depthwise implicit");
  CHECK_THAT(kernels(withGradients(out, sd.variables(VariableType::variable))), !ContainsSubstring("reference"));
}

TEST_CASE_METHOD(Network, "packed weights follow their variable, which stays as it was set", "[cpu]") {
  const SDVariable w = weights({32, 32, 3, 3});
  const SDVariable x = input({1, 32, 16, 16});
  const std::vector<SDVariable> outputs = {cnn::conv(x, w) * 2, cnn::conv(x, w, {}, {.strides = {2}})};
  const Executable compiled = sd.compile(outputs);
  compiled.run(feeds);
  const Tensor changed = randomTensor(DType::f32, {32, 32, 3, 3}, 99);
  w.setArray(changed);
  const TensorMap actual = compiled.run(feeds);
  sd.setCompileOptions({.optimize = false});
  for (const auto& [name, expected] : sd.output(feeds, outputs)) {
    CHECK_THAT(actual.at(name), CloseTo(expected, {.absolute = 1e-3}));
  }
  CHECK_THAT(w.getArr(), equalTo(changed));
}
