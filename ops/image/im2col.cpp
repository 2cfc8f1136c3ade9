#include "ops/image/im2col.h"

#include <algorithm>

#include <dodiff/matmul.h>

#include "graph/threads/parallel.h"
#include "ops/image/interpolation_taps.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"
#include "ops/support/window.h"

namespace dodiff {
namespace {

/// The kernel's sizes among those of the patches, [batch, channels, kernel..., results...].
template <class List>
List kernelPart(const List& patches) {
  return {patches.begin() + 2, patches.begin() + 1 + (patches.size() / 2)};
}

Shape patchesShape(const InferContext& c, const Shape& image, const Shape& kernel) {
  const WindowRule rule(c.attributes(), image.size());
  if (kernel.size() + 2 != image.size())
    fail("the kernel {} does not fit the image {}", toString(kernel), toString(image));
  Shape sizes = kernel;
  for (const Dim& results : rule.resultSizes(spatialPart(image), kernel)) sizes.push_back(results);
  return imageShape(image[0], image[1], sizes);
}

Shapes col2ImShape(const InferContext& c) {
  const Shape& patches = c.shape();
  const Shape spatial = c.dims(1);
  if (patches.size() != 2 + (2 * spatial.size())) {
    fail("for an image of {}, {} must be [batch, channels, kernel..., results...]", toString(spatial), c.type());
  }
  const Shape image = imageShape(patches[0], patches[1], spatial);
  if (const Shape expected = patchesShape(c, image, kernelPart(patches)); !canMatch(patches, expected)) {
    fail("an image of {} has the patches {}, not {}", toString(spatial), toString(expected), c.type());
  }
  return {image};
}

/// Calls `action(pixel, place)` for each element of the patches that lies inside the image, with both positions.
template <class Action>
void forEachPatchElement(const NodeContext& c, const Sizes& image, const Sizes& patches, const Action& action) {
  const Window window = WindowRule(c.attributes(), image.size()).resolve(spatialPart(image), kernelPart(patches));
  const std::vector<TapRun> runs = tapRunsOf(window);
  const int64_t pixels = elementCount(spatialPart(image));
  const int64_t taps = elementCount(kernelPart(patches));
  const int64_t results = elementCount(listOf(window, &Slide::results));
  parallelForRanges(image[0] * image[1], elementCount(patches), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      for (const TapRun& run : runs) {
        const int64_t pixel = (plane * pixels) + run.firstPosition;
        const int64_t place = (((plane * taps) + run.tap) * results) + run.firstResult;
        for (int64_t i = 0; i < run.length; ++i) action(pixel + (i * run.step), place + i);
      }
    }
  });
}

void evalIm2Col(const EvalContext& c) {
  std::ranges::fill(c.output().mutableBytes(), std::byte{0});
  dispatchWidth(c.input().dataType(), [&]<class T>() {
    const auto* image = reinterpret_cast<const T*>(c.input().bytes().data());
    auto* patches = reinterpret_cast<T*>(c.output().mutableBytes().data());
    forEachPatchElement(c, c.input().shape(), c.output().shape(),
                        [&](int64_t pixel, int64_t place) { patches[place] = image[pixel]; });
  });
}

void evalCol2Im(const EvalContext& c) {
  std::ranges::fill(c.output().mutableBytes(), std::byte{0});
  dispatch<Kinds::floating>(c.input().dataType(), [&]<class T>() {
    const T* patches = c.input().values<T>().data();
    T* image = c.output().mutableValues<T>().data();
    forEachPatchElement(c, c.output().shape(), c.input().shape(),
                        [&](int64_t pixel, int64_t place) { image[pixel] += patches[place]; });
  });
}

Attributes attributesOf(const cnn::ConvConfig& config) {
  return windowAttributes(config.strides, config.pads, config.padding, config.dilations);
}

/// Where the taps of a convolution lie along one axis, shaped to broadcast to [kernel..., results...].
SDVariable tapPositions(const SDVariable& like, const SDVariable& kernel, const SDVariable& results, int64_t axis,
                        const cnn::ConvConfig& config) {
  const int64_t axes = lengthOf(kernel);
  const SDVariable taps =
      countingLike(like, component(kernel, axis)) * forEachAxis("dilations", config.dilations, axes, 1)[axis];
  const SDVariable starts =
      countingLike(like, component(results, axis)) * forEachAxis("strides", config.strides, axes, 1)[axis];
  return beforeOnes(taps, (2 * axes) - 1 - axis) +
         beforeOnes(starts - forEachSide(config.pads, axes)[axis], axes - 1 - axis);
}

/// The im2col matrix of a deformable convolution: [batch * deformation groups, channels of a group, taps * results].
SDVariable deformedPatches(const SDVariable& x, const SDVariable& kernel, const SDVariable& results,
                           const cnn::Deformation& deformation, const cnn::ConvConfig& config) {
  const int64_t axes = lengthOf(kernel);
  const SDVariable images = sizeAt(x, 0) * deformation.groups;
  const SDVariable taps = productOf(kernel, axes);
  const SDVariable points = productOf(results, axes);
  const SDVariable flat = joinSizes({images, 1, taps * points});
  const SDVariable offsets =
      matrixTranspose(reshape(widened(deformation.offsets), joinSizes({images, taps, axes, points})));
  Variables positions;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const SDVariable moves = reshape(component(offsets, axis), joinSizes({images, kernel, results}));
    positions.push_back(reshape(tapPositions(moves, kernel, results, axis, config) + moves, flat));
  }
  const SDVariable groups = reshape(x, joinSizes({images, sizeAt(x, 1) / deformation.groups, sizesOf(x, 2)}));
  const SDVariable patches = interpolate(groups, positions, {});
  return deformation.mask ? patches * reshape(widened(deformation.mask), flat) : patches;
}

void checkDeformation(const SDVariable& x, const SDVariable& weights, const cnn::Deformation& deformation,
                      const cnn::ConvConfig& config) {
  if (deformation.groups < 1)
    fail("deformConv: the offsets need a positive number of groups, not {}", deformation.groups);
  // The plain convolution checks its operands, and knows the sizes of the result.
  Shape shape = cnn::conv(x, weights, {}, config).getShape();
  shape[1] = elementCount(spatialPart(weights.getShape())) * deformation.groups;
  if (deformation.mask) expectShape("deformConv: the mask", deformation.mask, shape, toString(shape));
  shape[1] = shape[1] * (weights.rank() - 2);
  expectShape("deformConv: the offsets", deformation.offsets, shape, toString(shape));
}

}  // namespace

const OpDef kIm2Col{
    .name = "im2col",
    .traits = {.handlesHalves = true},
    .operands = {Role::data, Role::shape},
    .attributes = attributesOf({}),
    .inferTypes = sameType(Kinds::any),
    .inferShapes = [](const InferContext& c) { return Shapes{patchesShape(c, c.shape(), c.dims(1))}; },
    .doDiff =
        [](const GradContext& c) {
          return Variables{applyOp(kCol2Im, {c.grad(), sizesOf(c.arg(), 2)}, c.attributes())};
        },
    .eval = evalIm2Col,
};

const OpDef kCol2Im{
    .name = "col2im",
    .operands = {Role::data, Role::shape},
    .attributes = attributesOf({}),
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = col2ImShape,
    .doDiff =
        [](const GradContext& c) {
          const SDVariable kernel = sizesOf(c.arg(), 2, 1 + (c.arg().rank() / 2));
          return Variables{applyOp(kIm2Col, {c.grad(), kernel}, c.attributes())};
        },
    .eval = evalCol2Im,
};

SDVariable windowCounts(const SDVariable& image, const SDVariable& kernel, const cnn::ConvConfig& config) {
  const int64_t axes = lengthOf(kernel);
  if (config.padding != cnn::Padding::given) fail("\"same\" padding is not supported here; give the pads");
  const WindowRule checked(attributesOf(config), axes + 2);
  const Sizes pads = forEachSide(config.pads, axes);
  const auto list = [&](const Sizes& items) { return toVariable(items, kernel); };
  const SDVariable padded = image + list({pads.begin(), pads.begin() + axes}) + list({pads.begin() + axes, pads.end()});
  const SDVariable span = ((kernel - 1) * list(forEachAxis("dilations", config.dilations, axes, 1))) + 1;
  return ((padded - span) / list(forEachAxis("strides", config.strides, axes, 1))) + 1;
}

namespace cnn {

SDVariable im2Col(const SDVariable& x, const IntList& kernel, const ConvConfig& config) {
  return applyOp(kIm2Col, {x, toVariable(kernel, x)}, attributesOf(config));
}

SDVariable col2Im(const SDVariable& patches, const IntList& sizes, const ConvConfig& config) {
  return applyOp(kCol2Im, {patches, toVariable(sizes, patches)}, attributesOf(config));
}

SDVariable dilation2D(const SDVariable& x, const SDVariable& weights, const ConvConfig& config) {
  const Dim channels = withSpatialAxes(x, 2).hasRank() ? x.getShape()[1] : Dim::unknown();
  expectShape("dilation2D: the weights", weights, {channels, Dim::unknown(), Dim::unknown()},
              "[channels, height, width]");
  const SDVariable kernel = sizesOf(weights, 1);
  const SDVariable plane = broadcastTo(scalarLike(x, 1), joinSizes({1, 1, sizesOf(x, 2)}));
  const SDVariable sums = im2Col(x, kernel, config) + beforeOnes(weights, 2);
  return max(where(im2Col(plane, kernel, config) == 0, -std::numeric_limits<double>::infinity(), sums), {2, 3});
}

SDVariable deformConv(const SDVariable& x, const SDVariable& weights, const Deformation& deformation,
                      const SDVariable& bias, const ConvConfig& config) {
  checkDeformation(x, weights, deformation, config);
  const int64_t axes = weights.rank() - 2;
  const SDVariable kernel = sizesOf(weights, 2);
  const SDVariable results = windowCounts(sizesOf(x, 2), kernel, config);
  const SDVariable patches = deformedPatches(widened(x), kernel, results, deformation, config);

  const SDVariable depth = sizeAt(weights, 1) * productOf(kernel, axes);
  const SDVariable filters =
      reshape(widened(weights), joinSizes({config.groups, sizeAt(weights, 0) / config.groups, depth}));
  const SDVariable columns =
      reshape(patches, joinSizes({sizeAt(x, 0), config.groups, depth, productOf(results, axes)}));
  const SDVariable sums = reshape(mmul(filters, columns), joinSizes({sizeAt(x, 0), sizeAt(weights, 0), results}));
  if (!bias) return castTo(sums, x.dataType());
  return castTo(sums + beforeOnes(reshape(widened(bias), sizesOf(weights, 0, 1)), axes), x.dataType());
}

}  // namespace cnn

SDVariable image::extractImagePatches(const SDVariable& x, const IntList& kernel, const cnn::ConvConfig& config) {
  expectShape("extractImagePatches: the image", x, unknownShape(4), "[batch, height, width, channels]");
  const SDVariable patches = permute(cnn::im2Col(permute(x, {0, 3, 1, 2}), kernel, config), {0, 4, 5, 2, 3, 1});
  return reshape(patches, joinSizes({sizesOf(patches, 0, 3), productOf(sizesOf(patches, 3), 3)}));
}

void registerIm2Col(OpRegistry& registry) { registry.add({&kIm2Col, &kCol2Im}); }

}  // namespace dodiff
