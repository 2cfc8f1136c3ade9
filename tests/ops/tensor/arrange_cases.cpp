// The edges and refusals of indexing, arranging and segments. Their usual results are in samediff/cases.cpp.

#include <dodiff/arrange.h>
#include <dodiff/sdindex.h>
#include <dodiff/segments.h>
#include <dodiff/shorthands.h>

#include "ops/support/require.h"
#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

Tensor five() { return f32({0, 1, 2, 3, 4}); }
Tensor grid() { return f32({2, 3}, {1, 2, 3, 4, 5, 6}); }

void indexRows(Table& t) {
  using I = SDIndex;
  const auto picking = [](const std::vector<I>& indices) { return [=](Var x) { return get(x, indices); }; };
  t.add("no index", picking({}), {grid()}).gives(grid());
  t.add("a column", picking({I::all(), I::point(-1)}), {grid()})
      .gives(f32({3, 6}))
      .hasGradients({f32({2, 3}, {0, 0, 1, 0, 0, 1})});
  t.add("two points", picking({I::point(1), I::point(0)}), {grid()}).gives(f32({}, {4}));
  t.add("a kept point", picking({I::point(1, KeepDims::yes), I::interval(1, {})}), {grid()}).gives(f32({1, 2}, {5, 6}));
  t.add("the stride is in the middle", picking({I::interval(0, 2, 4)}), {five()}).gives(f32({0, 2}));
  t.add("an inclusive end", picking({I::interval(0, 2, 4).inclusive()}), {five()}).gives(f32({0, 2, 4}));
  t.add("up to the last", picking({I::interval(-2, -1).inclusive()}), {five()}).gives(f32({3, 4}));
  t.add("down to the first", picking({I::interval(2, -1, 0).inclusive()}), {five()}).gives(f32({2, 1, 0}));
  t.add("open and inclusive", picking({I::interval({}, -2, {}).inclusive()}), {five()}).gives(f32({4, 2, 0}));
  t.add("past the end", picking({I::interval(7, 9)}), {five()}).gives(f32({0}, {}));
  t.add("any sizes", picking({I::interval(1, {}), I::point(1), I::interval({}, -1, {})}), {random({"n", "m", "k"})});
  t.add("a point out of range", picking({I::point(5)}), {five()}).fails("point 5 is out of range for axis 0 of f32[5]");
  t.add("too many indices", picking({I::all(), I::all()}), {five()}).fails("2 indices are too many");
  t.add("no stride", [](Var x) { return get(x, {I::interval(0, 0, 2)}); }, {five()}).fails("cannot be 0");

  const auto fed = [](Var x, Var row, Var end) { return get(x, {I::point(row), I::interval(0, end).inclusive()}); };
  t.add("fed positions", fed, {grid(), i32({}, {-1}), i64({}, {1})}).gives(f32({4, 5}));
  t.add("a fed point out of range", fed, {grid(), i32({}, {2}), i64({}, {1})}).failsToRun("index 2 is out of range");
  t.add("a real point", fed, {grid(), f32({}, {1}), i64({}, {1})}).fails("must be one integer");

  t.add("put a number", [](Var x) { return put(x, {I::all(), I::point(1)}, 9); }, {grid()})
      .gives(f32({2, 3}, {1, 9, 3, 4, 9, 6}))
      .hasGradients({f32({2, 3}, {1, 0, 1, 1, 0, 1})});
  t.add("put too much", [](Var x, Var y) { return put(x, {I::point(0)}, y); }, {grid(), grid()}).fails("f32[2,3]");
}

void arrangeRows(Table& t) {
  const auto block = [](Var x, Var begin, Var sizes) { return slice(x, begin, sizes); };
  t.add("slice of the first axis", block, {grid(), withKnownSizes(i32({1})), withKnownSizes(i64({-1}))})
      .gives(f32({1, 3}, {4, 5, 6}));
  const auto from = [](int64_t begin, int64_t size) { return [=](Var x) { return slice(x, {begin}, {size}); }; };
  t.add("an empty slice", from(5, 0), {five()}).gives(f32({0}, {}));
  t.add("a slice past the end", from(3, 3), {five()}).failsToRun("must lie inside");
  t.add("a slice before the start", from(-2, 1), {five()}).failsToRun("but got -2");
  t.add("too few sizes", [](Var x) { return slice(x, {0, 0}, {1}); }, {grid()}).fails("2 starts and 1 sizes");
  t.add("starts for more axes than there can be", [](Var x, Var list) { return slice(x, list, list); },
        {grid(), withKnownSizes(random(DType::i64, {99}))})
      .fails("has items for 99 axes, over the limit");

  const auto repeated = [](Var x, Var counts) { return repeat(x, counts, 0); };
  t.add("runs of none", repeated, {five(), i32({0, 2, 0, 1, 0})})
      .gives(f32({1, 1, 3}))
      .hasGradients({f32({0, 2, 0, 1, 0})});
  t.add("no copies", repeated, {grid(), i64({}, {0})}).gives(f32({0, 3}, {}));
  t.add("a negative count", repeated, {grid(), i64({2, -1})}).failsToRun("cannot be negative, but got -1");
  t.add("too many counts", repeated, {grid(), i64({1, 1, 1})}).fails("one for each slice");

  t.add("a mask of a given length", [](Var x) { return sequenceMask(x, 2, DType::f32); }, {i32({3, 1}, {3, 0, 1})})
      .gives(f32({3, 1, 2}, {1, 1, 0, 0, 1, 0}));
  const auto dense = [](Var indices, Var value) { return sparseToDense(indices, {2, 2}, value, -1); };
  t.add("one value on a background", dense, {i64({2, 2}, {0, 1, 1, 0}), f32({}, {7})})
      .gives(f32({2, 2}, {-1, 7, 7, -1}));
  t.add("too few coordinates", dense, {i64({1, 1}, {0}), f32({}, {7})}).fails("[count, rank]");
  t.add("a permutation keeps its type", invertPermutation, {i32({2, 0, 1})}).gives(i32({1, 2, 0}));
  t.add("no permutation", invertPermutation, {i32({0, 2, 2})}).failsToRun("each of 0, 1, ... once");
  const auto lacking = [](Var x, Var others) { return listDiff(x, others).values; };
  t.add("listDiff of floats", lacking, {f32({3, 1, 3, 2}), constant(f32({1, 9}))})
      .gives(f32({3, 3, 2}))
      .hasGradients({f32({1, 0, 1, 1})})
      .atKink();
  t.add("nothing to leave out", lacking, {i64({2, 1}), i64({0}, {})}).gives(i64({2, 1}));
  t.add("a grid of matrices", [](Var x) { return meshgrid({x}); }, {grid()}).fails("a vector");

  const auto thereAndBack = [](Var x) { return cnn::batchToSpace(cnn::spaceToBatch(x, {2}, {1, 2}), {2}, {1, 2}); };
  t.add("blocks of a line", thereAndBack, {grid().reshape({2, 1, 3})}).gives(grid().reshape({2, 1, 3}));
  t.add("blocks that do not divide", thereAndBack, {random({1, 1, 4})}).fails("spaceToBatch of f32[1,1,4]");
  t.add("empty blocks", [](Var x) { return cnn::batchToSpace(x, {0}); }, {random({2, 1, 4})}).fails("positive size");
}

void segmentRows(Table& t) {
  const auto ofThree = [](auto reduce) { return [=](Var x, Var ids) { return reduce(x, ids, 3); }; };
  t.add("an empty group's maximum", ofThree(unsortedSegmentMax), {f32({-1, -2}), i32({2, 2})})
      .gives(f32({-kInf, -kInf, -1}));
  t.add("an empty group's minimum", ofThree(unsortedSegmentMin), {i32({4, 5}), i32({0, 2})})
      .gives(i32({4, INT32_MAX, 5}));
  t.add("ids for each element", ofThree(unsortedSegmentSum), {grid(), i64({2, 3}, {0, 2, 0, 2, 2, 0})})
      .gives(f32({10, 0, 11}));
  t.add("means", ofThree(unsortedSegmentMean), {random({"n", "m"}), random(DType::i32, {"n"}, {0, 3})});
  t.add("a negative id", ofThree(unsortedSegmentSum), {f32({1, 2}), i32({0, -1})}).failsToRun("but got -1");
  t.add("an id past the groups", ofThree(unsortedSegmentSum), {f32({1, 2}), i32({0, 3})}).failsToRun("but got 3");
  t.add("too few ids", segmentSum, {five(), i32({0, 1})}).fails("the shape of the first axes of f32[5]");
  t.add("real ids", segmentSum, {five(), five()}).fails("the ids must be integers");
  t.add("ids in any order", segmentMax, {f32({-1, -2, -3}), i32({2, 0, 2})}).gives(f32({-2, 0, -1}));
  t.add("no segments", segmentSum, {random({0, 2}), i32({0}, {})}).gives(f32({0, 2}, {}));

  const auto halves = [](Var x, Var ids) { return dynamicPartition(x, ids, 2); };
  t.add("an empty partition", halves, {f32({1, 2}), i32({1, 1})}).gives({f32({0}, {}), f32({1, 2})});
  t.add("no such partition", halves, {f32({1, 2}), i32({1, 2})}).failsToRun("but got 2");
  const auto stitched = [](Var i, Var j, Var a, Var b) { return dynamicStitch({i, j}, {a, b}); };
  t.add("a gap and an overlap", stitched, {i32({3, 0}), i64({}, {0}), f32({1, 2}), f32({}, {5})})
      .gives(f32({5, 0, 0, 1}))
      .hasGradients({f32({1, 0}), f32({}, {1})});
  t.add("a part without ids", [](Var x) { return dynamicStitch({}, {x}); }, {five()}).fails("got 0 for 1");
}

void shorthandRows(Table& t) {
  t.add("floorDiv", floorDiv, {f32({-7, 7, -6, 1, -1, 1, kInf}), f32({2, -2, 3, 0, kInf, kInf, 2})})
      .gives(f32({-4, -4, -2, kInf, -1, 0, kInf}));
  t.add("a quotient that rounds up", floorDiv, {f64({1}), f64({0.1})}).gives(f64({9})).atKink();
  t.add("floorDiv of bytes", floorDiv, {tensorOf(DType::u8, {1}, {255}), tensorOf(DType::u8, {1}, {2})})
      .gives(tensorOf(DType::u8, {1}, {127}));
  t.add("rationalTanh", rationalTanh, {f32({0, -kInf, 6e4})})
      .gives(f32({0, -1.7159, 1.7159}))
      .hasGradients({f32({1.7159 * 2 / 3, 0, 0})});
  t.add("step at the cutoff", [](Var x) { return step(x); }, {i32({-1, 0, 1})}).gives(i32({0, 0, 1}));
  t.add("assign converts", assign, {grid(), i32({}, {2})}).gives(Tensor::full(DType::f32, {2, 3}, 2));
  t.add("assign of more", assign, {f32({1, 2, 3}), grid()}).fails("assign of f32[2,3] to f32[3]");
  t.add("a bias of another size", [](Var x, Var b) { return nn::biasAdd(x, b); }, {grid(), f32({1, 2})})
      .fails("the bias must be [3]");
  t.add("a matrix too few", [](Var x) { return batchMmul({x, x}, {x}); }, {grid()}).fails("needs pairs");
}

void assertionRows(Table& t) {
  const auto positive = [](Var x) { return guarded(x, assertAll(x > 0, "all must be positive")); };
  t.add("an assertion that holds", positive, {f32({1, 2})}).gives(f32({1, 2}));
  t.add("an assertion that fails", positive, {f32({1, -2})}).failsToRun("all must be positive");
  const auto asLong = [](Var x, Var y) { return requireSize(x, -1, shape(y), "the lengths must agree"); };
  t.add("a size that is required", asLong, {random({2, "n"}), random({"n"})});
  t.add("another size than is required", asLong, {f32({1}), f32({1, 2})}).fails("must agree, but they are 2 and 1");
}

}  // namespace

void arrangeCases(Table& t) {
  indexRows(t);
  assertionRows(t);
  arrangeRows(t);
  segmentRows(t);
  shorthandRows(t);
}

}  // namespace dodiff::test
