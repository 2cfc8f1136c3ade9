// The ops that make, convert and rearrange tensors.

#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/formats/onnx/translators/slice_bounds.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/nn/packed_bits.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"

namespace dodiff::onnx_ops {
namespace {

using N = const ForeignNode&;

SDVariable constant(N n) {
  if (n.has("value_int")) return n.constant(Tensor::scalar(n.attr<int64_t>("value_int")));
  if (n.has("value_ints")) return n.constant(toTensor(n.attr<Sizes>("value_ints")));
  if (n.has("value_float")) return n.constant(Tensor::scalar(n.attr<double>("value_float")).castTo(DType::f32));
  if (n.has("value_floats")) {
    const auto& values = n.attr<std::vector<double>>("value_floats");
    return n.constant(Tensor::from<double>({std::ssize(values)}, values).castTo(DType::f32));
  }
  if (n.has("value_string") || n.has("value_strings")) fail("strings are not supported");
  return n.constant(n.attr<Tensor>(n.has("sparse_value") ? "sparse_value" : "value"));
}

SDVariable constantOfShape(N n) {
  return broadcastTo(n.constant(n.has("value") ? n.attr<Tensor>("value").reshape({}) : Tensor::scalar(0.0F)), n[0]);
}

/// Integers of 4 bits are held in bytes, but count as bytes only behind a cast.
SDVariable converted(const SDVariable& x, DType dtype) {
  return hasFourBits(x) ? applyOp(kCast, {x}, {{"to", dtype}}) : castTo(x, dtype);
}

/// Below opset 6 the type is given by its name.
SDVariable castNode(N n) {
  return converted(n[0], n.version() < 6 ? elementType(n.attr<std::string>("to")) : elementType(n.attr<int64_t>("to")));
}

SDVariable required(N n, size_t input, std::string_view attribute) {
  const SDVariable value = n.inputOrAttribute(input, attribute);
  return value ? value : n[input];
}

Axes axesOrAll(const SDVariable& axes) { return axes ? Axes(axes) : Axes::all(); }

SDVariable flatten(N n) {
  const int64_t axis = n.integer("axis", 1);
  if (n[0].hasRank() && axis != n[0].rank()) normalizeAxis(axis, n[0].rank());
  // Multiplying size by size keeps them symbolic.
  const auto product = [&](const SDVariable& sizes) {
    if (!n[0].hasRank()) return prod(sizes, {0}, KeepDims::yes);
    SDVariable total = toVariable({1}, sizes);
    for (int64_t i = 0; i < sizes.getShape()[0].number(); ++i) total *= stridedSlice(sizes, {i}, {i + 1}, {1});
    return total;
  };
  return reshape(n[0], concat({product(sizesOf(n[0], 0, axis)), product(sizesOf(n[0], axis))}, 0));
}

SDVariable slice(N n) {
  const SDVariable begin = required(n, 1, "starts");
  const SliceBounds bounds{begin, required(n, 2, "ends"), n.hasInput(4) ? n[4] : onesLike(begin),
                           n.inputOrAttribute(3, "axes")};
  return stridedSlice(n[0], n.hasInput(4) ? importedBegin(n[0], bounds) : begin, bounds.end, bounds.strides,
                      axesOrAll(bounds.axes));
}

SDVariable reshapeNode(N n) {
  return applyOp(kReshape, {n[0], required(n, 1, "shape")}, {{"zeroKeepsSize", !n.flag("allowzero")}});
}

/// An empty list of axes means all, as a missing one does.
SDVariable squeezeNode(N n) {
  const SDVariable axes = n.inputOrAttribute(1, "axes");
  const bool isEmpty = axes && typeOf(axes).shape == Shape{0};
  return squeeze(n[0], isEmpty ? Axes::all() : axesOrAll(axes));
}

SDVariable concatNode(N n) {
  // Old versions of PyTorch start from an empty vector, whatever the rank of the other parts.
  Variables parts = n.inputs();
  std::erase_if(parts, [](const SDVariable& part) { return typeOf(part).shape == Shape{0}; });
  return concat(parts.empty() ? n.inputs() : parts, n.integer("axis", 1));
}

}  // namespace

void addTensors(Translators& table) {
  table.add("Cast", "cast", castNode);
  table.add("CastLike", "cast", [](N n) {
    if (hasFourBits(n[1])) fail("a cast to 4 bits is not supported");
    return converted(n[0], n[1].dataType());
  });
  table.add("Concat", "concat", concatNode);
  table.add("Constant", "", constant);
  table.add("ConstantOfShape", "broadcast", constantOfShape);
  table.add("Expand", "broadcast", [](N n) { return broadcastTo(n[0], n[1]); });
  table.add("Flatten", "reshape", flatten);
  table.add("Identity", "identity", identity);
  table.add("Reshape", "reshape", reshapeNode);
  table.add("Shape", "shape", [](N n) { return sizesOf(n[0], n.integer("start", 0), n.integer("end", INT64_MAX)); });
  table.add("Size", "size", [](N n) { return size(n[0]); });
  table.add("Slice", "slice", slice);
  table.add("Squeeze", "squeeze", squeezeNode);
  table.add("Transpose", "permute",
            [](N n) { return n.has("perm") ? permute(n[0], n.integers("perm")) : transpose(n[0]); });
  table.add("Unsqueeze", "expand_dims", [](N n) { return expandDims(n[0], required(n, 1, "axes")); });
}

}  // namespace dodiff::onnx_ops
