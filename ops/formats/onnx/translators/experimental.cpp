// The ops that the standard had as experiments until opset 10. Converters from Caffe and Core ML wrote them.

#include <dodiff/activations.h>
#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

SDVariable imageScaler(const ForeignNode& n) {
  const SDVariable scaled = n[0] * n.real("scale", 1);
  if (!n.has("bias")) return scaled;
  const auto& bias = n.attr<std::vector<double>>("bias");
  return scaled + n.constant(Tensor::from<double>({std::ssize(bias), 1, 1}, bias).castTo(scaled.dataType()));
}

/// The border is left, top, right and bottom. `scale` is a height and a width, which overrule the last two.
SDVariable crop(const ForeignNode& n) {
  const auto& border = n.attr<Sizes>("border");
  if (border.size() != 4) fail("its border needs 4 items, but has {}", border.size());
  const SDVariable begin = toVariable({border[1], border[0]}, n[0]);
  const SDVariable end = n.has("scale") ? begin + toVariable(n.attr<Sizes>("scale"), n[0])
                                        : sizesOf(n[0], 2) - toVariable({border[3], border[2]}, n[0]);
  return stridedSlice(n[0], begin, end, {1, 1}, {2, 3});
}

SDVariable constantFill(const ForeignNode& n) {
  SDVariable sizes = n.inputOrAttribute(0, "shape");
  if (!sizes) fail("it needs an input or a shape");
  if (!n.flag("input_as_shape") && n.hasInput(0)) sizes = shape(sizes);
  if (n.has("extra_shape")) sizes = concat({sizes, n.constant(toTensor(n.attr<Sizes>("extra_shape")))}, 0);
  return broadcastTo(n.constant(Tensor::scalar(n.real("value", 0)).castTo(typeIn(n, "dtype", DType::f32))), sizes);
}

}  // namespace

void addExperimental(Translators& table) {
  table.add("Affine", "", [](const ForeignNode& n) { return n[0] * n.real("alpha", 1) + n.real("beta", 0); });
  table.add("ConstantFill", "broadcast", constantFill);
  table.add("Crop", "slice", crop);
  table.add("DynamicSlice", "slice", [](const ForeignNode& n) { return (*translators().find("Slice"))(n); });
  table.add("ImageScaler", "", imageScaler);
  table.add("ParametricSoftplus", "softplus",
            [](const ForeignNode& n) { return n.attr<double>("alpha") * nn::softplus(n[0] * n.attr<double>("beta")); });
  table.add("Scale", "mul", [](const ForeignNode& n) { return n[0] * n.real("scale", 1); });
  table.add("ScaledTanh", "tanh",
            [](const ForeignNode& n) { return n.attr<double>("alpha") * tanh(n[0] * n.attr<double>("beta")); });
}

}  // namespace dodiff::onnx_ops
