// Convolutions, pooling, norms, recurrent layers, attention and losses.

#include <numbers>

#include <dodiff/activations.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/rnn.h>
#include <dodiff/shorthands.h>
#include <dodiff/statistics.h>

#include "ops/formats/common/idioms.h"
#include "ops/formats/common/resize.h"
#include "ops/formats/samediff/translators.h"
#include "ops/math/random.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/modes.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"

namespace dodiff::nd4j {
namespace {

using namespace idioms;
using V = const SDVariable&;

Channels lastIf(bool isLast) { return isLast ? Channels::last : Channels::first; }

/// The first arguments of all sliding ops: the kernel, strides, pads and dilations, and the mode of padding.
cnn::PoolConfig windowOf(N n, size_t axes) {
  cnn::PoolConfig window{.kernel = iArgs(n, 0, axes),
                         .strides = iArgs(n, axes, axes),
                         .pads = iArgs(n, 2 * axes, axes),
                         .dilations = iArgs(n, 3 * axes, axes)};
  const int64_t mode = iArg(n, 4 * axes);
  if (mode < 0 || mode > 2) fail("there is no mode {} of padding", mode);
  if (mode != 0) window.pads.clear();
  if (mode == 1) window.padding = cnn::Padding::same;
  if (mode == 2) {
    // Causal: all of it goes before.
    window.pads.resize(2 * axes);
    for (size_t i = 0; i < axes; ++i) window.pads[i] = ((Dim(window.kernel[i]) - 1) * window.dilations[i]).number();
  }
  return window;
}

/// With the kernel last, from the format that follows the layout among the arguments.
SDVariable filtersOf(N n, size_t input, size_t axes) {
  switch (const int64_t format = iArg(n, (4 * axes) + 2, 0)) {
    case 0:
      return kernelLast(n[input], axes + 2);
    case 1:
      return n[input];
    case 2: {
      Sizes order(axes + 2);
      std::iota(order.begin() + 2, order.end(), 1);
      order[1] = static_cast<int64_t>(axes) + 1;
      return permute(n[input], order);
    }
    default:
      fail("there is no format {} of weights", format);
  }
}

SDVariable biasOf(N n, size_t input) { return n.hasInput(input) ? reshape(n[input], {-1}) : SDVariable(); }

using Convolution = SDVariable (*)(N n, V x, V filters, const cnn::ConvConfig& config);

SDVariable convolved(N n, const cnn::PoolConfig& window, Channels channels, Convolution builder) {
  const size_t axes = window.kernel.size();
  const SDVariable filters = filtersOf(n, 1, axes);
  Shape expected = unknownShape(2);
  for (const int64_t size : window.kernel) expected.push_back(size > 0 ? Dim(size) : Dim::unknown());
  expectShape("the weights, with the kernel last,", filters, expected, toString(expected));
  const cnn::ConvConfig config{window.strides, window.pads, window.padding, window.dilations};
  return onImage(n[0], axes + 2, channels, [&](V x) { return builder(n, x, filters, config); });
}

Translator convolving(size_t axes, Convolution builder) {
  return [=](N n) { return convolved(n, windowOf(n, axes), lastIf(iArg(n, (4 * axes) + 1, 0) != 0), builder); };
}

SDVariable plain(N n, V x, V filters, const cnn::ConvConfig& config) {
  return cnn::conv(x, filters, biasOf(n, 2), config);
}

/// Until 2019 it had five arguments, without the dilation.
SDVariable conv1d(N n) {
  if (hasArg(n, kIntegerArguments, 5)) return convolved(n, windowOf(n, 1), lastIf(iArg(n, 5) != 0), plain);
  cnn::PoolConfig window{.kernel = {iArg(n, 0)}, .strides = {iArg(n, 1)}, .pads = {iArg(n, 2)}};
  if (iArg(n, 3) != 0) {
    window.pads.clear();
    window.padding = cnn::Padding::same;
  }
  return convolved(n, window, lastIf(iArg(n, 4, 0) != 0), plain);
}

SDVariable transposed(N n, V x, V filters, const cnn::ConvConfig& config) {
  return cnn::deconv(x, filters, biasOf(n, 2), config);
}

SDVariable depthwise(N n, V x, V filters, const cnn::ConvConfig& config) {
  return depthwiseConv(x, filters, biasOf(n, 2), config);
}

SDVariable separable(N n, V x, V filters, const cnn::ConvConfig& config) {
  if (!n.hasInput(2) || n[2].rank() != 4) return depthwise(n, x, filters, config);
  return cnn::conv(depthwiseConv(x, filters, {}, config), filtersOf(n, 2, 2), biasOf(n, 3));
}

Translator pooling(size_t axes, SDVariable (*builder)(V, const cnn::PoolConfig&)) {
  return [=](N n) {
    cnn::PoolConfig config = windowOf(n, axes);
    config.countIncludePad = iArg(n, (4 * axes) + 1, 0) == 1 && builder == cnn::avgPooling;
    return onImage(n[0], axes + 2, lastIf(iArg(n, (4 * axes) + 2, 0) != 0), [&](V x) { return builder(x, config); });
  };
}

Translator upsampling(size_t axes) {
  return [=](N n) {
    return onImage(n[0], axes + 2, lastIf(iArg(n, axes, 0) == 0),
                   [&](V x) { return cnn::upsampling(x, iArgs(n, 0, axes)); });
  };
}

Translator moveBlocks(SDVariable (*builder)(V, int64_t, BlockOrder)) {
  return [=](N n) {
    return onImage(n[0], 4, lastIf(iArg(n, 1) == 1),
                   [&](V x) { return builder(x, iArg(n, 0), BlockOrder::blocksFirst); });
  };
}

Translator resizing(image::Interpolation interpolation) {
  return [=](N n) {
    const SDVariable x = promotedInput(n, 0);
    // Until 2019 the only flag was an integer.
    if (n.hasInput(1) && iArgs(n).size() == 1) return resized(x, n[1], interpolation, {iArg(n, 0) != 0, false});
    return resized(x, listOf(n, 1), interpolation, {bArg(n, 0, false), bArg(n, 1, false)});
  };
}

SDVariable batchNorm(N n) {
  const bool hasScale = iArg(n, 0) != 0;
  const SDVariable scale = hasScale ? n[3] : onesLike(n[1]);
  const SDVariable bias = iArg(n, 1) != 0 ? n[hasScale ? 4 : 3] : zerosLike(n[1]);
  // With several axes, the parameters have the rank of x.
  if (iArgs(n, 2).size() > 1) return (n[0] - n[1]) * rsqrt(n[2] + tArg(n, 0)) * scale + bias;
  return applyOp(kBatchNorm, {n[0], scale, bias, n[1], n[2]},
                 {{"epsilon", tArg(n, 0)}, {"axis", iArg(n, 2, -1)}, {"imported", true}});
}

SDVariable layerNorm(N n) {
  const int64_t axis = axisOf(lastIf(!bArg(n, 0, true)));
  const SDVariable scaled = standardize(n[0], iArgs(n)) * linedAlong(n[1], n[0], axis);
  return n.hasInput(2) ? nn::biasAdd(scaled, n[2], axis) : scaled;
}

/// SameDiff drops in every run, and is given the share that stays. With its flag, that is the share that it drops.
Dropped dropout(N n) {
  iArg(n, 0, 0);  // A seed.
  const double share = n.has("p") ? tArg(n, 0, n.attr<double>("p")) : tArg(n, 0);
  if (std::isnan(share) || share < 0 || share > 1) fail("its probability must be from 0 to 1, but is {}", share);
  const SDVariable isOn = importedMode(n.constant(Tensor::scalar(true)));
  return dropoutIf(isOn, n[0], n.constant(Tensor::scalar(bArg(n, 0, false) ? share : 1 - share)));
}

/// The second result is the mask.
Variables unscaledDropout(N n) {
  const SDVariable kept = dropout(n).kept;
  return {where(kept, n[0], 0), kept};
}

rnn::Activation activationOf(int64_t number) {
  static const std::map<int64_t, rnn::Activation> activations = {{0, [](V x) { return tanh(x); }},
                                                                 {1, nn::relu},
                                                                 {2, nn::sigmoid},
                                                                 {7, [](V x) { return nn::hardSigmoid(x); }},
                                                                 {9, nn::softsign},
                                                                 {10, nn::softplus}};
  const auto found = activations.find(number);
  if (found == activations.end()) fail("the activation number {} is not supported", number);
  return found->second;
}

/// The inputs of an `lstmLayer` after x. The first five `bArgs` tell which of the optional ones are there.
struct LstmOperands {
  explicit LstmOperands(N n) : input(n[1]), recurrent(n[2]) {
    size_t next = 3;
    for (size_t i = 0; SDVariable* operand : {&bias, &lengths, &hidden, &cell, &peepholes}) {
      if (bArg(n, i++)) *operand = n[next++];
    }
  }

  /// Those for one of two directions.
  LstmOperands side(int64_t index) const {
    LstmOperands part = *this;
    for (SDVariable* operand : {&part.input, &part.recurrent, &part.bias, &part.hidden, &part.cell, &part.peepholes}) {
      if (*operand) *operand = squeeze(stridedSlice(*operand, {index}, {index + 1}, {1}), {0});
    }
    return part;
  }

  SDVariable input, recurrent, bias, lengths, hidden, cell, peepholes;
};

/// For x with the steps first.
rnn::Result lstmInDirections(N n, V x) {
  enum Direction : uint8_t { forward, backward, summed, concatenated, stacked };
  const auto run = [&](V steps, const LstmOperands& operands, Direction direction) {
    return rnn::lstmLayer(
        steps, {operands.input, operands.recurrent, operands.bias},
        {.initialHidden = operands.hidden, .lengths = operands.lengths, .reverse = direction == backward},
        {.initialCell = operands.cell,
         .peepholes = operands.peepholes,
         .gate = activationOf(iArg(n, 2)),
         .candidate = activationOf(iArg(n, 3)),
         .output = activationOf(iArg(n, 4)),
         .cellClip = tArg(n, 0) != 0 ? std::optional(tArg(n, 0)) : std::nullopt});
  };
  const LstmOperands operands(n);
  const int64_t direction = iArg(n, 1);
  if (direction < forward || direction > stacked) fail("there is no direction {}", direction);
  if (direction == forward) return run(x, operands, forward);
  if (direction == backward) {
    // By itself, this direction takes short sequences to lie at the end.
    const rnn::Result result = run(reverse(x, {0}), operands, forward);
    return {reverse(result.sequence, {0}), result.hidden, result.cell};
  }
  const rnn::Result a = run(x, operands.side(0), forward);
  const rnn::Result b = run(x, operands.side(1), backward);
  const SDVariable sequence = direction == summed         ? a.sequence + b.sequence
                              : direction == concatenated ? concat({a.sequence, b.sequence}, -1)
                                                          : stack({a.sequence, b.sequence}, 1);
  return {sequence, stack({a.hidden, b.hidden}), stack({a.cell, b.cell})};
}

Variables lstmLayer(N n) {
  const int64_t format = iArg(n, 0);
  if (format < 0 || format > 3) fail("there is no format {} of sequences", format);
  // Format 1 is [batch, steps, features], and 2 is [batch, features, steps]. The others have the steps first.
  const auto rearranged = [&](V x, const Sizes& forFormat2) {
    return format == 1 ? permute(x, {1, 0, 2}) : format == 2 ? permute(x, forFormat2) : x;
  };
  const rnn::Result result = lstmInDirections(n, rearranged(n[0], {2, 0, 1}));
  Variables results;
  if (bArg(n, 5)) results.push_back(rearranged(result.sequence, {1, 2, 0}));
  if (bArg(n, 6)) results.push_back(result.hidden);
  if (bArg(n, 7)) results.push_back(result.cell);
  return results;
}

SDVariable gru(N n) {
  if (bArg(n, 0, false)) fail("SameDiff itself does not implement its flag linearBeforeReset");
  const auto updateFirst = [](V gates) {
    const Variables parts = split(gates, 3, -1);
    return concat({parts[1], parts[0], parts[2]}, -1);
  };
  const rnn::Weights weights{updateFirst(n[2]), updateFirst(n[3]), updateFirst(n[4])};
  return rnn::gru(n[0], weights, {.initialHidden = n[1]}, {.resetAfter = true}).sequence;
}

Variables gruCell(N n) {
  const Variables gates = split(nn::sigmoid(nn::linear(concat({n[0], n[1]}, 1), n[2], n[4])), 2, 1);
  const SDVariable& reset = gates[0];
  const SDVariable& update = gates[1];
  const SDVariable candidate = tanh(nn::linear(concat({n[0], reset * n[1]}, 1), n[3], n[5]));
  return {reset, update, candidate, update * n[1] + (1 - update) * candidate};
}

/// All are [batch, ..., features, steps]. Returns the result, and the weights as [batch, ..., keys, queries].
Variables attend(N n, V queries, V keys, V values, V mask) {
  constexpr double kHidden = 1e9;
  iArg(n, 1, 0);  // Whether the weights are a result, which the number of results tells too.
  SDVariable scores = mmul(matrixTranspose(queries), keys);
  if (iArg(n, 0) != 0) scores *= rsqrt(castTo(sizeAt(keys, -2), scores.dataType()));
  if (mask) {
    const SDVariable bias = (castTo(mask, scores.dataType()) - 1) * kHidden;
    scores += expandDims(bias, scores.rank() == 4 ? Sizes{1, 2} : Sizes{1});
  }
  const SDVariable weights = nn::softmax(scores);
  return {matrixTranspose(mmul(weights, matrixTranspose(values))), matrixTranspose(weights)};
}

Variables multiHeadAttention(N n) {
  const auto projected = [&](size_t i) { return einsum("hpf,bft->bhpt", {n[i + 3], n[i]}); };
  const Variables heads = attend(n, projected(0), projected(1), projected(2), n.optional(7));
  const SDVariable weights = reshape(n[6], joinSizes({sizesOf(n[5], 0, 2), -1}));
  return {einsum("bhpt,hpo->bot", {heads[0], weights}), heads[1]};
}

LossReduce reductionOf(N n) {
  using enum LossReduce;
  static constexpr std::array kModes = {none, sum, meanByWeight, meanByNonzeroWeightCount};
  if (iArg(n, 0) < 0 || iArg(n, 0) >= std::ssize(kModes)) fail("there is no reduction {} of losses", iArg(n, 0));
  return kModes.at(iArg(n, 0));
}

SDVariable labelsOf(N n) { return castTo(n[2], n[0].dataType()); }
SDVariable weightsOf(N n) { return castTo(n[1], n[0].dataType()); }

/// The inputs of a loss are the predictions, the weights and the labels.
Translator weighted(SDVariable (*builder)(V, V, V, LossReduce)) {
  return [=](N n) { return builder(labelsOf(n), n[0], weightsOf(n), reductionOf(n)); };
}

Translator weightedWithNumber(SDVariable (*builder)(V, V, V, LossReduce, double)) {
  return [=](N n) { return builder(labelsOf(n), n[0], weightsOf(n), reductionOf(n), tArg(n, 0)); };
}

/// Twice the mean over all pairs of an example's elements. Above rank 2, SameDiff still counts only those along axis 1.
SDVariable pairwiseError(V labels, V predictions, V weights, LossReduce reduce) {
  const SDVariable errors = predictions - labels;
  if (errors.rank() < 2) return zerosLike(loss::weighted(errors, weights, reduce));
  const Sizes axes = axisRange(1, errors.rank());
  const SDVariable count = castTo(sizeAt(errors, 1), errors.dataType());
  const SDVariable all = castTo(productOf(sizesOf(errors, 1), std::ssize(axes)), errors.dataType());
  // count * sum(e²) - sum(e)², without its cancellation.
  const SDVariable centre = mean(errors, axes, KeepDims::yes);
  const SDVariable spread =
      count * squaredNorm(errors - centre, axes, KeepDims::yes) + all * (count - all) * square(centre);
  return loss::weighted(4 * spread / (count * (count - 1)), weights, reduce);
}

/// It adds Stirling's term for every count, also for those up to 1.
SDVariable fullPoisson(V counts, V logRates, V weights, LossReduce reduce) {
  const SDVariable stirling = counts * log(counts) - counts + log(2 * std::numbers::pi * counts) / 2;
  return loss::weighted(loss::logPoisson(counts, logRates, {}, LossReduce::none) + stirling, weights, reduce);
}

/// It divides the smoothing by the size of axis 1, although the classes lie along the last one.
SDVariable smoothedCrossEntropy(V labels, V logits, V weights, LossReduce reduce, double smoothing) {
  const SDVariable targets =
      smoothing == 0 ? labels : labels * (1 - smoothing) + smoothing / castTo(sizeAt(labels, 1), labels.dataType());
  return loss::softmaxCrossEntropy(targets, logits, weights, reduce);
}

void addLosses(Translators& table) {
  table.add("absolute_difference_loss", "", weighted(loss::absoluteDifference));
  table.add("mean_sqerr_loss", "", weighted(loss::meanSquaredError));
  table.add("mean_pairwssqerr_loss", "", weighted(pairwiseError));
  table.add("hinge_loss", "", weighted(loss::hingeLoss));
  table.add("huber_loss", "", weightedWithNumber(loss::huberLoss));
  table.add("log_loss", "", weightedWithNumber(loss::logLoss));
  table.add("sigm_cross_entropy_loss", "", weightedWithNumber(loss::sigmoidCrossEntropy));
  table.add("softmax_cross_entropy_loss", "", weightedWithNumber(smoothedCrossEntropy));
  table.add("log_poisson_loss", "",
            [](N n) { return weighted(iArg(n, 1, 0) != 0 ? fullPoisson : loss::logPoisson)(n); });
  table.add("cosine_distance_loss", "",
            [](N n) { return loss::cosineDistance(labelsOf(n), n[0], weightsOf(n), reductionOf(n), iArg(n, 1)); });
  table.add("softmax_cross_entropy_loss_with_logits", "", [](N n) {
    return -sum(castTo(n[1], n[0].dataType()) * nn::logSoftmax(n[0], iArg(n, 0, -1)), {iArg(n, 0, -1)});
  });
  table.add("sparse_softmax_cross_entropy_loss_with_logits", "",
            [](N n) { return loss::sparseSoftmaxCrossEntropy(n[1], n[0], LossReduce::none); });
  table.add("l2_loss", "", loss::l2Loss);
}

}  // namespace

void addLayers(Translators& table) {
  table.add("conv1d", "conv", conv1d);
  table.add("conv2d", "conv", convolving(2, plain));
  table.add("conv3dnew", "conv", convolving(3, plain));
  table.add("deconv2d", "deconv", convolving(2, transposed));
  table.add("deconv3d", "deconv", convolving(3, transposed));
  table.add("depthwise_conv2d", "conv", convolving(2, depthwise));
  table.add("sconv2d", "conv", convolving(2, separable));
  table.add("maxpool2d", "max_pool", pooling(2, cnn::maxPooling));
  table.add("avgpool2d", "avg_pool", pooling(2, cnn::avgPooling));
  table.add("maxpool3dnew", "max_pool", pooling(3, cnn::maxPooling));
  table.add("avgpool3dnew", "avg_pool", pooling(3, cnn::avgPooling));
  table.add("upsampling2d", "", upsampling(2));
  table.add("upsampling3d", "", upsampling(3));
  table.add("depth_to_space", "", moveBlocks(cnn::depthToSpace));
  table.add("space_to_depth", "", moveBlocks(cnn::spaceToDepth));
  table.add("resize_bilinear", "", resizing(image::Interpolation::linear));
  table.add("resize_nearest_neighbor", "", resizing(image::Interpolation::nearest));
  table.add("lrn", "", [](N n) { return localResponse(n[0], iArg(n, 0), tArg(n, 0), tArg(n, 1), tArg(n, 2)); });
  table.add("biasadd", "add", [](N n) { return nn::biasAdd(n[0], n[1], axisOf(lastIf(!bArg(n, 0, false)))); });
  for (const char* name : {"batchnorm", "batchnorm_new"}) table.add(name, "batch_norm", batchNorm);
  table.add("layer_norm", "", layerNorm);
  table.add("standardize", "", [](N n) { return standardize(n[0], axesIn(n, 1, iArgs(n))); });
  table.add("dropout", "", unscaledDropout);
  table.add("dropout_inverted", "", [](N n) { return dropout(n).values; });
  table.add("lstmLayer", "scan", lstmLayer);
  table.add("gru", "scan", gru);
  table.add("gruCell", "", gruCell);
  table.add("dot_product_attention", "", [](N n) { return attend(n, n[0], n[1], n[2], n.optional(3)); });
  table.add("multi_head_dot_product_attention", "", multiHeadAttention);
  addLosses(table);
}

}  // namespace dodiff::nd4j
