#include "ops/formats/onnx/translators/cnn.h"

#include <algorithm>

#include <dodiff/slicing.h>

#include "ops/formats/onnx/translators/translators.h"
#include "ops/nn/norms.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/window.h"

namespace dodiff::onnx_ops {
namespace {

using cnn::Padding;

Padding paddingOf(const ForeignNode& n) {
  return n.choice<Padding>("auto_pad", {{"NOTSET", Padding::given},
                                        {"", Padding::given},
                                        {"VALID", Padding::given},
                                        {"SAME_UPPER", Padding::same},
                                        {"SAME_LOWER", Padding::sameLower}});
}

/// Converters leave stale pads beside `auto_pad`, which overrules them.
Sizes padsOf(const ForeignNode& n) {
  const Sizes pads = n.integers("pads");
  return paddingOf(n) != Padding::given || n.text("auto_pad", "") == "VALID" ? Sizes{} : pads;
}

const SDVariable& pooledImage(const ForeignNode& n) {
  return withSpatialAxes(n[0], std::ssize(n.attr<Sizes>("kernel_shape")));
}

/// Cuts a result of these spatial sizes out of the middle of the one without padding.
SDVariable deconvToSizes(const ForeignNode& n, const SDVariable& sizes, size_t axes) {
  cnn::ConvConfig config = convConfigOf(n, n[1]);
  const bool oddAtEnd = config.padding == Padding::same;
  config.padding = Padding::given;
  config.pads = {};
  // The sizes may also ask for the rows at the end that a strided convolution would skip.
  const Sizes asked = forEachAxis("output_padding", n.integers("output_padding"), axes, 0);
  Sizes spare = forEachAxis("strides", config.strides, axes, 1);
  for (size_t i = 0; i < axes; ++i) spare[i] = std::max(spare[i] - 1, asked[i]);
  const SDVariable whole = cnn::deconv(n[0], n[1], n.optional(2), config, spare);

  const SDVariable cut = maximum(sizesOf(whole, 2) - toVariable(spare, whole) + toVariable(asked, whole) - sizes, 0);
  const SDVariable begin = oddAtEnd ? cut / 2 : cut - cut / 2;
  const SDVariable middle = stridedSlice(whole, begin, begin + sizes, Sizes(axes, 1), axesFrom(whole, 2));
  return reshape(middle, concat({sizesOf(whole, 0, 2), sizes}, 0));
}

SDVariable convTranspose(const ForeignNode& n) {
  const cnn::ConvConfig config = convConfigOf(n, n[1]);
  const Sizes extra = n.integers("output_padding");
  Sizes sizes = n.integers("output_shape");
  if (!sizes.empty()) {
    if (n[1].hasRank() && n[1].rank() > 2 && std::ssize(sizes) == n[1].rank()) sizes = spatialPart(sizes);
    withSpatialAxes(n[1], std::ssize(sizes));
    return deconvToSizes(n, toVariable(sizes, n[0]), sizes.size());
  }
  if (config.padding != Padding::given && extra != Sizes(extra.size())) {
    const SDVariable strides = toVariable(forEachAxis("strides", config.strides, extra.size(), 1), n[0]);
    return deconvToSizes(n, sizesOf(n[0], 2) * strides, extra.size());
  }
  return cnn::deconv(n[0], n[1], n.optional(2), config, extra);
}

/// Renumbers positions in x so that, within a channel, the first spatial axis runs fastest.
SDVariable inColumnMajorOrder(SDVariable indices, const SDVariable& x, int64_t axes) {
  SDVariable inChannel = scalarLike(indices, 0);
  SDVariable positions = scalarLike(indices, 1);
  for (int64_t axis = axes + 1; axis >= 2; --axis) {
    const SDVariable size = sizeAt(x, axis);
    const SDVariable outer = indices / size;
    inChannel = inChannel * size + (indices - outer * size);
    positions *= size;
    indices = outer;
  }
  return indices * positions + inChannel;
}

Variables maxPool(const ForeignNode& n) {
  const cnn::PoolConfig config = poolConfigOf(n);
  const bool isColumnMajor = n.flag("storage_order");
  if (!n.wants(1)) return {cnn::maxPooling(pooledImage(n), config)};
  const auto [values, indices] = cnn::maxPoolWithArgmax(pooledImage(n), config);
  return {values, isColumnMajor ? inColumnMajorOrder(indices, n[0], std::ssize(config.kernel)) : indices};
}

/// The indices count in the result, as in PyTorch and ONNX Runtime. By default that is the least image that fits.
SDVariable maxUnpool(const ForeignNode& n) {
  const auto& kernel = n.attr<Sizes>("kernel_shape");
  const size_t axes = kernel.size();
  const Sizes strides = forEachAxis("strides", n.integers("strides"), axes, 1);
  const WindowRule rule(windowAttributes(strides, n.integers("pads"), Padding::given, {}), axes + 2);
  if (n.hasInput(2)) return cnn::maxUnpooling({pooledImage(n), n[1]}, n[2]);
  const SDVariable ofOneResult = toVariable(rule.imageSizes(Shape(axes, 1), toShape(kernel)), n[0]);
  const SDVariable spatial = (sizesOf(pooledImage(n), 2) - 1) * toVariable(strides, n[0]) + ofOneResult;
  return cnn::maxUnpooling({n[0], n[1]}, concat({sizesOf(n[0], 0, 2), spatial}, 0));
}

double orderOf(const ForeignNode& n) {
  return n.version() < 2 ? n.real("p", 2) : static_cast<double>(n.integer("p", 2));
}

SDVariable globalLpPool(const ForeignNode& n) {
  const auto totalOf = [](const SDVariable& terms) { return sum(terms, axesFrom(terms, 2), KeepDims::yes); };
  return castTo(lpNormBy(widened(n[0]), orderOf(n), totalOf), n[0].dataType());
}

}  // namespace

cnn::ConvConfig convConfigOf(const ForeignNode& n, const SDVariable& weights) {
  const Sizes kernel = n.integers("kernel_shape");
  const auto fits = [](const Dim& size, int64_t stated) { return unify(size, stated).has_value(); };
  if (!kernel.empty() && weights.hasRank() &&
      (weights.rank() < 2 || !std::ranges::equal(spatialPart(weights.getShape()), kernel, fits))) {
    fail("kernel_shape is {}, but the weights are {}", toString(kernel), typeOf(weights));
  }
  return {.strides = n.integers("strides"),
          .pads = padsOf(n),
          .padding = paddingOf(n),
          .dilations = n.integers("dilations"),
          .groups = n.integer("group", 1)};
}

cnn::PoolConfig poolConfigOf(const ForeignNode& n) {
  const Sizes strides = n.integers("strides");
  return {.kernel = n.attr<Sizes>("kernel_shape"),
          .strides = strides.empty() ? Sizes{1} : strides,
          .pads = padsOf(n),
          .padding = paddingOf(n),
          .dilations = n.integers("dilations"),
          .ceilMode = n.flag("ceil_mode"),
          .countIncludePad = n.flag("count_include_pad")};
}

void addCnn(Translators& table) {
  table.add("Conv", "conv",
            [](const ForeignNode& n) { return cnn::conv(n[0], n[1], n.optional(2), convConfigOf(n, n[1])); });
  table.add("ConvTranspose", "deconv", convTranspose);
  table.add("MaxPool", "max_pool", maxPool);
  table.add("MaxUnpool", "", maxUnpool);
  table.add("AveragePool", "avg_pool",
            [](const ForeignNode& n) { return cnn::avgPooling(pooledImage(n), poolConfigOf(n)); });
  table.add("LpPool", "avg_pool",
            [](const ForeignNode& n) { return cnn::lpPooling(pooledImage(n), orderOf(n), poolConfigOf(n)); });
  table.add("GlobalAveragePool", "mean", cnn::globalAvgPooling);
  table.add("GlobalMaxPool", "max", cnn::globalMaxPooling);
  table.add("GlobalLpPool", "", globalLpPool);
  table.add("LRN", "", [](const ForeignNode& n) {
    return cnn::localResponseNormalization(
        n[0], {n.attr<int64_t>("size"), n.real("alpha", 1e-4), n.real("beta", 0.75), n.real("bias", 1)});
  });
}

}  // namespace dodiff::onnx_ops
