#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/cnn.h>
#include <dodiff/shape.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using cnn::ConvConfig;
using cnn::Padding;

Builder convBy(const ConvConfig& config) {
  return [=](Var x, Var w) { return cnn::conv(x, w, {}, config); };
}

Builder deconvBy(const ConvConfig& config, const Sizes& outputPadding = {}) {
  return [=](Var x, Var w) { return cnn::deconv(x, w, {}, config, outputPadding); };
}

Tensor line(const std::vector<double>& values) { return f32({1, 1, std::ssize(values)}, values); }

void convRows(Table& t) {
  const Tensor x = line({1, 2, 3, 4, 5});
  const Tensor w = line({1, 10});
  t.add("plain", convBy({}), {x, w})
      .gives(line({21, 32, 43, 54}))
      .hasGradients({line({1, 11, 11, 11, 10}), line({10, 14})});
  t.add("strided", convBy({.strides = {2}}), {x, w})
      .gives(line({21, 43}))
      .hasGradients({line({1, 10, 1, 10, 0}), line({4, 6})});
  t.add("dilated", convBy({.dilations = {3}}), {x, w}).gives(line({41, 52}));
  t.add("padded", convBy({.pads = {2, 1}}), {x, w}).gives(line({0, 10, 21, 32, 43, 54, 5}));
  t.add("cropped", convBy({.pads = {-1}}), {x, w}).gives(line({32, 43}));
  t.add("same", convBy({.strides = {2}, .padding = Padding::same}), {x, w}).gives(line({21, 43, 5}));
  t.add("sameLower", convBy({.strides = {2}, .padding = Padding::sameLower}), {x, w}).gives(line({10, 32, 54}));
  t.add("same, dilated", convBy({.padding = Padding::same, .dilations = {2}}), {x, line({1, 1, 1})})
      .gives(line({4, 6, 9, 6, 8}));
  t.add("groups", convBy({.groups = 2}), {f32({1, 4, 1}, {1, 2, 3, 4}), f32({2, 2, 1}, {1, 10, 100, 1000})})
      .gives(f32({1, 2, 1}, {21, 4300}));
  t.add("two axes and a bias", [](Var x, Var w, Var b) { return cnn::conv2d(x, w, b); },
        {f32({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6}), f32({2, 1, 2, 2}, {1, 0, 0, 1, 0, 2, -1, 0}), f32({10, 20})})
      .gives(f32({1, 2, 1, 2}, {16, 18, 20, 21}));
  t.add("integers", convBy({}), {i32({1, 1, 3}, {1, -2, 3}), i32({1, 1, 2}, {100000, 1})})
      .gives(i32({1, 1, 2}, {99998, -199997}));
  t.add("NaN and infinity stay in their windows", convBy({}), {line({kNan, 1, 2, kInf}), w})
      .gives(line({kNan, 21, kInf}));
  t.add("no channels", convBy({}), {random({1, 0, 3}), random({1, 0, 2})}).gives(line({0, 0}));
  t.add("an empty batch", convBy({}), {random({0, 1, 3}), w})
      .gives(f32({0, 1, 2}, {}))
      .hasGradients({f32({0, 1, 3}, {}), line({0, 0})});
}

void deconvRows(Table& t) {
  const Tensor x = line({1, 2});
  const Tensor w = line({1, 10, 100});
  t.add("deconv", deconvBy({.strides = {2}}), {x, w})
      .gives(line({1, 10, 102, 20, 200}))
      .hasGradients({line({111, 111}), line({3, 3, 3})});
  t.add("deconv with pads", deconvBy({.strides = {2}, .pads = {1}}, {1}), {x, w}).gives(line({10, 102, 20, 200}));
  t.add("deconv past its last window", deconvBy({.dilations = {2}}, {1}), {x, line({1, 10})})
      .gives(line({1, 2, 10, 20, 0}));
  t.add("deconv, same", deconvBy({.strides = {2}, .padding = Padding::same}), {x, w}).gives(line({1, 10, 102, 20}));
}

void randomRows(Table& t) {
  t.add("1-D", [](Var x, Var w) { return cnn::conv1d(x, w, {}, {.pads = {1}}); },
        {random({2, "c", "n"}), random({"f", "c", 3})});
  t.add("2-D", convBy({.pads = {1}}), {random({2, "c", "h", 4}), random({"f", "c", 3, 3})});
  t.add("3-D", [](Var x, Var w) { return cnn::conv3d(x, w, {}, {.strides = {1, 2, 1}, .pads = {1, 0, 1, 0, 1, 1}}); },
        {random({1, "c", 3, "h", 2}), random({3, "c", 2, 2, 3})});
  t.add("pointwise", convBy({}), {random({2, "c", "h", 3}), random({"f", "c", 1, 1})});
  t.add("pointwise, strided", convBy({.strides = {2}}), {random({2, "c", "h", 4}), random({"f", "c", 1, 1})});
  t.add("strided and dilated", convBy({.strides = {2, 3}, .padding = Padding::same, .dilations = {2, 1}}),
        {random({1, "c", "h", 7}), random({"f", "c", 3, 2})});
  t.add("grouped", convBy({.pads = {1}, .groups = 2}), {random({2, 4, "h", "w"}), random({6, 2, 3, 3})});
  t.add("depthwise", convBy({.strides = {2}, .pads = {1}, .groups = 9}),
        {random({1, 9, "h", "w"}), random({9, 1, 3, 3})});
  t.add("windows in the padding", convBy({.pads = {3, 2}}), {random({1, "c", "h", 2}), random({2, "c", 2, 1})});
  t.add("deconv", deconvBy({.strides = {2}, .pads = {1}, .groups = 2}, {1, 0}),
        {random({2, 4, "h", "w"}), random({4, 3, 3, 3})});
  t.add("channels last", [](Var x, Var w) { return permute(cnn::conv(permute(x, {0, 3, 1, 2}), w), {0, 2, 3, 1}); },
        {random({2, "h", 3, "c"}), random({"f", "c", 2, 2})});
  t.add("a residual block",
        [](Var x, Var w, Var b) { return nn::relu(cnn::conv(x, w, b, {.padding = Padding::same}) + x); },
        {random({1, "c", "h", 3}), random({"c", "c", 3, 3}), random({"c"})});
}

void errorRows(Table& t) {
  const Input x = random({1, 2, 4, 4});
  const Input w = random({2, 2, 3, 3});
  t.add("other channels", convBy({}), {x, random({2, 3, 1, 1})})
      .fails("the image has 2 channels, but the weights take 3 in each of 1 groups");
  t.add("uneven groups", convBy({.groups = 2}), {x, random({3, 1, 1, 1})}).fails("3 filters cannot form 2 groups");
  t.add("no groups", convBy({.groups = 0}), {x, w}).fails("the number of groups must be positive");
  t.add("other ranks", convBy({}), {x, random({2, 2, 3})}).fails("must have the same rank");
  t.add("matrices", convBy({}), {random({2, 2}), random({2, 2})}).fails("but the rank is 2");
  t.add("a window too large", convBy({.dilations = {2}}), {x, w})
      .fails("the window spans 5 along axis 2, where the padded image has only 4");
  t.add("an empty kernel", convBy({}), {x, random({2, 2, 0, 1})}).fails("the kernel's size must be positive");
  t.add("a stride of 0", convBy({.strides = {0}}), {x, w}).fails("the strides [0,0] must be positive");
  t.add("a dilation of 0", convBy({.dilations = {1, 0}}), {x, w}).fails("the dilations [1,0] must be positive");
  t.add("three pads", convBy({.pads = {1, 1, 1}}), {x, w}).fails("the pads [1,1,1] cannot be for 2 spatial axes");
  t.add("huge pads", convBy({.pads = {INT64_MAX}}), {x, w}).fails("is too large");
  t.add("two paddings", convBy({.pads = {1}, .padding = Padding::same}), {x, w}).fails("contradict");
  t.add("a short bias", [](Var x, Var w, Var b) { return cnn::conv(x, w, b); }, {x, w, random({3})})
      .fails("needs an element for each of 2 channels");
  t.add("conv1d of an image", [](Var x, Var w) { return cnn::conv1d(x, w); }, {x, w}).fails("and 1-D space");
  t.add("deconv of other channels", deconvBy({}), {x, random({3, 2, 1, 1})}).fails("into [1,3,4,4], not [1,2,4,4]");
  t.add("deconv padded away", deconvBy({.pads = {4}}), {x, w}).fails("has a negative size");
}

}  // namespace

void convolutionCases(Table& t) {
  convRows(t);
  deconvRows(t);
  randomRows(t);
  errorRows(t);
}

}  // namespace dodiff::test
