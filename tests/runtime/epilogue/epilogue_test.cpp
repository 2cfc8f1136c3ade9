// `check` runs each graph on oneDNN's kernels and on ours.

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/dodiff.h>

#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

struct Fused : Network {
  /// Checks the values, and that on both sides one kernel computes them all.
  void checkOneKernel(const std::vector<SDVariable>& outputs) {
    check(outputs);
    for (const Kernels side : {Kernels::oneDnn, Kernels::own}) {
      CHECK_THAT(kernels(outputs, {.kernels = side}), !ContainsSubstring(" "));
    }
  }

  SDVariable channelsFirst(const Sizes& sizes) { return permute(input(sizes), {0, 3, 1, 2}); }
};

SDVariable channelsLast(const SDVariable& image) { return permute(image, {0, 2, 3, 1}); }

}  // namespace

TEST_CASE_METHOD(Fused, "GELU and SiLU run within a matmul's kernel", "[epilogue]") {
  for (const Sizes& n : {Sizes{1, 5, 1}, {1, 300, 700}, {700, 20, 1}, {37, 600, 45}, {650, 24, 410}, {5, 9000, 7}}) {
    CAPTURE(n);
    const auto dense = [&] { return (mmul(input({n[0], n[1]}), weights({n[1], n[2]})) * 0.1) + weights({n[2]}); };
    checkOneKernel({nn::gelu(dense())});
    checkOneKernel({nn::swish(dense()) * input({n[0], n[2]})});
  }
}

TEST_CASE_METHOD(Fused, "an epilogue can keep the matmul's result, and have several of its own", "[epilogue]") {
  const SDVariable z = mmul(input({70, 40}), input({40, 230})) + input({230});
  checkOneKernel({z, tanh(z), nn::sigmoid(z) * z});
  checkOneKernel({where(z > 1e9, input({70, 230}), exp(z * 0.1)), castTo(z > 1e9, DType::f32)});
}

TEST_CASE_METHOD(Fused, "an epilogue's operands may be broadcast along any axes, and have any strides", "[epilogue]") {
  const auto batched = [&](const SDVariable& b) { return tanh(mmul(input({3, 2, 50, 30}), b) * 0.1); };
  for (const Sizes& sizes : std::vector<Sizes>{{}, {40}, {50, 1}, {3, 1, 1, 40}, {2, 50, 1}, {3, 1, 50, 40}}) {
    CAPTURE(sizes);
    checkOneKernel({batched(weights({30, 40})) / input(randomTensor(DType::f32, sizes, 1, {1, 2}))});
    checkOneKernel({batched(input({3, 2, 30, 40})) - input(sizes)});
    check({batched(permute(input({3, 30, 2, 40}), {0, 2, 1, 3})) - input(sizes)});
  }
  check({batched(weights({30, 40})) - transpose(input({40, 50}))});
}

TEST_CASE_METHOD(Fused, "each kind of convolution runs an epilogue", "[epilogue]") {
  const auto layer = [&](const Sizes& image, const Sizes& filters, const cnn::ConvConfig& config) {
    CAPTURE(image, filters);
    const SDVariable y = cnn::conv(channelsFirst(image), weights(filters) * 0.1, weights({filters[0]}), config);
    const SDVariable gate = input({image[0], filters[0], 1, 1});
    checkOneKernel({channelsLast(nn::swish(y) * gate)});
  };
  layer({2, 23, 25, 32}, {48, 32, 3, 3}, {.pads = {1}});
  layer({1, 70, 66, 16}, {40, 16, 3, 3}, {.strides = {1, 2}, .pads = {1}});
  layer({3, 19, 17, 37}, {37, 1, 3, 3}, {.pads = {1}, .groups = 37});
  layer({2, 15, 15, 24}, {200, 24, 1, 1}, {});
  layer({2, 9, 9, 32}, {16, 8, 3, 3}, {.groups = 4});
  checkOneKernel(
      {channelsLast(tanh(cnn::deconv(channelsFirst({1, 40, 40, 24}), weights({24, 16, 4, 4}), {}, {.strides = {2}})))});
}

TEST_CASE_METHOD(Fused, "a chain may be longer than a kernel's list of post-ops, or go on in 64 bits", "[epilogue]") {
  const auto dense = [&] { return mmul(input({20, 30}), weights({30, 40})); };
  SDVariable y = dense();
  for (int i = 0; i < 20; ++i) y = (y * 1.01) + weights({40});
  checkOneKernel({y});
  check({castTo(castTo(nn::relu(dense()), DType::f64) + 1e-3, DType::f32)});
}

TEST_CASE_METHOD(Fused, "an epilogue keeps NaN, infinities and denormals", "[epilogue]") {
  const Kernels side = GENERATE(Kernels::oneDnn, Kernels::own);
  const SDVariable x = input(Tensor::from<double>({4, 1}, {kNan, -kInf, -100, 2}).castTo(DType::f32));
  const auto product = [&] { return mmul(x, input(Tensor::ones(DType::f32, {1, 16}))); };
  const SDVariable rectified = nn::relu(product());
  const SDVariable tiny = exp(product());
  sd.setCompileOptions({.kernels = side});
  const TensorMap results = sd.output(feeds, {rectified, tiny});
  const auto row = [&](const SDVariable& output, size_t i) {
    return results.at(output.name()).values<float>()[16 * i];
  };
  CHECK(std::isnan(row(rectified, 0)));
  CHECK(row(rectified, 1) == 0);
  CHECK(row(rectified, 3) == 2);
  CHECK(std::fpclassify(row(tiny, 2)) == FP_SUBNORMAL);
}

TEST_CASE_METHOD(Fused, "a matmul of weights stays out of the ops on the inputs, and runs once", "[epilogue]") {
  const auto merged = [&] { return mmul(weights({20, 4}), weights({4, 30})); };
  CHECK(kernels({merged() + input({20, 30})}) == "loop");
  CHECK(kernels({atan2(merged(), input({20, 30}))}) == "loop");
}
