#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>

#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

constexpr int64_t kDraws = 100000;

/// Checks a mean of `kDraws` draws to within five standard errors.
void checkMean(const SameDiff& sd, const SDVariable& draws, double expected, double variance) {
  const auto actual = sd.outputSingle({}, mean(castTo(draws, DType::f64))).item<double>();
  CHECK(std::abs(actual - expected) < 5 * std::sqrt(variance / kDraws));
}

}  // namespace

TEST_CASE("random ops draw from their distributions, independently", "[random]") {
  SameDiff sd;
  const SDVariable sizes = sd.constant(i64({kDraws}));
  const SDVariable flat = random::uniform(sizes, -1, 3);
  checkMean(sd, flat, 1, 4.0 / 3);
  checkMean(sd, flat < 0, 0.25, 0.1875);
  checkMean(sd, (flat - 1) * random::uniform(sizes, -2, 2), 0, 16.0 / 9);
  checkMean(sd, random::uniform(sizes, -2, 2, DType::i32) == -2, 0.25, 0.1875);
  const SDVariable bell = random::normal(sizes, 1, 2);
  checkMean(sd, bell, 1, 4);
  checkMean(sd, square(bell - 1), 4, 32);
  checkMean(sd, bell > 3, 0.158655, 0.1335);
  checkMean(sd, random::bernoulli(sizes, 0.1), 0.1, 0.09);
  checkMean(sd, random::multinomial(sd.constant(f32({0, std::log(3.0), 0})), kDraws) == 1, 0.6, 0.24);
}

TEST_CASE("each call draws anew, and the seed fixes all of them", "[random]") {
  SameDiff sd;
  const SDVariable drawn = random::uniform(sd.constant(i64({8})));
  const Executable compiled = sd.compile({drawn});
  const auto twoCalls = [&](uint64_t seed) {
    sd.setSeed(seed);
    const Tensor first = sd.outputSingle({}, drawn);
    return std::pair(first, compiled.run({}).at(drawn.name()));
  };
  const auto [first, second] = twoCalls(1);
  CHECK_THAT(second, !equalTo(first));
  CHECK_THAT(twoCalls(2).first, !equalTo(first));
  sd.setCompileOptions({.optimize = false});
  const auto [firstAgain, secondAgain] = twoCalls(1);
  CHECK_THAT(firstAgain, equalTo(first));
  CHECK_THAT(secondAgain, equalTo(second));
}

TEST_CASE("a gradient sees the mask of its forward pass", "[random]") {
  SameDiff sd;
  const SDVariable x = sd.var("x", Tensor::ones(DType::f32, {kDraws}));
  const SDVariable y = nn::dropout(x, {.rate = 0.2, .always = true});
  const SDVariable slope = grad(y, x);
  const TensorMap results = sd.output({}, {y, slope});
  CHECK_THAT(results.at(slope.name()), equalTo(results.at(y.name())));
  checkMean(sd, y == 0, 0.2, 0.16);
  checkMean(sd, y, 1, 0.25);
}

TEST_CASE("dropout costs nothing outside training", "[random]") {
  SameDiff sd;
  const SDVariable y = nn::dropout(sd.placeHolder("x", DType::f32, {"n"})) + 1;
  CHECK(sd.outputs().size() == 1);
  CHECK(sd.compile({y}).profile({{"x", f32({1, 2})}}, 1).size() == 1);
}
