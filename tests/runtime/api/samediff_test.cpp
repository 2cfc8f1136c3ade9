// A graph from its declaration to its results, as a user writes it.

#include <cmath>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE_METHOD(ScratchFolder, "a classifier is built, run, differentiated, compiled, saved and loaded", "[runtime]") {
  const std::vector<float> pixels(64, 0.25F);

  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 64});
  const SDVariable label = sd.placeHolder("label", DType::i64, {"batch"});
  const SDVariable w = sd.var("w", DType::f32, {64, 10}, init::xavier());
  const SDVariable b = sd.var("b", Tensor::zeros(DType::f32, {10}));
  const SDVariable logits = nn::elu(mmul(clipByNorm(x, 5.0, {1}), w), 1.0) + b;
  const SDVariable cost = loss::sparseSoftmaxCrossEntropy(logits, label).rename("cost");
  const SDVariable slope = grad(cost, x);

  const TensorMap feeds = {{"x", Tensor::from<float>({1, 64}, pixels)}, {"label", Tensor::from<int64_t>({1}, {7})}};
  const TensorMap results = sd.output(feeds, {cost, slope});
  const std::span<const float> values = results.at(slope.name()).values<float>();
  const TensorMap gradients = sd.calculateGradients(feeds, cost, {w, b});

  const Executable step = sd.compile({cost, slope});
  sd.save(path() / "model.ddg");
  const SameDiff again = SameDiff::load(path() / "model.ddg");
  const SDVariable same = again.getVariable("cost");

  // The norm of x is 2, so nothing is clipped.
  const Tensor weights = w.getArr();
  std::vector<double> sums(10);
  for (size_t i = 0; i < 640; ++i) sums[i % 10] += 0.25 * weights.values<float>()[i];
  std::vector<double> errors;
  double total = 0;
  for (const double s : sums) total += errors.emplace_back(std::exp(s >= 0 ? s : std::expm1(s)));
  CHECK_THAT(results.at("cost"), CloseTo(f32({}, {-std::log(errors[7] / total)})));
  for (double& error : errors) error /= total;
  errors[7] -= 1;
  CHECK_THAT(gradients.at("b"), CloseTo(f32(errors)));

  std::vector<double> forX(64);
  std::vector<double> forW;
  for (size_t i = 0; i < 640; ++i) {
    const double atSum = errors[i % 10] * std::min(1.0, std::exp(sums[i % 10]));
    forX[i / 10] += atSum * weights.values<float>()[i];
    forW.push_back(atSum * 0.25);
  }
  CHECK_THAT(Tensor::from<float>({64}, values), CloseTo(f32(forX)));
  CHECK_THAT(gradients.at("w"), CloseTo(f32({64, 10}, forW)));
  CHECK_THAT(step.run(feeds).at("cost"), equalTo(results.at("cost")));
  CHECK_THAT(again.outputSingle(feeds, same), CloseTo(results.at("cost")));
}

TEST_CASE("a feed that is missing, unknown or misshapen is named", "[runtime]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"n", 2});
  const SDVariable y = sum(x, {1}) + sd.placeHolder("offset", DType::f32, {"n"});
  const Tensor pair = f32({1, 2}, {1, 2});
  const Tensor one = f32({1}, {10});
  CHECK_FAILS(sd.output({{"x", pair}}, {y}), R"(input "offset" was not given; it needs f32[n])");
  CHECK_FAILS(sd.output({{"x", pair}, {"ofset", one}}, {y}), R"(no input named "ofset")");
  CHECK_FAILS(sd.output({{"x", one}, {"offset", one}}, {y}), R"(input "x" is f32[1], but it needs f32[n,2])");
  CHECK_FAILS(sd.output({{"x", pair}, {"offset", f64({1}, {1})}}, {y}), "is f64[1], but it needs f32[n]");
  CHECK_FAILS(sd.output({{"x", pair}, {"offset", f32({1, 2})}}, {y}), R"(axis 0 of input "x" makes that size 1)");
  CHECK_FAILS(sd.output({}, {"z"}), R"(no value named "z")");
  CHECK_THAT(sd.outputSingle({{"x", pair}, {"offset", one}}, y), equalTo(f32({1}, {13})));
}

TEST_CASE("a feed stands in for any value, and cuts off what lies behind it", "[runtime]") {
  SameDiff sd;
  const SDVariable hidden = exp(sd.placeHolder("x", DType::f32, {2})).rename("hidden");
  const SDVariable y = hidden * sd.var("w", f32({2, 3}));
  CHECK_THAT(sd.outputSingle({{"hidden", f32({1, 2})}}, y), equalTo(f32({2, 6})));
  CHECK_THAT(sd.outputSingle({{"x", f32({0, 0})}, {"w", f32({7, 8})}}, y), equalTo(f32({7, 8})));
  CHECK_THAT(sd.calculateGradients({{"hidden", f32({4, 5})}}, y, {"w"}).at("w"), equalTo(f32({4, 5})));
  CHECK_THAT(sd.outputSingle({}, "w"), equalTo(f32({2, 3})));
}

TEST_CASE("results follow a change of names", "[runtime]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {});
  const SDVariable y = (x * 2).rename("y");
  CHECK(sd.output({{"x", f32({}, {1})}}, {y}).contains("y"));
  x.rename("input");
  y.rename("twice");
  CHECK_THAT(sd.output({{"input", f32({}, {4})}}, {y}).at("twice"), equalTo(f32({}, {8})));
}
