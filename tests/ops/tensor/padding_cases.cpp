#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

auto padLast(int64_t before, int64_t after, PadMode mode) {
  return [=](Var x) { return nn::pad(x, {before}, {after}, {.mode = mode, .axes = {-1}}); };
}

void constantRows(Table& t) {
  const Tensor three = f32({1, 2, 3});
  t.add("zeros", padLast(2, 1, PadMode::constant), {three})
      .gives(f32({0, 0, 1, 2, 3, 0}))
      .hasGradients(f32({1, 2, 3, 4, 5, 6}), {f32({3, 4, 5})});
  t.add("a crop", padLast(-1, 1, PadMode::constant), {three}).gives(f32({2, 3, 0})).hasGradients({f32({0, 1, 1})});
  t.add("a crop past the end", padLast(-5, 4, PadMode::constant), {three}).gives(f32({0, 0}));
  t.add("around nothing", padLast(1, 0, PadMode::constant), {random({2, 0})}).gives(f32({2, 1}, {0, 0}));
  t.add("a fed value and amounts",
        [](Var x, Var value, Var before, Var after) { return nn::pad(x, before, after, {.value = value}); },
        {f32({1, 2}, {1, 2}), f32({}, {9}), i64({1, 0}), i32({0, 1})})
      .gives(f32({2, 3}, {9, 9, 9, 1, 2, 9}))
      .hasGradients({f32({1, 2}, {1, 1}), f32({}, {4})});
  t.add("fed axes", [](Var x, Var axes) { return nn::pad(x, {1}, {0}, {.value = 7, .axes = axes}); },
        {i32({1, 2}, {1, 2}), i64({0})})
      .gives(i32({2, 2}, {7, 7, 1, 2}));
  t.add("a scalar", [](Var x) { return nn::pad(x, {}, {}); }, {f32({}, {4})}).gives(f32({}, {4}));
  t.add("too much cropped", padLast(-2, -2, PadMode::constant), {three}).fails("negative size");
  t.add("too much added", padLast(INT64_MAX, 1, PadMode::constant), {three}).fails("overflow");
  t.add("too few amounts", [](Var x) { return nn::pad(x, {1}, {1}); }, {random({2, 2})})
      .fails("before [1] and after [1] need one item for each of the axes [0,1]");
  t.add("a vector as the value", [](Var x) { return nn::pad(x, {1}, {1}, {.value = x}); }, {three})
      .fails("the value must be a scalar");
}

void repeatingRows(Table& t) {
  const Tensor three = f32({1, 2, 3});
  t.add("reflect", padLast(2, 1, PadMode::reflect), {three})
      .gives(f32({3, 2, 1, 2, 3, 2}))
      .hasGradients({f32({1, 3, 2})});
  t.add("reflect again", padLast(0, 5, PadMode::reflect), {three}).gives(f32({1, 2, 3, 2, 1, 2, 3, 2}));
  t.add("reflect one element", padLast(1, 1, PadMode::reflect), {f32({5})}).gives(f32({5, 5, 5}));
  t.add("edge", padLast(2, 1, PadMode::edge), {three}).gives(f32({1, 1, 1, 2, 3, 3})).hasGradients({f32({3, 1, 2})});
  t.add("wrap", padLast(4, 1, PadMode::wrap), {three}).gives(f32({3, 1, 2, 3, 1, 2, 3, 1}));
  t.add("crop, then wrap", padLast(-1, 3, PadMode::wrap), {three}).gives(f32({2, 3, 2, 3, 2}));
  t.add("corners", [](Var x) { return nn::pad(x, {1, 0}, {0, 1}, {.mode = PadMode::reflect}); },
        {f32({2, 2}, {1, 2, 3, 4})})
      .gives(f32({3, 3}, {3, 4, 3, 1, 2, 1, 3, 4, 3}));
  for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::edge, PadMode::wrap}) {
    t.add("two axes", [=](Var x) { return nn::pad(x, {1, 2, 0}, {-1, 1, 0}, {.mode = mode}); },
          {random({"n", "m", 2})});
  }
  const auto channelsLast = [](Var x) {
    const SDVariable image = permute(x, {2, 0, 1});
    return std::vector{nn::pad(image, {0, 1, 2}, {1, 0, 3}, {.value = 5}),
                       nn::pad(reverse(image, {0}), {1, 2}, {0, 1}, {.mode = PadMode::wrap, .axes = {-1, 1}})};
  };
  t.add("channels last", channelsLast, {random({"n", "m", 2})});
  t.add("nothing to repeat", padLast(-3, 1, PadMode::edge), {three})
      .failsToRun("no element along axis 0 of f32[3] is left");
}

void tileRows(Table& t) {
  t.add("tile", [](Var x) { return tile(x, {2, 2}); }, {f32({1, 2}, {1, 2})})
      .gives(f32({2, 4}, {1, 2, 1, 2, 1, 2, 1, 2}))
      .hasGradients({f32({1, 2}, {4, 4})});
  t.add("tile by fed repeats", [](Var x, Var repeats) { return tile(x, repeats); }, {i32({2, 1}, {1, 2}), i64({2, 0})})
      .gives(i32({4, 0}, {}));
  t.add("tile", [](Var x) { return tile(x, {1, 3}); }, {random({"n", "m"})});
  t.add("too few repeats", [](Var x) { return tile(x, {2}); }, {random({2, 2})})
      .fails("tile needs one repeat for each axis");
  t.add("negative repeats", [](Var x) { return tile(x, {-1}); }, {random({1})}).fails("negative size");
}

}  // namespace

void paddingCases(Table& t) {
  constantRows(t);
  repeatingRows(t);
  tileRows(t);
}

}  // namespace dodiff::test
