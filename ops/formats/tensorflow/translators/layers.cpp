// Convolutions, pooling, norms and losses.

#include <algorithm>

#include <dodiff/activations.h>
#include <dodiff/arrange.h>
#include <dodiff/generators.h>
#include <dodiff/image.h>
#include <dodiff/loss.h>
#include <dodiff/norms.h>
#include <dodiff/shorthands.h>

#include "graph/support/lists.h"
#include "ops/formats/common/idioms.h"
#include "ops/formats/common/resize.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/nn/batch_norm.h"
#include "ops/nn/convolution.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

using namespace idioms;

Channels channelsOf(N n) {
  using enum Channels;
  return n.choice<Channels>("data_format", {{"NHWC", last}, {"NDHWC", last}, {"NCHW", first}, {"NCDHW", first}});
}

/// The spatial ones of a list with an item for each axis. The batch and the channels must have the neutral one.
Sizes spatialItems(N n, std::string_view name, const Sizes& items, size_t rank, int64_t neutral) {
  const bool isLast = channelsOf(n) == Channels::last;
  if (items.size() != rank) fail("its attribute {:?} does not fit {} axes", name, rank);
  if (items[0] != neutral || items[isLast ? rank - 1 : 1] != neutral) {
    fail("its attribute {:?} must be {} for the batch and the channels", name, neutral);
  }
  return isLast ? partOf(items, 1, rank - 1) : partOf(items, 2);
}

Sizes windowItems(N n, std::string_view name, size_t rank) {
  return spatialItems(n, name, n.integers(name, Sizes(rank, 1)), rank, 1);
}

cnn::ConvConfig configOf(N n, size_t rank) {
  enum class Mode : uint8_t { valid, same, given };
  const auto mode =
      n.choice<Mode>("padding", {{"VALID", Mode::valid}, {"SAME", Mode::same}, {"EXPLICIT", Mode::given}});
  cnn::ConvConfig config{.strides = windowItems(n, "strides", rank),
                         .padding = mode == Mode::same ? cnn::Padding::same : cnn::Padding::given,
                         .dilations = windowItems(n, "dilations", rank)};
  if (mode != Mode::given) return config;
  std::array<Sizes, 2> sides;
  for (size_t i = 0; const int64_t pad : n.attr<Sizes>("explicit_paddings")) sides.at(i++ % 2).push_back(pad);
  config.pads = joined(spatialItems(n, "explicit_paddings", sides[0], rank, 0),
                       spatialItems(n, "explicit_paddings", sides[1], rank, 0));
  return config;
}

/// The filters tell how many channels a group has.
int64_t groupsOf(V channels, V filters) {
  const SDVariable perGroup = sizeAt(filters, 1);
  if (knownValue(channels) == nullptr || knownValue(perGroup) == nullptr) return 1;
  return std::max<int64_t>(fixedInteger(channels) / std::max<int64_t>(fixedInteger(perGroup), 1), 1);
}

SDVariable convolved(N n, V images, V weights, size_t rank) {
  return onImage(images, rank, channelsOf(n), [&](V x) {
    const SDVariable filters = kernelLast(weights, rank);
    cnn::ConvConfig config = configOf(n, rank);
    config.groups = groupsOf(sizeAt(x, 1), filters);
    return cnn::conv(x, filters, {}, config);
  });
}

SDVariable convolvedAfterResizing(N n) {
  const PixelPlaces places{.alignCorners = n.flag("resize_align_corners"), .halfPixel = false};
  const SDVariable x = resized(withRank(n[0], 4), asSizes(n[1]), image::Interpolation::linear, places);
  return convolved(n, mirrorPadded(n, x, n[2]), n[3], 4);
}

SDVariable depthwise(N n) {
  return onImage(n[0], 4, channelsOf(n),
                 [&](V x) { return depthwiseConv(x, kernelLast(n[1], 4), {}, configOf(n, 4)); });
}

/// Input 0 is the sizes of the result, or its spatial ones alone, and input 2 the image. The filters have their kernel
/// last.
SDVariable convolvedBackward(N n, V filters, size_t rank) {
  return onImage(n[2], rank, channelsOf(n), [&](V x) {
    const SDVariable given = castTo(asSizes(n[0]), DType::i64);
    const bool isWhole = std::cmp_equal(lengthOf(given), rank);
    const bool isLast = channelsOf(n) == Channels::last;
    const SDVariable channels = isWhole ? component(given, isLast ? rank - 1 : 1) : sizeAt(filters, 1);
    const SDVariable spatial = isWhole ? stridedSlice(given, {isLast ? 1 : 2}, {isLast ? rank - 1 : rank}, {1}) : given;
    const cnn::ConvConfig config = configOf(n, rank);
    Attributes attributes = windowAttributes(config.strides, config.pads, config.padding, config.dilations);
    attributes.set("groups", groupsOf(channels, filters));
    return applyOp(kDeconv, {x, filters, joinSizes({sizeAt(x, 0), channels, spatial})}, attributes);
  });
}

SDVariable depthwiseBackward(N n) {
  const SDVariable filters = reshape(n[1], joinSizes({sizesOf(n[1], 0, 2), 1, sizeAt(n[1], 2) * sizeAt(n[1], 3)}));
  return convolvedBackward(n, kernelLast(filters, 4), 4);
}

/// The second version of max pooling has the kernel and the strides as inputs.
cnn::PoolConfig poolConfigOf(N n, size_t rank) {
  const cnn::ConvConfig window = configOf(n, rank);
  if (!n.hasInput(1)) return {windowItems(n, "ksize", rank), window.strides, window.pads, window.padding};
  return {spatialItems(n, "ksize", fixedIntegers(n[1]), rank, 1),
          spatialItems(n, "strides", fixedIntegers(n[2]), rank, 1), window.pads, window.padding};
}

Translator pooling(size_t rank, SDVariable (*builder)(V, const cnn::PoolConfig&)) {
  return
      [=](N n) { return onImage(n[0], rank, channelsOf(n), [&](V x) { return builder(x, poolConfigOf(n, rank)); }); };
}

/// A window that spans channels spans no pixels, and does not overlap the next.
SDVariable maxPooled(N n) {
  const Sizes kernel = n.hasInput(1) ? fixedIntegers(n[1]) : n.integers("ksize");
  if (channelsOf(n) == Channels::first || kernel.size() != 4 || kernel[3] <= 1) {
    return onImage(n[0], 4, channelsOf(n), [&](V x) { return cnn::maxPooling(x, poolConfigOf(n, 4)); });
  }
  n.ignore("padding");
  if (kernel != Sizes{1, 1, 1, kernel[3]} || kernel != (n.hasInput(2) ? fixedIntegers(n[2]) : n.integers("strides"))) {
    fail("to pool channels, the kernel and the strides must both be [1,1,1,{}]", kernel[3]);
  }
  return max(reshape(n[0], joinSizes({sizesOf(n[0], 0, 3), sizeAt(n[0], 3) / kernel[3], kernel[3]})), {4});
}

/// The indices count the elements of one image, or of the batch, with the channels last.
Variables maximaWithIndices(N n) {
  const SDVariable x = permute(n[0], {0, 3, 1, 2});
  const cnn::Maxima maxima = cnn::maxPoolWithArgmax(x, poolConfigOf(n, 4));
  const SDVariable plane = sizeAt(x, 2) * sizeAt(x, 3);
  SDVariable pixels = floorMod(maxima.indices, plane);
  if (n.flag("include_batch_in_index")) pixels += positionsAlong(x, 0) * plane;
  const SDVariable indices = permute((pixels * sizeAt(x, 1)) + positionsAlong(x, 1), {0, 2, 3, 1});
  return {permute(maxima.values, {0, 2, 3, 1}), castTo(indices, typeIn(n, "Targmax", DType::i64))};
}

/// These ops call their dilations rates.
cnn::ConvConfig configWithRates(N n) {
  cnn::ConvConfig config = configOf(n, 4);
  config.dilations = windowItems(n, "rates", 4);
  return config;
}

SDVariable dilated(N n) {
  return atLeastLowest(n, onImage(n[0], 4, Channels::last, [&](V x) {
                         return cnn::dilation2D(x, permute(n[1], {2, 0, 1}), configWithRates(n));
                       }));
}

/// The first batch norm, whose inputs are x, the mean, the variance, the offset and the scale.
SDVariable globalNorm(N n) {
  const SDVariable scale = n.flag("scale_after_normalization") ? n[4] : onesLike(n[4]);
  return applyOp(kBatchNorm, {n[0], scale, n[3], withoutGradient(n[1]), withoutGradient(n[2])},
                 {{"epsilon", n.attr<double>("variance_epsilon")}, {"axis", int64_t{-1}}, {"imported", true}});
}

Variables batchNorm(N n) {
  const SDVariable x = castTo(n[0], n[1].dataType());
  const nn::BatchNormConfig config{.epsilon = n.real("epsilon", 1e-4), .axis = axisOf(channelsOf(n))};
  const double share = n.real("exponential_avg_factor", 1);
  // Outside of training the statistics are only passed on, so they are results only if the file reads them.
  Variables results = partOf(Variables{SDVariable(), n[3], n[4]}, 0, n.outputCount());
  if (n.flag("is_training", true)) {
    // Without running statistics, the operands are empty and the results are the batch's own.
    const auto running = [&](size_t i) { return typeOf(n[i]).shape == Shape{0} ? zerosLike(n[1]) : n[i]; };
    results =
        applyAll(kTrainingBatchNorm, {x, n[1], n[2], running(3), running(4)},
                 {{"epsilon", config.epsilon}, {"momentum", 1 - share}, {"axis", config.axis}, {"unbiased", true}});
  } else {
    results[0] = applyOp(kBatchNorm, {x, n[1], n[2], n[3], n[4]},
                         {{"epsilon", config.epsilon}, {"axis", config.axis}, {"imported", true}});
  }
  results[0] = castTo(results[0], n[0].dataType());
  return results;
}

Translator movingBlocks(SDVariable (*builder)(V, int64_t, BlockOrder)) {
  return [builder](N n) {
    return onImage(n[0], 4, channelsOf(n),
                   [&](V x) { return builder(x, n.attr<int64_t>("block_size"), BlockOrder::blocksFirst); });
  };
}

/// Pads the axes between the batch and the channels. Negative amounts crop.
SDVariable padSpace(V x, V pairs, const Sizes& blocks) {
  return padByPairs(x, pairs, {.axes = axisRange(1, std::ssize(blocks) + 1)});
}

/// Applies a builder for images with their channels first. All axes after the blocked ones are the channels.
SDVariable onBlockedAxes(V x, const Sizes& blocks, SDVariable (*builder)(V, const Sizes&, const Sizes&)) {
  const auto apply = [&](V images) {
    return onImage(images, blocks.size() + 2, Channels::last, [&](V first) { return builder(first, blocks, {}); });
  };
  const int64_t end = std::ssize(blocks) + 1;
  if (x.hasRank() && x.rank() == end + 1) return apply(x);
  const SDVariable rest = sizesOf(x, end);
  const SDVariable channels = x.hasRank() ? productOf(rest, lengthOf(rest)) : prod(rest);
  const SDVariable moved = apply(reshape(x, joinSizes({sizesOf(x, 0, end), channels})));
  return reshape(moved, joinSizes({sizesOf(moved, 0, end), rest}));
}

SDVariable spaceToBatch(V x, const Sizes& blocks, V paddings) {
  return onBlockedAxes(padSpace(x, asNonNegative("the paddings", paddings), blocks), blocks, cnn::spaceToBatch);
}

SDVariable batchToSpace(V x, const Sizes& blocks, V crops) {
  return padSpace(onBlockedAxes(x, blocks, cnn::batchToSpace), -asNonNegative("the crops", crops), blocks);
}

Sizes squareBlocks(N n) {
  const auto side = n.attr<int64_t>("block_size");
  return {side, side};
}

/// The losses and, if it is read, their gradient.
Variables crossEntropy(N n) {
  Variables results = {loss::softmaxCrossEntropy(n[1], n[0], LossReduce::none)};
  if (n.wants(1)) results.push_back(nn::softmax(n[0]) - n[1]);
  return results;
}

Variables sparseCrossEntropy(N n) {
  Variables results = {loss::sparseSoftmaxCrossEntropy(n[0], n[1], LossReduce::none)};
  if (n.wants(1)) results.push_back(nn::softmax(n[0]) - oneHot(n[1], sizeAt(n[0], -1), -1, n[0].dataType()));
  return results;
}

}  // namespace

void addLayers(Translators& table) {
  for (const char* name : {"BiasAdd", "BiasAddV1"}) {
    table.add(name, "add", [](N n) { return nn::biasAdd(n[0], n[1], axisOf(channelsOf(n))); });
  }
  table.add("Conv2D", "conv", [](N n) { return convolved(n, n[0], n[1], 4); });
  table.add("Conv3D", "conv", [](N n) { return convolved(n, n[0], n[1], 5); });
  table.add("FusedPadConv2D", "conv", [](N n) { return convolved(n, mirrorPadded(n, n[0], n[1]), n[2], 4); });
  table.add("FusedResizeAndPadConv2D", "conv", convolvedAfterResizing);
  table.add("DepthwiseConv2dNative", "conv", depthwise);
  table.add("Conv2DBackpropInput", "deconv", [](N n) { return convolvedBackward(n, kernelLast(n[1], 4), 4); });
  table.add("Conv3DBackpropInputV2", "deconv", [](N n) { return convolvedBackward(n, kernelLast(n[1], 5), 5); });
  table.add("DepthwiseConv2dNativeBackpropInput", "deconv", depthwiseBackward);
  table.add("Dilation2D", "im2col", dilated);
  table.add("ExtractImagePatches", "im2col",
            [](N n) { return image::extractImagePatches(n[0], windowItems(n, "ksizes", 4), configWithRates(n)); });
  for (const char* name : {"MaxPool", "MaxPoolV2"}) table.add(name, "max_pool", maxPooled);
  table.add("MaxPoolWithArgmax", "max_pool", maximaWithIndices);
  table.add("MaxPool3D", "max_pool", pooling(5, cnn::maxPooling));
  table.add("AvgPool", "avg_pool", pooling(4, cnn::avgPooling));
  table.add("AvgPool3D", "avg_pool", pooling(5, cnn::avgPooling));
  for (const char* name : {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}) {
    table.add(name, "batch_norm", batchNorm);
  }
  table.add("BatchNormWithGlobalNormalization", "batch_norm", globalNorm);
  table.add("LRN", "", [](N n) {
    return localResponse(n[0], n.integer("depth_radius", 5), n.real("bias", 1), n.real("alpha", 1),
                         n.real("beta", 0.5));
  });
  table.add("DepthToSpace", "", movingBlocks(cnn::depthToSpace));
  table.add("SpaceToDepth", "", movingBlocks(cnn::spaceToDepth));
  table.add("SpaceToBatch", "", [](N n) { return spaceToBatch(n[0], squareBlocks(n), n[1]); });
  table.add("BatchToSpace", "", [](N n) { return batchToSpace(n[0], squareBlocks(n), n[1]); });
  table.add("SpaceToBatchND", "", [](N n) { return spaceToBatch(n[0], fixedIntegers(n[1]), n[2]); });
  table.add("BatchToSpaceND", "", [](N n) { return batchToSpace(n[0], fixedIntegers(n[1]), n[2]); });
  table.add("SoftmaxCrossEntropyWithLogits", "cross_entropy", crossEntropy);
  table.add("SparseSoftmaxCrossEntropyWithLogits", "sparse_cross_entropy", sparseCrossEntropy);
}

}  // namespace dodiff::tensorflow
