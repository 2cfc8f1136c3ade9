#include <dodiff/arithmetic.h>
#include <dodiff/cnn.h>
#include <dodiff/grad.h>
#include <dodiff/shape.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using cnn::Padding;
using cnn::PoolConfig;

Builder maxBy(const PoolConfig& config) {
  return [=](Var x) { return cnn::maxPooling(x, config); };
}

Builder avgBy(const PoolConfig& config) {
  return [=](Var x) { return cnn::avgPooling(x, config); };
}

Builder argmaxBy(const PoolConfig& config) {
  return [=](Var x) {
    const auto [values, indices] = cnn::maxPoolWithArgmax(x, config);
    return std::vector{values, indices};
  };
}

Tensor line(const std::vector<double>& values) { return f32({1, 1, std::ssize(values)}, values); }

void maxRows(Table& t) {
  const Tensor x = line({-3, -1, -4, -2, -5});
  t.add("max", maxBy({.kernel = {2}}), {x}).gives(line({-1, -2})).hasGradients({line({0, 1, 0, 1, 0})});
  t.add("max in ceil mode", maxBy({.kernel = {2}, .ceilMode = true}), {x}).gives(line({-1, -2, -5}));
  t.add("no window starts in the padding", maxBy({.kernel = {2}, .pads = {1}, .ceilMode = true}), {x})
      .gives(line({-3, -1, -2}));
  t.add("overlapping maxima", maxBy({.kernel = {3}, .strides = {1}, .pads = {1}}), {x})
      .gives(line({-1, -1, -1, -2, -2}))
      .hasGradients({line({0, 3, 0, 2, 0})});
  t.add("dilated maxima", maxBy({.kernel = {2}, .strides = {1}, .dilations = {2}}), {x}).gives(line({-3, -1, -4}));
  t.add("the first of a tie", maxBy({.kernel = {2}}), {f32({1, 1, 2, 2}, {0, 1, 1, 1})})
      .hasGradients({f32({1, 1, 2, 2}, {0, 1, 0, 0})})
      .atKink();
  t.add("NaN and -infinity", maxBy({.kernel = {2}}), {line({kNan, 1, 1, kNan, -kInf, -kInf})})
      .gives(line({kNan, kNan, -kInf}))
      .hasGradients({line({1, 0, 0, 1, 1, 0})});
  t.add("indices", argmaxBy({.kernel = {2}}), {f32({1, 2, 2, 2}, {1, 4, 2, 3, 5, 6, 8, 7})})
      .gives({f32({1, 2, 1, 1}, {4, 8}), i64({1, 2, 1, 1}, {1, 6})});
  t.add("a window in the padding", argmaxBy({.kernel = {1}, .pads = {1, 0}}), {line({2})})
      .gives({line({-kInf, 2}), i64({1, 1, 2}, {-1, 0})})
      .hasGradients({line({1})});
  t.add("max of integers", maxBy({.kernel = {2}, .pads = {1}}), {tensorOf(DType::i8, {1, 1, 2}, {-128, -7})})
      .gives(tensorOf(DType::i8, {1, 1, 2}, {-128, -7}));
  t.add("max of an empty batch", maxBy({.kernel = {2}}), {random({0, 1, 4})}).gives(f32({0, 1, 2}, {}));
  t.add("unpooling", [](Var x) { return cnn::maxUnpooling(cnn::maxPoolWithArgmax(x, {.kernel = {2}}), shape(x)); }, {x})
      .gives(line({0, -1, 0, -2, 0}));
  t.add("unpooling an empty window",
        [](Var values, Var places) { return cnn::maxUnpooling({values, places}, {1, 1, 3}); },
        {line({5, 7}), constant(i64({1, 1, 2}, {0, -1}))})
      .gives(line({5, 0, 0}));
  t.add("global max", cnn::globalMaxPooling, {x}).gives(line({-1}));
}

void averageRows(Table& t) {
  const Tensor x = line({3, 6, 9, 12});
  t.add("average", avgBy({.kernel = {2}}), {x}).gives(line({4.5, 10.5})).hasGradients({line({0.5, 0.5, 0.5, 0.5})});
  t.add("average without the padding", avgBy({.kernel = {3}, .strides = {2}, .pads = {1}, .ceilMode = true}), {x})
      .gives(line({4.5, 9, 12}));
  t.add("average with the padding, but not the overhang",
        avgBy({.kernel = {3}, .strides = {2}, .pads = {1}, .ceilMode = true, .countIncludePad = true}), {x})
      .gives(line({3, 9, 6}));
  t.add("average, same", avgBy({.kernel = {2}, .strides = {1}, .padding = Padding::sameLower}), {x})
      .gives(line({3, 4.5, 7.5, 10.5}));
  t.add("global average", cnn::globalAvgPooling, {f32({1, 2, 1, 2}, {1, 2, 3, 5})}).gives(f32({1, 2, 1, 1}, {1.5, 4}));
  t.add("2-norms", [](Var x) { return cnn::lpPooling(x, 2, {.kernel = {2}, .ceilMode = true}); },
        {line({3, -4, 0, 0, -2})})
      .gives(line({5, 0, 2}))
      .hasGradients({line({0.6, -0.8, 0, 0, -1})})
      .atKink();
  t.add("3-norms", [](Var x) { return cnn::lpPooling(x, 3, {.kernel = {3}}); }, {line({3, -4, 5})}).gives(line({6}));
  t.add("local response",
        [](Var x) { return cnn::localResponseNormalization(x, {.size = 2, .alpha = 2, .beta = 0.5, .bias = 0}); },
        {f32({1, 2, 1}, {3, 4})})
      .gives(f32({1, 2, 1}, {0.6, 1}));
}

void randomRows(Table& t) {
  const PoolConfig overlapping{.kernel = {3}, .strides = {2}, .pads = {1}};
  const PoolConfig uneven{
      .kernel = {2, 1, 3}, .strides = {1, 2, 2}, .pads = {1}, .dilations = {2, 1, 1}, .ceilMode = true};
  t.add("2-D max", [=](Var x) { return cnn::maxPooling2d(x, overlapping); }, {random({2, "c", "h", "w"})});
  t.add("2-D average", [=](Var x) { return cnn::avgPooling2d(x, overlapping); }, {random({2, "c", "h", "w"})});
  t.add("3-D max", maxBy(uneven), {random({1, "c", "d", 3, 4})});
  t.add("3-D average", avgBy(uneven), {random({1, "c", "d", 3, 4})});
  t.add("a gradient of maxima", [=](Var x) { return grad(cube(cnn::maxPooling(x, overlapping)), x); },
        {random({1, "c", "n"})});
  t.add("local response", [](Var x) { return cnn::localResponseNormalization(x, {.alpha = 1}); },
        {random({2, "c", "h", 2})});
}

void errorRows(Table& t) {
  const Input x = random({1, 1, 4, 4});
  t.add("no kernel", maxBy({}), {x}).fails("it needs the sizes of its kernel");
  t.add("a kernel of three axes", maxBy({.kernel = {1, 1, 1}, .strides = {1}}), {x})
      .fails("the kernel [1,1,1] cannot be for 2 spatial axes");
  t.add("a kernel of 0", avgBy({.kernel = {0}, .strides = {1}}), {x}).fails("the kernel's size must be positive");
  t.add("an empty axis", avgBy({.kernel = {3}, .padding = Padding::same}), {random({1, 1, 0})})
      .fails("the padded image has only 0");
  t.add("a kernel too large", avgBy({.kernel = {5}}), {x}).fails("the window spans 5");
  t.add("a huge kernel in the padding", maxBy({.kernel = {1 << 30}, .padding = Padding::same}), {x})
      .fails("the windows of one channel hold");
  t.add("negative pads", maxBy({.kernel = {1}, .pads = {-1}}), {x}).fails("cannot be negative");
  t.add("a matrix", maxBy({.kernel = {1}}), {random({2, 2})}).fails("but the rank is 2");
  t.add("an average of integers", avgBy({.kernel = {1}}), {i32({1, 1, 1}, {1})}).fails("needs floating-point");
  t.add("a 0-norm", [](Var x) { return cnn::lpPooling(x, 0, {.kernel = {1}}); }, {x}).fails("must be positive");
}

}  // namespace

void poolingCases(Table& t) {
  maxRows(t);
  averageRows(t);
  randomRows(t);
  errorRows(t);
}

}  // namespace dodiff::test
