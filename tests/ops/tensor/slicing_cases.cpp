#include <dodiff/arithmetic.h>
#include <dodiff/slicing.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

void sliceRows(Table& t) {
  const auto slice = [](int64_t begin, int64_t end, int64_t stride) {
    return [=](Var x) { return stridedSlice(x, {begin}, {end}, {stride}, {-1}); };
  };
  const Tensor five = f32({0, 1, 2, 3, 4});
  t.add("a range", slice(1, 3, 1), {five}).gives(f32({1, 2})).hasGradients(f32({7, 8}), {f32({0, 7, 8, 0, 0})});
  t.add("every other", slice(0, INT64_MAX, 2), {five}).gives(f32({0, 2, 4}));
  t.add("from the end", slice(-3, -1, 1), {five}).gives(f32({2, 3}));
  t.add("backwards", slice(-1, INT64_MIN, -2), {five})
      .gives(f32({4, 2, 0}))
      .hasGradients(f32({7, 8, 9}), {f32({9, 0, 8, 0, 7})});
  t.add("past both ends", slice(-100, 100, 1), {five}).gives(five);
  t.add("the longest stride", slice(1, INT64_MAX, INT64_MAX), {five}).gives(f32({1}));
  t.add("the longest stride backwards", slice(INT64_MAX, INT64_MIN, INT64_MIN), {five}).gives(f32({4}));
  t.add("an empty range", slice(3, 1, 1), {five}).gives(f32({0}, {})).hasGradients({f32({0, 0, 0, 0, 0})});
  t.add("backwards through nothing", slice(-1, INT64_MIN, -1), {random({2, 0})}).gives(f32({2, 0}, {}));
  t.add("two axes", [](Var x) { return stridedSlice(x, {1, 2}, {2, 0}, {1, -1}); }, {i32({2, 3}, {1, 2, 3, 4, 5, 6})})
      .gives(i32({1, 2}, {6, 5}));
  t.add("fed bounds", [](Var x, Var begin, Var end) { return stridedSlice(x, begin, end, {1}); },
        {five, i64({2}), i32({4})})
      .gives(f32({2, 3}));
  t.add("all but the first", slice(1, INT64_MAX, 1), {random({"n", "m"})});
  t.add("neighbours' differences", [=](Var x) { return square(slice(1, INT64_MAX, 1)(x) - slice(0, -1, 1)(x)); },
        {random({"n", "m"})});
  t.add("reversed, as an operand", [=](Var x) { return x * slice(-1, INT64_MIN, -1)(x); }, {random({"n", "m"})});
  t.add("overlapping parts and the whole",
        [=](Var x) { return std::vector{slice(0, -1, 1)(x), slice(-1, 0, -2)(x), slice(1, 2, 1)(x), square(x)}; },
        {random({"n", "m"})});
  t.add("a stride of 0", slice(0, 1, 0), {five}).fails("a stride cannot be 0");
  t.add("a missing axis", slice(0, 1, 1), {random({})}).fails("axis -1 is out of range for rank 0; it was given f32[]");
  t.add("too few ends", [](Var x) { return stridedSlice(x, {0, 0}, {1}, {1, 1}); }, {random({2, 2})})
      .fails("need one item for each of the axes");
}

void concatRows(Table& t) {
  const auto join = [](int64_t axis) { return [=](Var a, Var b) { return concat({a, b}, axis); }; };
  t.add("concat", join(-1), {f32({2, 1}, {1, 2}), f32({2, 2}, {3, 4, 5, 6})})
      .gives(f32({2, 3}, {1, 3, 4, 2, 5, 6}))
      .hasGradients(f32({2, 3}, {1, 2, 3, 4, 5, 6}), {f32({2, 1}, {1, 4}), f32({2, 2}, {2, 3, 5, 6})});
  t.add("concat with nothing", join(0), {random({0}), f32({1, 2})}).gives(f32({1, 2}));
  t.add("concat of bools", join(0), {bools({1}), bools({0, 1})}).gives(bools({1, 0, 1}));
  t.add("concat of one part", [](Var x) { return concat({x}, 0); }, {f32({1, 2})}).gives(f32({1, 2}));
  t.add("a part twice", [](Var a, Var b) { return concat({a, b, a}, 1); },
        {random({"n", "m", 2}), random({"n", "k", 2})});
  t.add("concat", join(0), {random({"n", "k"}), random({"m", "k"})});
  t.add("unequal sizes", join(0), {random({1, 2}), random({1, 3})})
      .fails("cannot join f32[1,2] and f32[1,3] along axis 0");
  t.add("unequal ranks", join(0), {random({2}), random({1, 2})}).fails("their ranks differ");
  t.add("two types", join(0), {f32({1}), i64({1})}).fails("cannot mix f32[1] and i64[1]");
  t.add("a missing axis", join(1), {f32({1}), f32({1})})
      .fails("axis 1 is out of range for rank 1; it was given f32[1] and f32[1]");
  t.add("no parts", [] { return concat({}, 0); }, {}).fails("concat needs at least one operand");
}

void splitRows(Table& t) {
  const Tensor five = f32({1, 2, 3, 4, 5});
  t.add("split", [](Var x) { return split(x, 3); }, {five}).gives({f32({1, 2}), f32({3, 4}), f32({5})});
  t.add("one part of a split",
        [](Var x, Var sizes) {
          const auto parts = splitV(x, sizes);
          return parts[parts.size() / 2];
        },
        {five, withKnownSizes(i64({1, 0, 3, 1}))})
      .gives(f32({2, 3, 4}))
      .hasGradients(f32({7, 8, 9}), {f32({0, 7, 8, 9, 0})});
  t.add("split", [](Var x) { return split(x, 2, -1); }, {random({"n", "m"})});
  t.add("too many parts", [](Var x) { return split(x, 4); }, {five}).fails("into 4 parts of the sizes [2,2,2,-1]");
  t.add("no parts", [](Var x) { return split(x, 0); }, {five}).fails("the number of parts must be from 1");
  t.add("parts that fall short", [](Var x) { return splitV(x, {2, 2}); }, {five})
      .fails("cannot split axis 0 of f32[5]");

  t.add("stack", [](Var a, Var b) { return stack({a, b}, -1); }, {f32({1, 2}), f32({3, 4})})
      .gives(f32({2, 2}, {1, 3, 2, 4}));
  t.add("unstack", [](Var x) { return unstack(x, 1); }, {withKnownSizes(f32({2, 2}, {1, 2, 3, 4}))})
      .gives({f32({1, 3}), f32({2, 4})});
}

void dynamicSliceRows(Table& t) {
  const auto two = [](Var x, Var start) { return dynamicSlice(x, start, 2, 0); };
  const Tensor four = f32({1, 2, 3, 4});
  t.add("dynamicSlice", two, {four, i64({}, {1})}).gives(f32({2, 3})).hasGradients({f32({0, 1, 1, 0})});
  t.add("dynamicSlice from the end", two, {four, i32({}, {-2})}).gives(f32({3, 4}));
  t.add("dynamicSlice over the end", two, {four, i64({}, {-1})}).failsToRun("index 4 is out of range");
  t.add("dynamicSlice before the start", two, {four, i64({}, {-5})}).failsToRun("index -5 is out of range");
}

void reverseRows(Table& t) {
  const Tensor matrix = f32({2, 3}, {1, 2, 3, 4, 5, 6});
  t.add("reverse", [](Var x) { return reverse(x); }, {matrix}).gives(f32({2, 3}, {6, 5, 4, 3, 2, 1}));
  t.add("reverse rows", [](Var x) { return reverse(x, {-1}); }, {matrix}).gives(f32({2, 3}, {3, 2, 1, 6, 5, 4}));

  const auto sequences = [](int64_t time, int64_t batch) {
    return [=](Var x, Var lengths) { return reverseSequence(x, lengths, time, batch); };
  };
  t.add("reverseSequence", sequences(1, 0), {matrix, i64({2, 3})}).gives(f32({2, 3}, {2, 1, 3, 6, 5, 4}));
  t.add("time first", sequences(0, 1), {matrix, i32({2, 0, 1})}).gives(f32({2, 3}, {4, 2, 3, 1, 5, 6}));
  t.add("too long a sequence", sequences(1, 0), {matrix, i64({4, 1})}).failsToRun("index 3 is out of range");
  t.add("one axis for both", sequences(1, -1), {matrix, i64({1, 1, 1})}).fails("axis 1 is repeated");
}

void blockRows(Table& t) {
  const Tensor deep = f32({1, 8, 1, 1}, {0, 1, 2, 3, 4, 5, 6, 7});
  const auto bothWays = [&](BlockOrder order, const Tensor& wide) {
    t.add("depthToSpace", [order](Var x) { return cnn::depthToSpace(x, 2, order); }, {deep}).gives(wide);
    t.add("spaceToDepth", [order](Var x) { return cnn::spaceToDepth(x, 2, order); }, {wide}).gives(deep);
  };
  bothWays(BlockOrder::blocksFirst, f32({1, 2, 2, 2}, {0, 2, 4, 6, 1, 3, 5, 7}));
  bothWays(BlockOrder::channelsFirst, deep.reshape({1, 2, 2, 2}));
  t.add("blocks side by side", [](Var x) { return cnn::depthToSpace(x, 2); }, {deep.reshape({1, 4, 1, 2})})
      .gives(f32({1, 1, 2, 4}, {0, 2, 1, 3, 4, 6, 5, 7}));
  t.add("blocks that do not fit", [](Var x) { return cnn::spaceToDepth(x, 2); }, {random({1, 1, 2, 3})})
      .fails("do not fit");
  t.add("blocks of nothing", [](Var x) { return cnn::depthToSpace(x, 0); }, {deep}).fails("a size of at least 1");
}

}  // namespace

void slicingCases(Table& t) {
  sliceRows(t);
  concatRows(t);
  splitRows(t);
  dynamicSliceRows(t);
  reverseRows(t);
  blockRows(t);
}

}  // namespace dodiff::test
