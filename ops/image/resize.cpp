#include "ops/image/resize.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include <dodiff/cnn.h>

#include "graph/tensor/convert.h"
#include "ops/image/resize_table.h"
#include "ops/image/weighted_gather.h"
#include "ops/support/family.h"
#include "ops/support/named_choices.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

using ResizedAxes = std::vector<ResizedAxis>;

enum class Aspect : uint8_t { stretch, notLarger, notSmaller };
constexpr NamedChoices<Aspect, 3> kAspects{"aspect", {"stretch", "not_larger", "not_smaller"}};

/// The axes that a target of `count` items is for: by default, the last ones.
std::vector<size_t> targetAxes(const NodeContext& c, int64_t count, size_t rank) {
  Sizes axes = c.attr<Sizes>("axes");
  const auto end = static_cast<int64_t>(rank);
  if (axes.empty()) axes = axisRange(std::max<int64_t>(end - count, 0), end);
  if (std::ssize(axes) != count) fail("got {} sizes or scales for the axes {}", count, toString(axes));
  axisMask(axes, rank);
  std::vector<size_t> result;
  for (const int64_t axis : axes) result.push_back(normalizeAxis(axis, rank));
  return result;
}

int64_t toSize(double extent) {
  if (!(std::abs(extent) <= INT32_MAX)) fail("a size of {} is too large", extent);
  return static_cast<int64_t>(extent);
}

void applyScale(ResizedAxis& axis, double scale, DType precision) {
  if (!(scale > 0)) fail("a scale must be positive, but is {}", scale);
  axis.hasRoughScale = precision != DType::f64 && scale != std::floor(scale);
  axis.extent = scale * static_cast<double>(axis.from);
  axis.to = toSize(axis.hasRoughScale ? static_cast<float>(axis.extent) : axis.extent);
}

/// Gives all axes the one scale that makes none larger, or none smaller, than asked for.
void keepAspect(ResizedAxes& axes, Aspect aspect) {
  if (aspect == Aspect::stretch || axes.empty()) return;
  const auto scaleOf = [](const ResizedAxis& axis) { return axis.from == 0 ? 1 : axis.extent / axis.from; };
  const auto [least, most] = std::ranges::minmax(axes, {}, scaleOf);
  const double scale = scaleOf(aspect == Aspect::notLarger ? least : most);
  for (ResizedAxis& axis : axes) {
    axis.extent = scale * static_cast<double>(axis.from);
    axis.to = toSize(axis.extent + 0.5);
  }
}

/// A scale just above 1 may add no pixel. Where both PyTorch and ONNX Runtime then copy the axis, so does this.
void dropIdleScales(ResizedAxes& axes, const ResizeMethod& method) {
  const auto keepsSize = [](const ResizedAxis& axis) { return axis.from == axis.to; };
  const bool copies = method.copiesKeptAxes() || (method.copiesKeptImage() && std::ranges::all_of(axes, keepsSize));
  for (ResizedAxis& axis : axes) {
    if (copies && keepsSize(axis)) axis.extent = static_cast<double>(axis.from);
  }
}

ResizedAxes resizedAxes(const NodeContext& c, const Sizes& from, const Tensor& target) {
  const std::vector<double> values = toVector<double>(target);
  ResizedAxes axes;
  for (const size_t index : targetAxes(c, target.size(), from.size())) {
    const double value = values[axes.size()];
    ResizedAxis& axis = axes.emplace_back(ResizedAxis{.axis = index, .from = from[index], .extent = value});
    if (isFloat(target.dataType())) {
      applyScale(axis, value, target.dataType());
    } else {
      axis.to = toSize(value);
    }
    if (toSize(static_cast<double>(axis.from)) < 0 || axis.to < 0) fail("a size is negative");
    if (axis.from == 0 && axis.to > 0) fail("axis {} has no pixels to make {} from", index, axis.to);
  }
  if (!isFloat(target.dataType())) keepAspect(axes, kAspects.of(c));
  dropIdleScales(axes, ResizeMethod(c));
  return axes;
}

void crop(ResizedAxes& axes, const Tensor& region) {
  const std::vector<double> bounds = toVector<double>(region);
  if (bounds.size() != 2 * axes.size()) fail("the region needs a start and an end for each of {} axes", axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].start = bounds[i];
    axes[i].end = bounds[axes.size() + i];
  }
}

/// What is known of the new size of the target's axis number `item`, while some sizes are not known.
Dim symbolicSize(const InferContext& c, size_t target, size_t item, const Dim& from) {
  if (!isFloat(c.dtype(target))) return kAspects.of(c) == Aspect::stretch ? c.dims(target)[item] : Dim::unknown();
  if (c.constant(target) == nullptr) return Dim::unknown();
  const double scale = toVector<double>(*c.constant(target))[item];
  ResizedAxis axis{.from = from.isNumber() ? from.number() : 1};
  applyScale(axis, scale, c.dtype(target));
  if (from.isNumber()) return axis.to;
  return scale == std::floor(scale) ? from * axis.to : Dim::unknown();
}

Shape resizedShape(const InferContext& c, Shape shape, size_t target) {
  if (c.rank(target) != 1) fail("the sizes or scales must be a vector, but are {}", c.type(target));
  if (const std::optional<Sizes> from = toSizes(shape); from && c.constant(target) != nullptr) {
    ResizedAxes axes = resizedAxes(c, *from, *c.constant(target));
    if (c.inputCount() > target + 1 && c.constant(target + 1) != nullptr) crop(axes, *c.constant(target + 1));
    for (const ResizedAxis& axis : axes) shape[axis.axis] = axis.to;
    return shape;
  }
  const Dim& count = c.shape(target)[0];
  if (!count.isNumber()) return unknownShape(shape.size());
  for (size_t item = 0; const size_t axis : targetAxes(c, count.number(), shape.size())) {
    shape[axis] = symbolicSize(c, target, item++, shape[axis]);
  }
  return shape;
}

TypeRule resizeType(size_t target) {
  return [target](const InferContext& c) {
    if (!isFloat(c.dtype())) fail("needs floating-point elements, but got {}", c.type());
    if (ResizeMethod(c).crops() != (c.inputCount() > target + 1)) {
      fail("a region goes with the coordinates \"tf_crop_and_resize\", which need one");
    }
    kAspects.of(c);
    return DTypes{c.dtype()};
  };
}

Shapes unresizeShape(const InferContext& c) {
  const Shape from = c.dims(1);
  if (!canMatch(resizedShape(c, from, 2), c.shape())) {
    fail("{} is not what resizing {} gives", c.type(), toString(from));
  }
  return {from};
}

const Tensor& valueOf(const SDVariable& operand) {
  const Tensor* value = knownValue(operand);
  if (value == nullptr) fail("the sizes are not known yet");
  return *value;
}

/// The axes that change, in the cheapest order: those that shrink come first. The last axis is the slowest to resize,
/// so it is resized when the data is smallest.
ResizedAxes steps(const BuildContext& c, const Sizes& from, size_t target) {
  ResizedAxes axes = resizedAxes(c, from, valueOf(c.arg(target)));
  if (c.inputCount() > target + 1) crop(axes, valueOf(c.arg(target + 1)));
  std::erase_if(axes, [](const ResizedAxis& axis) { return axis.isUnchanged(); });
  std::ranges::sort(axes, {},
                    [&](const ResizedAxis& a) { return a.to < a.from ? a.axis : (2 * from.size()) - a.axis; });
  return axes;
}

SDVariable resampled(const SDVariable& x, size_t axis, const ResizeTable& table) {
  const SDVariable weights = table.weights ? constantBeside(x, table.weights->castTo(x.dataType())) : SDVariable();
  return resample(x, static_cast<int64_t>(axis), {constantBeside(x, table.indices), weights});
}

Variables decomposeResize(const BuildContext& c) {
  const ResizeMethod method(c);
  const ResizedAxes axes = steps(c, typeOf(c.arg()).sizes(), 1);
  SDVariable x = c.arg();
  for (const ResizedAxis& axis : axes) x = resampled(x, axis.axis, method.tableOf(axis));
  if (!method.crops()) return {x};
  for (const ResizedAxis& axis : axes) {
    Sizes along(x.rank() - axis.axis, 1);
    along[0] = axis.to;
    x = where(constantBeside(x, method.inside(axis).reshape(along)), x, c.attr<double>("outside"));
  }
  return {x};
}

Variables decomposeUnresize(const BuildContext& c) {
  const ResizeMethod method(c);
  const ResizedAxes axes = steps(c, toVector<int64_t>(valueOf(c.arg(1))), 2);
  SDVariable x = c.arg();
  for (const ResizedAxis& axis : std::views::reverse(axes)) {
    x = resampled(x, axis.axis, method.tableOf(axis).transposed(axis.from));
  }
  return {x};
}

Attributes resizeSchema() {
  Attributes schema = ResizeMethod::attributesOf({});
  schema.set("aspect", std::string("stretch"));
  schema.set("outside", 0.0);
  return schema;
}

/// The attributes of the linear part of the node's map.
Attributes withZerosOutside(const NodeContext& c) { return c.attributes().overriddenBy({{"outside", 0.0}}); }

}  // namespace

const OpDef kResize{
    .name = "resize",
    .operands = {Role::data, Role::shape, Role::shape},
    .optionalOperands = 1,
    .attributes = resizeSchema(),
    .inferTypes = resizeType(1),
    .inferShapes = [](const InferContext& c) { return Shapes{resizedShape(c, c.shape(), 1)}; },
    .doDiff =
        [](const GradContext& c) {
          Variables operands = c.args();
          operands[0] = shape(c.arg());
          operands.insert(operands.begin(), c.grad());
          return Variables{applyOp(kUnresize, operands, withZerosOutside(c))};
        },
    .decompose = decomposeResize,
};

const OpDef kUnresize{
    .name = "unresize",
    .operands = {Role::data, Role::shape, Role::shape, Role::shape},
    .optionalOperands = 1,
    .attributes = resizeSchema(),
    .inferTypes = resizeType(2),
    .inferShapes = unresizeShape,
    .doDiff =
        [](const GradContext& c) {
          Variables operands(c.args().begin() + 1, c.args().end());
          operands[0] = c.grad();
          return Variables{applyOp(kResize, operands, withZerosOutside(c))};
        },
    .decompose = decomposeUnresize,
};

SDVariable resizeAnyType(Variables operands, const Attributes& attributes) {
  const DType dtype = operands[0].dataType();
  if (isFloat(dtype)) return applyOp(kResize, operands, attributes);
  operands[0] = castTo(operands[0], byteSize(dtype) <= 2 ? DType::f32 : DType::f64);
  return castTo(round(applyOp(kResize, operands, attributes)), dtype);
}

SDVariable image::resize(const SDVariable& x, const IntList& sizes, const ResizeOptions& options) {
  const SDVariable target = toVariable(sizes, x);
  if (!isInteger(target.dataType())) fail("resize: the sizes must be integers, but are {}", typeOf(target));
  return resizeAnyType({x, target}, ResizeMethod::attributesOf(options));
}

SDVariable image::imageResize(const SDVariable& x, const IntList& sizes, const ResizeOptions& options) {
  ResizeOptions channelsLast = options;
  if (options.axes.empty()) channelsLast.axes = {-3, -2};
  return resize(x, sizes, channelsLast);
}

SDVariable image::resizeBiLinear(const SDVariable& x, const IntList& sizes, Coordinates coordinates) {
  return imageResize(x, sizes, {Interpolation::linear, coordinates});
}

SDVariable image::resizeBiCubic(const SDVariable& x, const IntList& sizes, Coordinates coordinates) {
  ResizeOptions options{Interpolation::cubic, coordinates};
  if (coordinates == Coordinates::halfPixel) {
    options.excludeOutside = true;
    options.cubicCoefficient = -0.5;
  }
  return imageResize(x, sizes, options);
}

SDVariable image::rescale(const SDVariable& x, const std::vector<double>& scales, const ResizeOptions& options) {
  const SDVariable target = constantBeside(x, Tensor::from<double>({std::ssize(scales)}, scales));
  return resizeAnyType({x, target}, ResizeMethod::attributesOf(options));
}

SDVariable cnn::upsampling(const SDVariable& x, const Sizes& scales) {
  expectShape("upsampling: the image", x, unknownShape(scales.size() + 2),
              "[batch, channels] and an axis for each scale");
  return image::rescale(x, {scales.begin(), scales.end()}, {.interpolation = image::Interpolation::nearest});
}

void registerResize(OpRegistry& registry) { registry.add({&kResize, &kUnresize}); }

}  // namespace dodiff
