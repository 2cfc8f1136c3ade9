#include <algorithm>

#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE("closeness is exact about NaN, infinities, integers, types and shapes", "[support]") {
  CHECK_THAT(f32({kNan, kInf, -kInf, 1.000001}), CloseTo(f32({kNan, kInf, -kInf, 1})));
  for (const double special : {kNan, kInf, -kInf}) {
    CHECK_THAT(f32({special}), !CloseTo(f32({1})));
    CHECK_THAT(f32({3e38}), !CloseTo(f32({special})));
  }
  CHECK_THAT(f32({kInf}), !CloseTo(f32({-kInf})));
  CHECK_THAT(i64({INT64_MAX}), !CloseTo(i64({INT64_MAX - 1}), {1, 1}));
  CHECK(difference(f32({1}), f64({1})) == "got f32[1], not f64[1]");
  CHECK(difference(f32({1}), f32({}, {1})) == "got f32[1], not f32[]");
  CHECK(difference(f32({2, 2}, {1, 2, 5, 6}), f32({2, 2}, {1, 2, 3, 4})) ==
        "2 elements of f32[2,2] differ; the one at [1,0] is 5, not 3");
}

TEST_CASE("random tensors follow their seed and stay in their domain", "[support]") {
  const Tensor digits = randomTensor(DType::i64, {100}, 1, {-2, 3});
  CHECK_THAT(digits, equalTo(randomTensor(DType::i64, {100}, 1, {-2, 3})));
  CHECK_THAT(digits, !equalTo(randomTensor(DType::i64, {100}, 2, {-2, 3})));
  CHECK(std::ranges::min(digits.values<int64_t>()) == -2);
  CHECK(std::ranges::max(digits.values<int64_t>()) == 2);
  CHECK_FAILS(randomTensor(DType::f32, {-1}, 1), "negative size");
}
