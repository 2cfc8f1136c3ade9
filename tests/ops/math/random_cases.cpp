#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "ops/math/random.h"
#include "tests/ops/case.h"

namespace dodiff::test {

// The distributions are tested in tests/runtime/api/random_test.cpp.
void randomCases(Table& t) {
  const auto isInRange = [](Var x) {
    const SDVariable drawn = random::uniform(shape(x), 2, 3, x.dataType());
    return (drawn >= 2) & (drawn < 3);
  };
  const auto comparesKeys = [](Var a, Var b) {
    return Variables{mixKeys(a, b) == mixKeys(a, b), mixKeys(a, b) == mixKeys(b, a), mixKeys(a, a) == mixKeys(a, b)};
  };
  t.add("mixKeys", comparesKeys, {i64({}, {0}), i64({}, {1})}).gives({bools({}, {1}), bools({}, {0}), bools({}, {0})});
  t.add("mixKeys", mixKeys, {i64({0, 1}), i64({}, {1})}).fails("an integer scalar");
  t.add("uniform", isInRange, {f32({0, 0, 0})}).gives(bools({1, 1, 1}));
  t.add("uniform stays below its bound in a coarse type",
        [](Var x) { return all(random::uniform(shape(x), 2, 3, DType::bf16) < 3); }, {Tensor::zeros(DType::i8, {4096})})
      .gives(bools({}, {1}));
  t.add("normal without spread", [](Var x) { return random::normal(shape(x), x, 0, x.dataType()); }, {f32({1, -2})})
      .gives(f32({1, -2}))
      .hasGradients({f32({1, 1})});
  t.add("normal of integers", [](Var x) { return random::normal(shape(x), 0, 1, DType::i32); }, {f32({1})})
      .fails("floating-point");
  t.add("bernoulli", [](Var p) { return random::bernoulli(shape(p), p, DType::i32); }, {f32({0, 1, 1, 0})})
      .gives(i32({0, 1, 1, 0}));
  const auto successes = [](double p) { return [=](Var x) { return random::binomial(shape(x), 7, p, DType::i32); }; };
  t.add("no success", successes(0), {i32({0, 0})}).gives(i32({0, 0}));
  t.add("no failure", successes(1), {i32({0, 0})}).gives(i32({7, 7}));
  t.add("no probability", successes(1.5), {i32({0})}).fails("from 0 to 1, not 1.5");
  t.add("no rate", [](Var x) { return random::exponential(shape(x), 0); }, {f32({1})}).fails("a positive rate");
  t.add("multinomial", [](Var x) { return random::multinomial(x, 2); },
        {f32({2, 3}, {-kInf, 0, -kInf, -kInf, -kInf, 9})})
      .gives(i64({2, 2}, {1, 1, 2, 2}));
  t.add("dropout outside training", [](Var x) { return nn::dropout(x); }, {f32({1, 2})})
      .gives(f32({1, 2}))
      .hasGradients({f32({1, 1})});
  t.add("dropout of all", [](Var x) { return nn::dropout(x, {.rate = 1, .always = true}); }, {f32({1, 2})})
      .gives(f32({0, 0}))
      .hasGradients({f32({0, 0})});
  t.add("dropout", [](Var x) { return nn::dropout(x, {.rate = 1.5}); }, {f32({1})}).fails("from 0 to 1");
}

}  // namespace dodiff::test
