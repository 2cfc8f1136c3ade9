// Convolutions, pooling, norms and losses.

#include <algorithm>

#include <dodiff/activations.h>
#include <dodiff/arrange.h>
#include <dodiff/generators.h>
#include <dodiff/loss.h>
#include <dodiff/norms.h>
#include <dodiff/shorthands.h>

#include "graph/support/lists.h"
#include "ops/formats/common/idioms.h"
#include "ops/formats/common/resize.h"
#include "ops/formats/tensorflow/translators.h"
#include "ops/nn/batch_norm.h"
#include "ops/nn/convolution.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

using namespace idioms;
using V = const SDVariable&;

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

Translator convolving(size_t rank) {
  return [rank](N n) {
    return onImage(n[0], rank, channelsOf(n), [&](V x) {
      const SDVariable filters = kernelLast(n[1], rank);
      cnn::ConvConfig config = configOf(n, rank);
      config.groups = groupsOf(sizeAt(x, 1), filters);
      return cnn::conv(x, filters, {}, config);
    });
  };
}

SDVariable depthwise(N n) {
  return onImage(n[0], 4, channelsOf(n),
                 [&](V x) { return depthwiseConv(x, kernelLast(n[1], 4), {}, configOf(n, 4)); });
}

/// The inputs are the sizes of the result, or its spatial ones alone, and then the filters and the image.
Translator transposing(size_t rank) {
  return [rank](N n) {
    return onImage(n[2], rank, channelsOf(n), [&](V x) {
      const SDVariable filters = kernelLast(n[1], rank);
      const SDVariable given = castTo(asSizes(n[0]), DType::i64);
      const bool isWhole = std::cmp_equal(lengthOf(given), rank);
      const bool isLast = channelsOf(n) == Channels::last;
      const SDVariable channels = isWhole ? component(given, isLast ? rank - 1 : 1) : sizeAt(filters, 1);
      const SDVariable spatial =
          isWhole ? stridedSlice(given, {isLast ? 1 : 2}, {isLast ? rank - 1 : rank}, {1}) : given;
      const cnn::ConvConfig config = configOf(n, rank);
      Attributes attributes = windowAttributes(config.strides, config.pads, config.padding, config.dilations);
      attributes.set("groups", groupsOf(channels, filters));
      return applyOp(kDeconv, {x, filters, joinSizes({sizeAt(x, 0), channels, spatial})}, attributes);
    });
  };
}

Translator pooling(size_t rank, SDVariable (*builder)(V, const cnn::PoolConfig&)) {
  return [=](N n) {
    const cnn::ConvConfig window = configOf(n, rank);
    const cnn::PoolConfig config{windowItems(n, "ksize", rank), window.strides, window.pads, window.padding};
    return onImage(n[0], rank, channelsOf(n), [&](V x) { return builder(x, config); });
  };
}

Variables batchNorm(N n) {
  const SDVariable x = castTo(n[0], n[1].dataType());
  const nn::BatchNormConfig config{.epsilon = n.real("epsilon", 1e-4), .axis = axisOf(channelsOf(n))};
  const double share = n.real("exponential_avg_factor", 1);
  Variables results = {SDVariable(), n[3], n[4]};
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
  return partOf(results, 0, n.outputCount());
}

Translator resizing(image::Interpolation interpolation) {
  return [interpolation](N n) {
    const SDVariable x = interpolation == image::Interpolation::nearest ? n[0] : castTo(n[0], DType::f32);
    return resized(x, asSizes(n[1]), interpolation, {n.flag("align_corners"), n.flag("half_pixel_centers")});
  };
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

SDVariable spaceToBatch(N n) {
  const Sizes blocks = fixedIntegers(n[1]);
  return onImage(padSpace(n[0], asNonNegative("the paddings", n[2]), blocks), blocks.size() + 2, Channels::last,
                 [&](V x) { return cnn::spaceToBatch(x, blocks); });
}

SDVariable batchToSpace(N n) {
  const Sizes blocks = fixedIntegers(n[1]);
  const SDVariable whole =
      onImage(n[0], blocks.size() + 2, Channels::last, [&](V x) { return cnn::batchToSpace(x, blocks); });
  return padSpace(whole, -asNonNegative("the crops", n[2]), blocks);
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
  table.add("BiasAdd", "add", [](N n) { return nn::biasAdd(n[0], n[1], axisOf(channelsOf(n))); });
  table.add("Conv2D", "conv", convolving(4));
  table.add("Conv3D", "conv", convolving(5));
  table.add("DepthwiseConv2dNative", "conv", depthwise);
  table.add("Conv2DBackpropInput", "deconv", transposing(4));
  table.add("Conv3DBackpropInputV2", "deconv", transposing(5));
  table.add("MaxPool", "max_pool", pooling(4, cnn::maxPooling));
  table.add("MaxPool3D", "max_pool", pooling(5, cnn::maxPooling));
  table.add("AvgPool", "avg_pool", pooling(4, cnn::avgPooling));
  table.add("AvgPool3D", "avg_pool", pooling(5, cnn::avgPooling));
  for (const char* name : {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}) {
    table.add(name, "batch_norm", batchNorm);
  }
  table.add("LRN", "", [](N n) {
    return localResponse(n[0], n.integer("depth_radius", 5), n.real("bias", 1), n.real("alpha", 1),
                         n.real("beta", 0.5));
  });
  table.add("ResizeNearestNeighbor", "gather", resizing(image::Interpolation::nearest));
  table.add("ResizeBilinear", "resample", resizing(image::Interpolation::linear));
  table.add("ResizeBicubic", "resample", resizing(image::Interpolation::cubic));
  table.add("DepthToSpace", "", movingBlocks(cnn::depthToSpace));
  table.add("SpaceToDepth", "", movingBlocks(cnn::spaceToDepth));
  table.add("SpaceToBatchND", "", spaceToBatch);
  table.add("BatchToSpaceND", "", batchToSpace);
  table.add("SoftmaxCrossEntropyWithLogits", "cross_entropy", crossEntropy);
  table.add("SparseSoftmaxCrossEntropyWithLogits", "sparse_cross_entropy", sparseCrossEntropy);
}

}  // namespace dodiff::tensorflow
