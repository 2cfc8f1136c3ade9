#include <dodiff/generators.h>
#include <dodiff/shape.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

void rangeRows(Table& t) {
  const auto steps = [](Var start, Var limit, Var step) { return range(start, limit, step); };
  const auto of = [](DType dtype, double start, double limit, double step) {
    return std::vector<Input>{tensorOf(dtype, {}, {start}), tensorOf(dtype, {}, {limit}), tensorOf(dtype, {}, {step})};
  };
  t.add("range", steps, of(DType::i64, 3, 9, 3)).gives(i64({3, 6}));
  t.add("downwards", steps, of(DType::i32, 10, 3, -3)).gives(i32({10, 7, 4}));
  t.add("the wrong way", steps, of(DType::i64, 3, 1, 5)).gives(i64({0}, {}));
  t.add("wider than its type", steps, of(DType::i8, -100, 101, 100)).gives(tensorOf(DType::i8, {3}, {-100, 0, 100}));
  t.add("across all of i64", steps, {i64({}, {INT64_MIN}), i64({}, {INT64_MAX}), i64({}, {INT64_MAX})})
      .gives(i64({INT64_MIN, -1, INT64_MAX - 1}));
  t.add("floats", steps, of(DType::f32, 1, 2.25, 0.5))
      .gives(f32({1, 1.5, 2}))
      .hasGradients({f32({}, {3}), f32({}, {0}), f32({}, {3})});
  t.add("tenths", steps, of(DType::f32, 0, 0.3, 0.1)).gives(f32({0, 0.1, 0.2})).onlyInF32().atKink();
  t.add("up to a size", [](Var x) { return range(sizeAt(x, 0)); }, {i32({7, 7, 7})}).gives(i64({0, 1, 2}));
  t.add("every other of a size", [](Var x) { return range(0, sizeAt(x, 0), 2); }, {i32({7, 7, 7})}).gives(i64({0, 2}));
  t.add("from beyond a size", [](Var x) { return range(5, sizeAt(x, 0)); }, {i32({7, 7, 7})}).gives(i64({0}, {}));
  t.add("a step of 0", steps, of(DType::i64, 0, 1, 0)).failsToRun("the step of a range cannot be 0");
  t.add("no end", steps, of(DType::f32, 0, kInf, 1)).failsToRun("the steps of 1 from 0 to inf cannot be counted");
  t.add("a vector as the limit", [](Var x) { return range(x); }, {i64({1, 2})}).fails("must be a scalar");

  const auto spaced = [](int count) { return [=](Var start, Var stop) { return linspace(start, stop, count); }; };
  t.add("linspace", spaced(5), {f32({}, {1}), f32({}, {-1})})
      .gives(f32({1, 0.5, 0, -0.5, -1}))
      .hasGradients(f32({1, 4, 0, 0, 2}), {f32({}, {4}), f32({}, {3})});
  t.add("linspace of one", spaced(1), {f32({}, {1}), f32({}, {2})}).gives(f32({1}));
  t.add("linspace by a count", [](Var count) { return linspace(0, 1, count); }, {i32({}, {3})}).gives(f32({0, 0.5, 1}));
  t.add("linspace of integers", spaced(2), {i64({}, {1}), i64({}, {2})}).fails("linspace needs floats");
}

void patternRows(Table& t) {
  t.add("fill", [](Var sizes) { return fill(sizes, DType::i32, 7); }, {i64({1, 2})}).gives(i32({1, 2}, {7, 7}));
  t.add("fill", [](Var sizes) { return fill(sizes, DType::i32, 0.5); }, {i64({2})}).fails("0.5 does not fit");
  t.add("eye", [](Var n) { return eye(n, n); }, {i64({}, {2})}).gives(f32({2, 2}, {1, 0, 0, 1}));
  t.add("eye above the diagonal", [](Var n) { return eye(2, n, DType::i32, 1); }, {i32({}, {3})})
      .gives(i32({2, 3}, {0, 1, 0, 0, 0, 1}));
  t.add("eye of numbers", [] { return eye(2, 2); }, {}).fails("at least one operand must be an SDVariable");

  t.add("oneHot", [](Var i) { return oneHot(i, 3); }, {i32({2, 0, 3, -1})})
      .gives(f32({4, 3}, {0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0}));
  t.add("oneHot along the first axis", [](Var i, Var depth) { return oneHot(i, depth, 0, DType::boolean); },
        {i64({2, 0}), i64({1}, {3})})
      .gives(bools({3, 2}, {0, 1, 0, 0, 1, 0}));
  t.add("oneHot of floats", [](Var i) { return oneHot(i, 3); }, {f32({1})}).fails("oneHot needs integers");
  t.add("oneHot of a negative depth", [](Var i) { return oneHot(i, -1); }, {i64({1})}).fails("negative size");
}

void triangleRows(Table& t) {
  const Tensor matrix = f32({2, 3}, {1, 2, 3, 4, 5, 6});
  t.add("triu", [](Var x) { return linalg::triu(x); }, {matrix})
      .gives(f32({2, 3}, {1, 2, 3, 0, 5, 6}))
      .hasGradients({f32({2, 3}, {1, 1, 1, 0, 1, 1})});
  t.add("tril", [](Var x, Var k) { return linalg::tril(x, k); }, {matrix, i64({}, {-1})})
      .gives(f32({2, 3}, {0, 0, 0, 4, 0, 0}));
  t.add("tril of all", [](Var x) { return linalg::tril(x, INT64_MAX); }, {matrix}).gives(matrix);
  t.add("tril over NaN", [](Var x) { return linalg::tril(x); }, {f32({1, 2}, {1, kNan})}).gives(f32({1, 2}, {1, 0}));
  t.add("triu of a batch", [](Var x) { return linalg::triu(x, 1); }, {random({2, "n", "m"})});
  t.add("triu of a vector", [](Var x) { return linalg::triu(x); }, {f32({1})}).fails("a triangle needs matrices");
}

}  // namespace

void generatorsCases(Table& t) {
  rangeRows(t);
  patternRows(t);
  triangleRows(t);
}

}  // namespace dodiff::test
