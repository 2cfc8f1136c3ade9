#include <algorithm>
#include <cmath>
#include <numeric>

#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include <dodiff/init.h>

#include "graph/tensor/convert.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::WithinAbs;

namespace {

/// The mean of the values' distances from `centre`, to a power.
double moment(const std::vector<double>& values, double centre, int power) {
  const auto add = [=](double total, double x) { return total + std::pow(x - centre, power); };
  return std::accumulate(values.begin(), values.end(), 0.0, add) / static_cast<double>(values.size());
}

/// The fourth moment over the squared variance, which tells the two distributions apart.
constexpr double kNormal = 3;
constexpr double kUniform = 1.8;

/// The margins are about five standard errors of 20,000 normal draws.
void checkDraws(const WeightInit& weights, const Sizes& shape, double mean, double variance, double kurtosis) {
  const Tensor tensor = weights(shape, 1);
  CAPTURE(tensor, variance, kurtosis);
  REQUIRE(tensor.shape() == shape);
  const std::vector<double> values = toVector<double>(tensor);
  CHECK_THAT(moment(values, mean, 1) / std::sqrt(variance), WithinAbs(0, 0.035));
  CHECK_THAT(moment(values, mean, 2) / variance, WithinAbs(1, 0.05));
  CHECK_THAT(moment(values, mean, 4) / std::pow(moment(values, mean, 2), 2), WithinAbs(kurtosis, 0.17));
}

void checkFans(const Sizes& shape, double fanIn, double fanOut) {
  checkDraws(init::xavier(), shape, 0, 2 / (fanIn + fanOut), kNormal);
  checkDraws(init::xavierUniform(), shape, 0, 2 / (fanIn + fanOut), kUniform);
  checkDraws(init::xavierFanIn(), shape, 0, 1 / fanIn, kNormal);
  checkDraws(init::lecunUniform(), shape, 0, 1 / fanIn, kUniform);
  checkDraws(init::relu(), shape, 0, 2 / fanIn, kNormal);
  checkDraws(init::reluUniform(), shape, 0, 2 / fanIn, kUniform);
}

}  // namespace

TEST_CASE("random initializers have their distribution and variance", "[init]") {
  checkDraws(init::normal(3, 2), {20000}, 3, 4, kNormal);
  checkDraws(init::uniform(1, 7), {20000}, 4, 3, kUniform);
  checkFans({400, 50}, 400, 50);
  checkFans({100, 8, 5, 5}, 8 * 25, 100 * 25);
}

TEST_CASE("initial weights follow from the seed alone", "[init]") {
  const WeightInit weights = init::xavier();
  CHECK_THAT(weights({4, 4}, 7), equalTo(weights({4, 4}, 7)));
  const std::vector<double> first = toVector<double>(weights({4, 4}, 7));
  const std::vector<double> next = toVector<double>(weights({4, 4}, 8));
  CHECK(std::ranges::find_first_of(first, next) == first.end());
}

TEST_CASE("fixed initializers give their values", "[init]") {
  CHECK_THAT(init::zero()({2}, 1), equalTo(f64({0, 0})));
  CHECK_THAT(init::one()({}, 1), equalTo(f64({}, {1})));
  CHECK_THAT(init::identity()({3, 2}, 1), equalTo(f64({3, 2}, {1, 0, 0, 1, 0, 0})));
  CHECK_FAILS(init::identity()({3}, 1), "needs a matrix, not the shape [3]");
  CHECK(init::relu()({0, 3}, 1).size() == 0);
}
