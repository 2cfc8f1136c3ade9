// Convolution, pooling and the norms. What ONNX Runtime has no kernel for is computed from the windows' patches.

#include "ops/formats/onnx/export/cnn.h"

#include <limits>
#include <numeric>

#include <dodiff/cnn.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/ordering.h>

#include "ops/formats/onnx/export/rows.h"
#include "ops/formats/onnx/export/sliding.h"
#include "ops/nn/quantization.h"
#include "ops/support/registry.h"
#include "ops/support/window.h"

namespace dodiff::onnx_export {
namespace {

bool hasConvKernel(DType dtype) { return dtype == DType::f32 || dtype == DType::f16; }

int64_t groupsOf(const NodeContext& c) { return c.attr<int64_t>("groups"); }

/// Both operands have the same rank.
int64_t rankOf(const BuildContext& c) { return c.arg(c.arg().hasRank() ? 0 : 1).rank(); }

SDVariable spatial(const SDVariable& sizes) { return stridedSlice(asList(sizes), {2}, {INT64_MAX}, {1}); }

Type imageType(DType dtype, const Sliding& window) { return {dtype, unknownShape(window.axes() + 2)}; }

Attributes onnxAttributes(const Sliding& window, const Sizes& pads) {
  Attributes attributes = {{"strides", window.strides}, {"dilations", window.dilations}, {"pads", pads}};
  if (const Tensor* kernel = knownValue(window.kernel)) attributes.set("kernel_shape", toVector<int64_t>(*kernel));
  return attributes;
}

/// [batch, groups * count, ...] as [batch, groups, count * ..., results].
SDVariable groupMatrices(const SDVariable& x, const Sliding& window, int64_t groups, const SDVariable& taps) {
  return reshape(x, joinSizes({sizeAt(x, 0), groups, sizeAt(x, 1) / groups * taps, productOf(window.results)}));
}

SDVariable patchMatrices(const SDVariable& x, const Sliding& window, int64_t groups) {
  return groupMatrices(window.unfolded(x, 0), window, groups, productOf(window.kernel));
}

SDVariable resultMatrices(const SDVariable& results, const Sliding& window, int64_t groups) {
  return groupMatrices(results, window, groups, integerBeside(results, 1));
}

SDVariable weightMatrices(const SDVariable& weights, int64_t groups) {
  return reshape(weights, joinSizes({groups, sizeAt(weights, 0) / groups, productOf(sizesOf(weights, 1))}));
}

/// The attributes of a convolution. Padding that they cannot hold is added to the image, with that value.
Attributes convAttributesFor(SDVariable& image, const Operand& padding, const Sliding& window, int64_t groups) {
  const std::optional<Sizes> pads = window.fixedPads();
  if (!pads) image = window.padded(image, padding);
  Attributes attributes = onnxAttributes(window, pads.value_or(Sizes(2 * window.axes())));
  attributes.set("group", groups);
  return attributes;
}

/// The operands are the image, the weights and maybe a bias.
SDVariable convolved(N n, Variables operands, const Sliding& window, int64_t groups) {
  const SDVariable x = operands[0];
  if (!hasConvKernel(x.dataType())) {
    const SDVariable sums = mmul(weightMatrices(operands[1], groups), patchMatrices(x, window, groups));
    return reshape(sums, joinSizes({sizeAt(x, 0), sizeAt(operands[1], 0), window.results}));
  }
  const Attributes attributes = convAttributesFor(operands[0], 0, window, groups);
  return n.emit({imageType(x.dataType(), window)}, "Conv", operands, attributes)[0];
}

/// The transpose of that. The operands are the results, the weights and maybe a bias.
SDVariable spread(N n, const Variables& operands, Sliding window, int64_t groups) {
  const SDVariable& results = operands[0];
  const SDVariable& weights = operands[1];
  if (!hasConvKernel(results.dataType())) {
    const SDVariable patches =
        mmul(matrixTranspose(weightMatrices(weights, groups)), resultMatrices(results, window, groups));
    return window.folded(
        reshape(patches, joinSizes({sizeAt(results, 0), sizeAt(weights, 1) * groups, window.kernel, window.results})));
  }
  const auto transposed = [&](const Variables& inputs, const Sizes& pads) {
    Attributes attributes = onnxAttributes(window, pads);
    attributes.set("group", groups);
    return n.emit({imageType(results.dataType(), window)}, "ConvTranspose", inputs, attributes)[0];
  };
  window.after = window.reach();
  if (const std::optional<Sizes> pads = window.fixedPads()) return transposed(operands, *pads);

  window.before = -window.before;
  window.after = -window.after;
  const SDVariable image = window.padded(transposed({results, weights}, Sizes(2 * window.axes())), 0);
  return operands.size() > 2 && operands[2] ? image + beforeOnes(operands[2], window.axes()) : image;
}

SDVariable firstTwoSwapped(const SDVariable& x, int64_t rank) {
  Sizes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[0], axes[1]);
  return permute(x, axes);
}

/// With the batch in the place of the channels, and the strides in that of the dilations, this is a convolution of the
/// image by the results.
SDVariable weightGradient(N n) {
  const int64_t rank = rankOf(n);
  const int64_t groups = groupsOf(n);
  Sliding window(n, rank, spatial(n[2]), sizesOf(n[0], 2), sizesOf(n[1], 2));
  if (!hasConvKernel(n.dtype())) {
    const SDVariable byImage =
        mmul(resultMatrices(n[1], window, groups), matrixTranspose(patchMatrices(n[0], window, groups)));
    return reshape(sum(byImage, {0}), n[2]);
  }
  const SDVariable batch = sizeAt(n[0], 0);
  const SDVariable channels = sizeAt(n[0], 1) / groups;
  const auto regrouped = [&] {
    const SDVariable byGroup = reshape(n[0], joinSizes({batch, groups, channels, productOf(window.image)}));
    return reshape(permute(byGroup, {2, 1, 0, 3}), joinSizes({channels, batch * groups, window.image}));
  };
  const SDVariable image = groups == 1 ? firstTwoSwapped(n[0], rank) : regrouped();
  std::swap(window.strides, window.dilations);
  std::swap(window.kernel, window.results);
  const SDVariable whole = firstTwoSwapped(convolved(n, {image, firstTwoSwapped(n[1], rank)}, window, groups), rank);
  return stridedSlice(whole, Sizes(rank), n[2], Sizes(rank, 1));
}

void addConvolutions(Rows& rows) {
  rows.add("conv", kCommon, [](N n) { return emitConv(n, n, {}); });
  rows.add("deconv", kCommon, [](N n) { return emitDeconv(n, n, {}); });
  rows.add("conv_weights", kCommon, weightGradient);
  rows.add("im2col", kAllTypes,
           [](N n) { return Sliding(n, n[0].rank(), asList(n[1]), sizesOf(n[0], 2)).unfolded(n[0], 0); });
  rows.add("col2im", kWideFloats, [](N n) {
    const int64_t rank = 1 + (n[0].rank() / 2);
    return Sliding(n, rank, sizesOf(n[0], 2, rank), asList(n[1]), sizesOf(n[0], rank)).folded(n[0]);
  });
}

/// `known` is an image or its results.
Sliding poolingWindow(N n, const SDVariable& known, const SDVariable& imageSizes) {
  const auto& kernel = n.attr<Sizes>("kernel");
  const int64_t rank = known.hasRank() || kernel.size() <= 1 ? known.rank() : std::ssize(kernel) + 2;
  return {n, rank, toVariable(forEachAxis("kernel", kernel, rank - 2, 1), known), imageSizes};
}

Sliding poolingWindow(N n) { return poolingWindow(n, n[0], sizesOf(n[0], 2)); }

/// Absent where ONNX Runtime's pooling refuses the window.
std::optional<Attributes> poolAttributes(N n, const Sliding& window) {
  constexpr int64_t kMostAxes = 3;
  const std::optional<Sizes> pads = window.fixedPads();
  const Sizes kernel = toVector<int64_t>(*knownValue(window.kernel));
  if (!pads || window.axes() > kMostAxes || !std::ranges::equal(*pads, joined(kernel, kernel), std::less{}))
    return std::nullopt;
  const bool roundsUp = n.attr<bool>("ceilMode") && n.attr<std::string>("padding") == "given";
  // Before opset 22, runtimes disagree about a last window that starts in the padding.
  for (int64_t axis = 0; roundsUp && axis < window.axes(); ++axis) {
    const int64_t extent = ((kernel[axis] - 1) * window.dilations[axis]) + 1;
    if ((*pads)[window.axes() + axis] + window.strides[axis] > extent) return std::nullopt;
  }
  Attributes attributes = onnxAttributes(window, *pads);
  attributes.set("ceil_mode", roundsUp);
  return attributes;
}

bool hasMaxPoolKernel(DType dtype) { return (kFloats + DType::i8 + DType::u8).has(dtype); }

SDVariable lowest(const SDVariable& like) {
  return constantBeside(like, Tensor::scalar(-std::numeric_limits<double>::infinity()).castTo(like.dataType()));
}

/// [..., kernel..., results...] as [..., taps, results...].
SDVariable byTap(const SDVariable& x, const Sliding& window) {
  return reshape(x,
                 joinSizes({sizesOf(x, 0, x.rank() - (2 * window.axes())), productOf(window.kernel), window.results}));
}

SDVariable maxima(N n) {
  const Sliding window = poolingWindow(n);
  const std::optional<Attributes> attributes = poolAttributes(n, window);
  if (attributes && hasMaxPoolKernel(n.dtype())) return n.emit("MaxPool", n.args(), *attributes);
  return max(byTap(window.unfolded(n[0], lowest(n[0])), window), {2});
}

SDVariable placesOfMaxima(N n) {
  const Sliding window = poolingWindow(n);
  const std::optional<Attributes> attributes = poolAttributes(n, window);
  const Type type = typeOf(n.result());
  if (attributes && hasMaxPoolKernel(n.dtype()))
    return n.emit({{n.dtype(), type.shape}, type}, "MaxPool", n.args(), *attributes)[1];

  const SDVariable patches = byTap(window.unfolded(n[0], lowest(n[0])), window);
  const SDVariable taps = broadcastTo(byTap(window.taps(), window), shape(patches));
  const SDVariable isMaximum = (taps >= 0) & ((patches == max(patches, {2}, KeepDims::yes)) | isNaN(patches));
  const SDVariable place = squeeze(gatherElements(taps, argmax(isMaximum, 2, KeepDims::yes), 2), {2});
  const SDVariable planes = reshape(iota(sizeAt(n[0], 0) * sizeAt(n[0], 1)), sizesOf(n[0], 0, 2));
  return where(place < 0, -1, place + beforeOnes(planes * productOf(window.image), window.axes()));
}

/// For a node whose operand 1 selects. An empty window has the place -1, so a further element has to stand there.
SDVariable selectedPlaces(N n) { return applyOp(*builtinOps().find("max_pool_indices"), {n[1]}, n.attributes()); }

SDVariable spreadToMaxima(N n) {
  const SDVariable zeros = fill(asList(size(n[1]) + 1), n.dtype(), 0);
  const SDVariable sums = scatter(zeros, selectedPlaces(n), n[0], 0, ScatterMode::add);
  return reshape(stridedSlice(sums, {0}, {-1}, {1}), shape(n[1]));
}

/// For each result of one channel, what its sum is divided by.
SDVariable divisors(N n, const Sliding& window) {
  const auto& divisor = n.attr<std::string>("divisor");
  SDVariable counts = integerBeside(n[0], 1);
  for (int64_t axis = 0; axis < window.axes() && divisor != "one"; ++axis) {
    const SDVariable taps = window.tapsAlong(axis);
    const SDVariable length = component(window.image, axis);
    const SDVariable counted =
        divisor == "padded" ? taps < length + component(window.after, axis) : (taps >= 0) & (taps < length);
    counts *= maximum(sum(castTo(counted, DType::i64), {0}), 1);
  }
  return castTo(reshape(counts, divisor == "one" ? shape(counts) : window.results), n.dtype());
}

/// Applies `convolve` to each channel by itself, with weights of 1. The result has these spatial sizes.
SDVariable byChannel(const SDVariable& x, const Sliding& window, const SDVariable& sizes,
                     const std::function<SDVariable(const Variables&)>& convolve) {
  const SDVariable channels = reshape(x, joinSizes({sizeAt(x, 0) * sizeAt(x, 1), 1, sizesOf(x, 2)}));
  const SDVariable ones = fill(joinSizes({1, 1, window.kernel}), x.dataType(), 1);
  return reshape(convolve({channels, ones}), joinSizes({sizesOf(x, 0, 2), sizes}));
}

/// Before opset 19, ONNX Runtime counts as padding what a last window has beyond it. A file of that time had it so too.
bool miscountsOverhang(N n) {
  constexpr int64_t kMended = 19;
  return n.opset() < kMended && n.sourceOpset().value_or(kMended) >= kMended && n.attr<bool>("ceilMode") &&
         n.attr<std::string>("divisor") == "padded";
}

SDVariable averages(N n) {
  const Sliding window = poolingWindow(n);
  const auto& divisor = n.attr<std::string>("divisor");
  if (std::optional<Attributes> attributes = poolAttributes(n, window);
      attributes && hasConvKernel(n.dtype()) && divisor != "one" && !miscountsOverhang(n)) {
    attributes->set("count_include_pad", divisor == "padded");
    return n.emit("AveragePool", n.args(), *attributes);
  }
  Sliding exact = window;
  exact.after = window.reach();
  const auto sums = [&](const Variables& operands) { return convolved(n, operands, exact, 1); };
  return byChannel(n[0], window, window.results, sums) / divisors(n, window);
}

SDVariable spreadAverages(N n) {
  const Sliding window = poolingWindow(n, n.result(), spatial(n[1]));
  const auto shares = [&](const Variables& operands) { return spread(n, operands, window, 1); };
  return byChannel(n[0] / divisors(n, window), window, window.image, shares);
}

void addPooling(Rows& rows) {
  rows.add("max_pool", kNumbers, maxima);
  rows.add("max_pool_indices", kNumbers, placesOfMaxima);
  rows.add("max_pool_spread", kAllTypes, spreadToMaxima);
  rows.add("max_pool_pick", kAllTypes,
           [](N n) { return gather(nn::pad(reshape(n[0], {-1}), {0}, {1}), selectedPlaces(n)); });
  rows.add("avg_pool", kFloats, averages);
  rows.add("avg_pool_spread", kWideFloats, spreadAverages);
}

Variables standardized(N n) {
  const SDVariable whole = emitLayerNorm(n, n, {}, {});
  Variables results = n.decomposed();
  if (whole) results[0] = whole;
  return results;
}

Variables batchNorm(N n) {
  const auto axis = n.attr<int64_t>("axis");
  // ONNX's attributes are f32.
  if (n.dtype() == DType::f64 || (axis != 1 && normalizeAxis(axis, n[0].rank()) != 1)) return n.decomposed();
  return {n.emit("BatchNormalization", n.args(),
                 {{"epsilon", n.attr<double>("epsilon")}, {"momentum", n.attr<double>("momentum")}})};
}

/// ONNX has the channels along axis 1, and moves toward the biased variance.
Variables trainingBatchNorm(N n) {
  const auto withChannelsSwapped = [&](const SDVariable& x) {
    const auto axis = n.attr<int64_t>("axis");
    if (axis == 1) return x;
    Sizes order = axisRange(0, n[0].rank());
    std::swap(order.at(1), order[normalizeAxis(axis, order.size())]);
    return permute(x, order);
  };
  if (n[0].hasRank() && n[0].rank() < 2) return n.decomposed();
  const SDVariable x = withChannelsSwapped(n[0]);
  Variables results = n.emit(
      {typeOf(x), typeOf(n[3]), typeOf(n[4])}, "BatchNormalization", {x, n[1], n[2], n[3], n[4]},
      {{"epsilon", n.attr<double>("epsilon")}, {"momentum", n.attr<double>("momentum")}, {"training_mode", true}});
  results[0] = withChannelsSwapped(results[0]);
  if (n.attr<bool>("unbiased")) results[2] = n.decomposed()[2];
  return results;
}

/// How many of the last axes a `standardize` node works along. 0 if it has others, or they are not known.
int64_t trailingAxisCount(const BuildContext& c) {
  if (!c.arg().hasRank()) return 0;
  if (c.inputCount() == 1) return c.arg().rank();
  const Tensor* axes = knownValue(c.arg(1));
  return axes != nullptr && std::ranges::is_sorted(axisMask(toVector<int64_t>(*axes), c.arg().rank())) ? axes->size()
                                                                                                       : 0;
}

}  // namespace

SDVariable emitConv(N n, const BuildContext& conv, const SDVariable& bias) {
  const Sliding window(conv, rankOf(conv), sizesOf(conv.arg(1), 2), sizesOf(conv.arg(0), 2));
  return convolved(n, {conv.arg(0), conv.arg(1), bias}, window, groupsOf(conv));
}

SDVariable emitIntegerConv(N n, const BuildContext& conv, const std::string& op, Variables operands) {
  const Sliding window(conv, rankOf(conv), sizesOf(conv.arg(1), 2), sizesOf(conv.arg(), 2));
  const Attributes attributes = convAttributesFor(operands[0], reshape(conv.arg(2), {}), window, groupsOf(conv));
  return n.emit(op, operands, attributes);
}

SDVariable emitDeconv(N n, const BuildContext& deconv, const SDVariable& bias) {
  const SDVariable image = deconv.inputCount() > 2 ? spatial(deconv.arg(2)) : SDVariable();
  const Sliding window(deconv, rankOf(deconv), sizesOf(deconv.arg(1), 2), image, sizesOf(deconv.arg(0), 2));
  return spread(n, {deconv.arg(0), deconv.arg(1), bias}, window, groupsOf(deconv));
}

/// That op keeps its statistics in f32.
SDVariable emitLayerNorm(N n, const BuildContext& standardize, const SDVariable& scale, const SDVariable& bias) {
  const SDVariable& x = standardize.arg();
  const int64_t count = trailingAxisCount(standardize);
  if (count == 0 || x.dataType() != DType::f32) return {};
  const Shape slice = partOf(x.getShape(), x.rank() - count);
  const auto fits = [&](const SDVariable& parameter) { return !parameter || typeOf(parameter).shape == slice; };
  if (!fits(scale) || !fits(bias)) return {};
  const SDVariable factors = scale ? scale : fill(sizesOf(x, -count), DType::f32, 1);
  return n.emit({typeOf(x)}, "LayerNormalization", {x, factors, bias},
                {{"axis", -count}, {"epsilon", standardize.attr<double>("epsilon")}})[0];
}

void addCnn(Rows& rows) {
  addConvolutions(rows);
  addPooling(rows);
  rows.add("standardize", kWideFloats, standardized);
  rows.add("batch_norm", kFloats, batchNorm);
  rows.add("training_batch_norm", kFloats, trainingBatchNorm);
}

}  // namespace dodiff::onnx_export
