#include <cmath>

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/arithmetic.h>
#include <dodiff/cnn.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/norms.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>
#include <dodiff/statistics.h>

#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// A layer norm as exporters spell it out.
SDVariable spelledOut(const SDVariable& x, double epsilon) {
  const SDVariable deviations = x - mean(x, {-1}, KeepDims::yes);
  return deviations / sqrt(mean(pow(deviations, 2), {-1}, KeepDims::yes) + epsilon);
}

}  // namespace

TEST_CASE_METHOD(Network, "equal values have themselves as their mean, and normalize to 0", "[norms]") {
  const bool optimize = GENERATE(true, false);
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const int64_t length = GENERATE(7, 771, 9001);
  const double value = GENERATE(3.3, -7.7e5, 1.1e30);
  CAPTURE(optimize, dtype, length, value);
  sd.setCompileOptions({.optimize = optimize});
  const SDVariable x = input(Tensor::full(dtype, {3, 2, length}, value));
  constexpr double kEpsilon = 1e-12;
  const nn::Normalized batch = nn::batchNormTraining(x, {}, {}, {.epsilon = kEpsilon});
  const Moments columns = moments(x, {0});
  const std::vector<SDVariable> zeros = {nn::layerNorm(x, {}, {}, {-1}, kEpsilon),
                                         nn::layerNorm(x, {}, {}, {0}, kEpsilon),
                                         nn::groupNorm(x, {}, {}, 1, kEpsilon),
                                         nn::instanceNorm(x, {}, {}, kEpsilon),
                                         spelledOut(x, kEpsilon),
                                         standardize(x, {-1}),
                                         batch.output,
                                         batch.mean - value,
                                         batch.variance,
                                         columns.mean - value,
                                         columns.variance,
                                         mean(x) - value,
                                         grad(standardDeviation(x, {-1}), x)};
  for (const auto& [name, result] : sd.output(feeds, zeros)) {
    CAPTURE(name);
    CHECK_THAT(result, equalTo(Tensor::full(dtype, result.shape(), 0)));
  }
}

TEST_CASE_METHOD(Network, "a flat row of a norm passes on its centered gradient", "[norms]") {
  sd.setCompileOptions({.optimize = GENERATE(true, false)});
  const SDVariable x = input(Tensor::full(DType::f32, {1, 7}, 3.3));
  const SDVariable incoming = input(f32({1, 2, 3, 4, 5, 6, 7}));
  const Tensor expected = f32({1, 7}, {-3e6, -2e6, -1e6, 0, 1e6, 2e6, 3e6});
  for (const SDVariable& y : {nn::layerNorm(x, {}, {}, {-1}, 1e-12), spelledOut(x, 1e-12)}) {
    CHECK_THAT(sd.outputSingle(feeds, grad(y * incoming, x)), CloseTo(expected, {.absolute = 1}));
  }
}

TEST_CASE_METHOD(Network, "a large mean costs a norm and a variance no accuracy", "[norms]") {
  sd.setCompileOptions({.optimize = GENERATE(true, false)});
  const Sizes sizes = {4, GENERATE(5, 768, 20000)};
  const SDVariable x = input(randomTensor(DType::f32, sizes, 1, {1e6, 1e6 + 2}));
  const SDVariable incoming = input(sizes);
  const auto resultsIn = [&](DType dtype) {
    const SDVariable values = castTo(x, dtype);
    const SDVariable y = nn::layerNorm(values, {}, {});
    return std::vector{y, grad(y * castTo(incoming, dtype), values), variance(values, {1})};
  };
  const std::vector<SDVariable> actual = resultsIn(DType::f32);
  const std::vector<SDVariable> expected = resultsIn(DType::f64);
  for (size_t i = 0; i < actual.size(); ++i) {
    CHECK_THAT(sd.outputSingle(feeds, actual[i]),
               CloseTo(sd.outputSingle(feeds, expected[i]).castTo(DType::f32), {.absolute = 1e-5}));
  }
}

TEST_CASE_METHOD(Network, "a group norm between convolutions leaves the channels last", "[norms]") {
  const SDVariable x = permute(input({3, 7, 5, 12}), {0, 3, 1, 2});
  const std::vector parameters = {weights({12}), weights({12})};
  const SDVariable image = cnn::conv(x, weights({12, 12, 1, 1}));
  // The second is how PyTorch exports it.
  const SDVariable normalized = GENERATE(true, false)
                                    ? nn::groupNorm(image, parameters[0], parameters[1], 4)
                                    : reshape(nn::instanceNorm(reshape(image, {3, 4, -1}), {}, {}), shape(image)) *
                                              reshape(parameters[0], {12, 1, 1}) +
                                          reshape(parameters[1], {12, 1, 1});
  const SDVariable y = permute(cnn::conv(tanh(normalized), weights({5, 12, 1, 1})), {0, 2, 3, 1});
  const std::vector outputs = withGradients(y, {image, parameters[0], parameters[1]});
  check(outputs);

  sd.setCompileOptions({});
  const double imageBytes = sizeof(float) * 3 * 7 * 5 * 12;
  for (const KernelProfile& kernel : sd.compile({y, outputs[2], sum(outputs[1], {0, 2, 3})}).profile(feeds, 1)) {
    CAPTURE(kernel.name);
    CHECK((kernel.implementation != "copy" || kernel.bytes < imageBytes));
  }
}

TEST_CASE_METHOD(Network, "a group norm of an image with one position compiles", "[norms]") {
  const SDVariable image = cnn::conv(input({2, 3, 3, 3}), weights({12, 3, 3, 3}));
  check(withGradients(nn::groupNorm(image, weights({12}), weights({12}), 2), {image}));
}

TEST_CASE_METHOD(Network, "only sums over all positions of a group go by way of its channels", "[norms]") {
  const SDVariable grouped = reshape(cnn::conv(input({2, 3, 4, 5}), weights({6, 3, 1, 1})), {2, 2, 3, 20});
  const SDVariable flat = reshape(grouped, {2, 3, 40});
  check({sum(grouped, {3}), sum(grouped, {2}), sum(grouped, {0, 2, 3}), sum(flat, {1}), sum(flat, {1, 2}),
         grouped * input({20}), grouped + input({3, 1}), flat - input({2, 1, 1}), flat * input({4, 1, 1, 1})});
}
