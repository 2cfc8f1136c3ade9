#include <dodiff/arithmetic.h>
#include <dodiff/indexing.h>
#include <dodiff/shape.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

Tensor matrix() { return f32({2, 3}, {1, 2, 3, 4, 5, 6}); }

/// Valid for any axis whose size is a name.
Input indices(const Shape& shape) { return random(DType::i64, shape, {-2, 2}); }

void gatherRows(Table& t) {
  const auto along = [](int64_t axis) { return [=](Var x, Var i) { return gather(x, i, axis); }; };
  t.add("rows, one of them twice", along(0), {matrix(), i64({1, 0, -1})})
      .gives(f32({3, 3}, {4, 5, 6, 1, 2, 3, 4, 5, 6}))
      .hasGradients({f32({2, 3}, {1, 1, 1, 2, 2, 2})});
  t.add("columns by a matrix", along(-1), {matrix(), i32({2, 1}, {2, 0})}).gives(f32({2, 2, 1}, {3, 1, 6, 4}));
  t.add("by a scalar", along(1), {matrix(), i64({}, {-2})}).gives(f32({2, 5}));
  t.add("by bytes", along(0), {bools({0, 1}), tensorOf(DType::u8, {3}, {1, 1, 0})}).gives(bools({1, 1, 0}));
  t.add("by no indices", along(0), {matrix(), i64({0}, {})})
      .gives(f32({0, 3}, {}))
      .hasGradients({f32({2, 3}, {0, 0, 0, 0, 0, 0})});
  t.add("an embedding", along(0), {random({"n", "k"}), indices({"m", 3})});
  t.add("three lookups in one table",
        [](Var x, Var i, Var j) { return std::vector{gather(x, i), gather(x, j), gather(x, j, 1)}; },
        {random({"n", "k"}), indices({"m"}), constant(i64({}, {-1}))});
  t.add("a middle axis", along(1), {random({2, "n", "k"}), indices({"m"})});
  t.add("the last axis", along(1), {random({"k", "n"}), indices({"m"})});
  t.add("sizes", [](Var x, Var order) { return reshape(x, gather(shape(x), order)); },
        {matrix(), constant(i64({1, 0}))})
      .gives(f32({3, 2}, {1, 2, 3, 4, 5, 6}));
  t.add("past the end", along(1), {matrix(), i64({0, 3})})
      .failsToRun("index 3 is out of range for axis 1, which has size 3");
  t.add("before the start", along(0), {matrix(), i64({-3})}).failsToRun("index -3 is out of range for axis 0");
  t.add("from nothing", along(0), {random({0}), i64({0})})
      .failsToRun("index 0 is out of range for axis 0, which has size 0");
  t.add("by a u64 that is no -1", along(0), {matrix(), i64({-1}).castTo(DType::u64)})
      .failsToRun("index 18446744073709551615 is out of range");
  t.add("out of range on a thread", along(0), {random({2, 1 << 16}), i64({0, 1, 0, 7})}).failsToRun("index 7");
  t.add("by floats", along(0), {matrix(), f32({0})}).fails("indices must be integers, but are f32[1]");
  t.add("a missing axis", along(2), {matrix(), i64({0})}).fails("axis 2 is out of range for rank 2");
}

void gatherElementsRows(Table& t) {
  const auto along = [](int64_t axis) { return [=](Var x, Var i) { return gatherElements(x, i, axis); }; };
  t.add("elements of rows", along(1), {matrix(), i64({2, 2}, {2, 2, 0, -2})})
      .gives(f32({2, 2}, {3, 3, 4, 5}))
      .hasGradients(f32({2, 2}, {1, 2, 4, 8}), {f32({2, 3}, {0, 0, 3, 4, 8, 0})});
  t.add("elements of some columns", along(0), {matrix(), i32({3, 2}, {1, 0, 0, 0, 1, 1})})
      .gives(f32({3, 2}, {4, 2, 1, 2, 4, 5}));
  t.add("elements", along(1), {random({"n", "m", 3}), indices({"n", "k", 2})});
  t.add("elements", along(-1), {random({"n", "m"}), indices({"n", "k"})});
  t.add("an element past the end", along(0), {matrix(), i64({1, 1}, {2})}).failsToRun("index 2 is out of range");
  t.add("too many rows of indices", along(1), {matrix(), i64({3, 1}, {0, 0, 0})})
      .fails("the indices i64[3,1] are longer than f32[2,3] along axis 0");
  t.add("indices of another rank", along(0), {matrix(), i64({0})}).fails("need the rank of");
}

void gatherNdRows(Table& t) {
  const auto with = [](int64_t batchDims) { return [=](Var x, Var i) { return gatherNd(x, i, batchDims); }; };
  t.add("coordinates", with(0), {matrix(), i64({3, 2}, {1, 0, 0, -1, 1, 0})})
      .gives(f32({4, 3, 4}))
      .hasGradients({f32({2, 3}, {0, 0, 1, 2, 0, 0})});
  t.add("coordinates of a row", with(0), {matrix(), i64({1})}).gives(f32({4, 5, 6}));
  t.add("no coordinates", with(0), {f32({1, 2}), i64({2, 0}, {})}).gives(f32({2, 2}, {1, 2, 1, 2}));
  t.add("coordinates in a batch", with(1), {matrix(), i64({2, 2, 1}, {2, 0, 1, 1})}).gives(f32({2, 2}, {3, 1, 5, 5}));
  t.add("coordinates", with(1), {random({"n", 2, 3, "k"}), indices({"n", "m", 2})});
  t.add("a coordinate past the end", with(0), {matrix(), i64({0, 3})}).failsToRun("index 3 is out of range for axis 1");
  t.add("too many coordinates", with(0), {matrix(), i64({0, 0, 0})}).fails("has only 2 axes to index");
  t.add("unequal batches", with(1), {matrix(), i64({1, 1}, {0})}).fails("differ along the batch axis 0");
  t.add("only batch axes", with(1), {matrix(), i64({0, 0})}).fails("cannot have 1 batch axes");
}

void scatterModeRows(Table& t) {
  const auto by = [](ScatterMode mode) { return [=](Var x, Var i, Var u) { return scatter(x, i, u, 0, mode); }; };
  const std::vector<Input> twice = {f32({2, 3, 4}), i64({0, -1, 0}), f32({5, 1, 7})};
  t.add("the last update stays", by(ScatterMode::replace), twice)
      .gives(f32({7, 3, 1}))
      .hasGradients({f32({0, 1, 0}), f32({0, 1, 1})});
  t.add("add", by(ScatterMode::add), twice).gives(f32({14, 3, 5})).hasGradients({f32({1, 1, 1}), f32({1, 1, 1})});
  t.add("mul", by(ScatterMode::mul), twice).gives(f32({70, 3, 4})).hasGradients({f32({35, 1, 1}), f32({14, 4, 10})});
  t.add("max", by(ScatterMode::max), twice).gives(f32({7, 3, 4})).hasGradients({f32({0, 1, 1}), f32({0, 0, 1})});
  t.add("min", by(ScatterMode::min), twice).gives(f32({2, 3, 1})).hasGradients({f32({1, 1, 0}), f32({0, 1, 0})});
  t.add("mul with one zero and with two", by(ScatterMode::mul), {f32({2, 0}), i64({0, 0, 1, 1}), f32({0, 3, 0, 5})})
      .gives(f32({0, 0}))
      .hasGradients({f32({0, 0}), f32({6, 0, 0, 0})});
  t.add("a tie", by(ScatterMode::max), {f32({2}), i64({0, 0}), f32({2, 1})})
      .hasGradients({f32({0.5}), f32({0.5, 0})})
      .atKink();
  t.add("a NaN", by(ScatterMode::min), {f32({1, kNan}), i64({0, 0, 1}), f32({kNan, 0, 0})}).gives(f32({kNan, kNan}));
  t.add("a NaN that is replaced", by(ScatterMode::replace), {f32({kNan}), i64({0}), f32({1})}).gives(f32({1}));
  t.add("integers", by(ScatterMode::add), {i32({1, 2}), i32({1, 1}), i32({10, 20})}).gives(i32({1, 32}));
  t.add("bools", by(ScatterMode::mul), {bools({1, 1}), i64({0, 1}), bools({0, 1})}).gives(bools({0, 1}));
  t.add("no updates", by(ScatterMode::replace), {f32({1, 2}), i64({0}, {}), f32({0}, {})}).gives(f32({1, 2}));
  for (const ScatterMode mode : {ScatterMode::replace, ScatterMode::add}) {
    t.add("rows", by(mode), {random({"n", "k"}), indices({"m"}), random({"m", "k"})});
  }
  for (const ScatterMode mode : {ScatterMode::mul, ScatterMode::max, ScatterMode::min}) {
    t.add("rows", by(mode), {random({"n", 2}), indices({3}), random({3, 2})});
  }
  t.add("an update past the end", by(ScatterMode::replace), {f32({1}), i64({1}), f32({1})})
      .failsToRun("index 1 is out of range");
  t.add("an update of nothing", by(ScatterMode::add), {random({0}), i64({0}), f32({1})})
      .fails("out of range for f32[0], which is empty");
  t.add("too few updates", by(ScatterMode::replace), {matrix(), i64({1}), f32({1, 2}, {1, 2})})
      .fails("need updates of shape [1,3], but got f32[1,2]");
  t.add("updates of another type", by(ScatterMode::replace), {f32({1}), i64({0}), i64({1})}).fails("cannot mix");
}

void scatterPlaceRows(Table& t) {
  t.add("scatter columns", [](Var x, Var i, Var u) { return scatter(x, i, u, 1); },
        {matrix(), i64({2}), f32({2, 1}, {7, 8})})
      .gives(f32({2, 3}, {1, 2, 7, 4, 5, 8}));
  t.add("scatter elements", [](Var x, Var i, Var u) { return scatterElements(x, i, u, 0); },
        {matrix(), i64({1, 2}, {1, 0}), f32({1, 2}, {7, 8})})
      .gives(f32({2, 3}, {1, 8, 3, 7, 5, 6}));
  t.add("scatter by coordinates", [](Var x, Var i, Var u) { return scatterNd(x, i, u, ScatterMode::add); },
        {matrix(), i64({3, 2}, {0, 1, 1, -1, 0, 1}), f32({10, 20, 30})})
      .gives(f32({2, 3}, {1, 42, 3, 4, 5, 26}));
  t.add("scatter a value into itself",
        [](Var x, Var i) {
          const SDVariable y = square(x);
          return -scatter(y, i, y);
        },
        {f32({1, 2, 3}), i64({1, 2, 0})})
      .gives(f32({-9, -1, -4}));
  t.add("scatter into a transposed value", [](Var x, Var i, Var u) { return -scatter(transpose(square(x)), i, u); },
        {random({"n", "k"}), indices({"m"}), random({"m", "n"})});
  t.add("scatter, and read the old values", [](Var x, Var i, Var u) { return scatterNd(square(x), i, u) + square(x); },
        {random({"n", "k"}), indices({"m", 1}), random({"m", "k"})});
}

}  // namespace

void gatherCases(Table& t) {
  gatherRows(t);
  gatherElementsRows(t);
  gatherNdRows(t);
  scatterModeRows(t);
  scatterPlaceRows(t);
}

}  // namespace dodiff::test
