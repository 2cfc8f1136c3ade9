#include "ops/nn/convolution.h"

#include <algorithm>

#include "graph/graph.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

/// Both operands have the same rank, so one that knows it is enough.
Shape operandShape(const InferContext& c, size_t input) {
  return c.type(input).shape ? c.shape(input) : unknownShape(c.rank(1 - input));
}

int64_t groupsOf(const NodeContext& c) {
  const auto groups = c.attr<int64_t>("groups");
  if (groups < 1) fail("the number of groups must be positive, but is {}", groups);
  return groups;
}

void checkRanks(const Shape& image, const Shape& weights) {
  if (image.size() == weights.size()) return;
  fail("the image {} and the weights {} must have the same rank", toString(image), toString(weights));
}

Shape resultShape(const NodeContext& c, const Shape& image, const Shape& weights) {
  checkRanks(image, weights);
  const WindowRule rule(c.attributes(), image.size());
  const int64_t groups = groupsOf(c);
  if (!unify(image[1], weights[1] * groups)) {
    fail("the image has {} channels, but the weights take {} in each of {} groups", image[1], weights[1], groups);
  }
  if (areEqual(weights[0] / groups * groups, weights[0]) == false) {
    fail("{} filters cannot form {} groups", weights[0], groups);
  }
  return imageShape(image[0], weights[0], rule.resultSizes(spatialPart(image), spatialPart(weights)));
}

void checkResults(const NodeContext& c, const Shape& image, const Shape& weights, const Shape& results) {
  const Shape expected = resultShape(c, image, weights);
  if (canMatch(expected, results)) return;
  fail("the weights {} turn an image {} into {}, not {}", toString(weights), toString(image), toString(expected),
       toString(results));
}

Shape defaultImageShape(const NodeContext& c, const Shape& results, const Shape& weights) {
  checkRanks(results, weights);
  const WindowRule rule(c.attributes(), results.size());
  return imageShape(results[0], weights[1] * groupsOf(c), rule.imageSizes(spatialPart(results), spatialPart(weights)));
}

Shapes deconvShape(const InferContext& c) {
  const Shape results = operandShape(c, 0);
  const Shape weights = operandShape(c, 1);
  const Shape image = c.inputCount() > 2 ? c.dims(2) : defaultImageShape(c, results, weights);
  checkResults(c, image, weights, results);
  return {image};
}

Shapes convWeightsShape(const InferContext& c) {
  const Shape weights = c.dims(2);
  checkResults(c, operandShape(c, 0), weights, operandShape(c, 1));
  return {weights};
}

Convolution convolutionOf(const NodeContext& c, const Sizes& first, const Sizes& second, const Sizes& result) {
  const Sizes& image = c.node().is(kDeconv) ? result : first;
  const Sizes& weights = c.node().is(kConvWeights) ? result : second;
  const int64_t groups = groupsOf(c);
  return {image[0], groups, weights[1], weights[0] / groups,
          WindowRule(c.attributes(), image.size()).resolve(spatialPart(image), spatialPart(weights))};
}

/// The plain form of the three ops. It takes one channel of one image at a time, unfolded into a row for each tap.
template <class T>
class Im2col {
 public:
  explicit Im2col(const Convolution& sizes)
      : n_(sizes),
        positions_(elementCount(listOf(sizes.window, &Slide::image))),
        results_(elementCount(listOf(sizes.window, &Slide::results))),
        taps_(elementCount(listOf(sizes.window, &Slide::kernel))),
        unfolded_(Tensor::zeros(dtypeOf<T>(), {taps_, results_})),
        rows_(unfolded_.mutableValues<T>()),
        runs_(tapRunsOf(sizes.window)) {}

  void addToResults(const T* image, const T* weights, T* results) {
    forEachChannel([&](int64_t channel) {
      unfold(image + (channel * positions_));
      forEachWeight(channel, [&](int64_t at, T* row, int64_t to) { addScaled(weights[at], row, results + to); });
    });
  }

  void addToImage(const T* results, const T* weights, T* image) {
    forEachChannel([&](int64_t channel) {
      std::ranges::fill(rows_, 0);
      forEachWeight(channel, [&](int64_t at, T* row, int64_t from) { addScaled(weights[at], results + from, row); });
      fold(image + (channel * positions_));
    });
  }

  void addToWeights(const T* image, const T* results, T* weights) {
    forEachChannel([&](int64_t channel) {
      unfold(image + (channel * positions_));
      forEachWeight(channel, [&](int64_t at, T* row, int64_t from) { weights[at] += dot(row, results + from); });
    });
  }

 private:
  void forEachChannel(const auto& action) const {
    for (int64_t channel = 0; channel < n_.batch * n_.groups * n_.channels; ++channel) {
      checkCancelled();
      action(channel);
    }
  }

  /// Calls `action(the weight's index, its tap's row, the start of its filter's results)`.
  void forEachWeight(int64_t channel, const auto& action) {
    const int64_t firstFilter = channel / n_.channels * n_.filters;
    for (int64_t filter = firstFilter; filter < firstFilter + n_.filters; ++filter) {
      const int64_t first = ((filter % (n_.groups * n_.filters) * n_.channels) + (channel % n_.channels)) * taps_;
      for (int64_t tap = 0; tap < taps_; ++tap) action(first + tap, &rows_[tap * results_], filter * results_);
    }
  }

  void unfold(const T* channel) {
    for (const TapRun& run : runs_) {
      T* row = &rows_[(run.tap * results_) + run.firstResult];
      for (int64_t i = 0; i < run.length; ++i) row[i] = channel[run.firstPosition + (i * run.step)];
    }
  }

  void fold(T* channel) const {
    for (const TapRun& run : runs_) {
      const T* row = &rows_[(run.tap * results_) + run.firstResult];
      for (int64_t i = 0; i < run.length; ++i) channel[run.firstPosition + (i * run.step)] += row[i];
    }
  }

  void addScaled(T factor, const T* from, T* to) const {
    const int64_t count = results_;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
  }

  T dot(const T* a, const T* b) const {
    T total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < results_; ++i) total += a[i] * b[i];
    return total;
  }

  Convolution n_;
  int64_t positions_;
  int64_t results_;
  int64_t taps_;
  /// It is allocated first, so that the limit on memory also bounds the number of runs.
  Tensor unfolded_;
  std::span<T> rows_;
  std::vector<TapRun> runs_;
};

template <class T>
void evalIn(const EvalContext& c) {
  const Tensor first = c.input(0).castTo(dtypeOf<T>());
  const Tensor second = c.input(1).castTo(dtypeOf<T>());
  Tensor totals = Tensor::zeros(dtypeOf<T>(), c.output().shape());
  const Convolution sizes = convolutionOf(c, first.shape(), second.shape(), totals.shape());
  if (sizes.flops() > 0) {
    const auto add = c.node().is(kConv)     ? &Im2col<T>::addToResults
                     : c.node().is(kDeconv) ? &Im2col<T>::addToImage
                                            : &Im2col<T>::addToWeights;
    (Im2col<T>(sizes).*add)(first.values<T>().data(), second.values<T>().data(), totals.mutableValues<T>().data());
  }
  convertInto(totals, c.output());
}

OpDef bilinear(OpDef op) {
  op.forward = multilinearForward;
  op.traits.guardsSizes = true;
  op.attributes = convAttributes({});
  op.inferTypes = sameType(Kinds::numeric);
  op.eval = [](const EvalContext& c) { isFloat(c.input().dataType()) ? evalIn<double>(c) : evalIn<int64_t>(c); };
  return op;
}

SDVariable resultsOf(const NodeContext& c, const SDVariable& image, const SDVariable& weights) {
  return applyOp(kConv, {image, weights}, c.attributes());
}

SDVariable imageOf(const GradContext& c, const SDVariable& results, const SDVariable& weights) {
  return applyOp(kDeconv, {results, weights, shape(c.arg(0))}, c.attributes());
}

SDVariable weightsOf(const GradContext& c, const SDVariable& image, const SDVariable& results) {
  return applyOp(kConvWeights, {image, results, shape(c.arg(1))}, c.attributes());
}

SDVariable withBias(const SDVariable& image, const SDVariable& bias) {
  if (!bias) return image;
  const Shape dims = image.getShape();
  if (bias.hasRank() && (bias.rank() != 1 || !unify(bias.getShape()[0], dims[1]))) {
    fail("the bias {:?} is {}, but needs an element for each of {} channels", bias.name(), typeOf(bias), dims[1]);
  }
  Sizes column(dims.size() - 1, 1);
  column[0] = -1;
  return image + reshape(bias, column);
}

SDVariable convolved(const OpDef& op, const SDVariable& x, const SDVariable& weights, const SDVariable& bias,
                     const cnn::ConvConfig& config) {
  return roundedOnce({x, weights, bias}, [&](auto& x, auto& weights, auto& bias) {
    return withBias(applyOp(op, {x, weights}, convAttributes(config)), bias);
  });
}

}  // namespace

Attributes convAttributes(const cnn::ConvConfig& config) {
  Attributes attributes = windowAttributes(config.strides, config.pads, config.padding, config.dilations);
  attributes.set("groups", config.groups);
  attributes.set("exact", config.exact);
  return attributes;
}

const OpDef kConv = bilinear({
    .name = "conv",
    .operands = {Role::data, Role::data},
    .inferShapes = [](const InferContext& c) { return Shapes{resultShape(c, operandShape(c, 0), operandShape(c, 1))}; },
    .doDiff =
        [](const GradContext& c) {
          return Variables{imageOf(c, c.grad(), c.arg(1)), weightsOf(c, c.arg(0), c.grad())};
        },
    .batch = batchImages(1),
});

const OpDef kDeconv = bilinear({
    .name = "deconv",
    .operands = {Role::data, Role::data, Role::shape},
    .optionalOperands = 1,
    .inferShapes = deconvShape,
    .doDiff =
        [](const GradContext& c) {
          return Variables{resultsOf(c, c.grad(), c.arg(1)), weightsOf(c, c.grad(), c.arg(0))};
        },
    .batch = batchImages(1),
});

const OpDef kConvWeights = bilinear({
    .name = "conv_weights",
    .operands = {Role::data, Role::data, Role::shape},
    .inferShapes = convWeightsShape,
    .doDiff =
        [](const GradContext& c) {
          return Variables{imageOf(c, c.arg(1), c.grad()), resultsOf(c, c.arg(0), c.grad())};
        },
});

Convolution Convolution::of(const BoundNode& node) {
  return convolutionOf(node, node.sizes(0), node.sizes(1), node.resultSizes());
}

double Convolution::flops() const {
  double count = 2.0 * static_cast<double>(batch * groups) * static_cast<double>(channels * filters);
  for (const Slide& slide : window) count *= static_cast<double>(slide.results) * static_cast<double>(slide.kernel);
  return count;
}

SDVariable cnn::conv(const SDVariable& x, const SDVariable& weights, const SDVariable& bias, const ConvConfig& config) {
  return convolved(kConv, x, weights, bias, config);
}

SDVariable cnn::deconv(const SDVariable& x, const SDVariable& weights, const SDVariable& bias, const ConvConfig& config,
                       const Sizes& outputPadding) {
  ConvConfig extended = config;
  if (outputPadding != Sizes(outputPadding.size())) {
    if (config.padding != Padding::given) fail("deconv: \"same\" padding leaves no room for an output padding");
    const auto axes = static_cast<size_t>(std::max<int64_t>((weights.hasRank() ? weights : x).rank() - 2, 0));
    const Sizes extra = forEachAxis("output padding", outputPadding, axes, 0);
    extended.pads = forEachSide(config.pads, axes);
    for (size_t i = 0; i < axes; ++i) extended.pads[axes + i] -= extra[i];
  }
  return convolved(kDeconv, x, weights, bias, extended);
}

SDVariable cnn::conv1d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias,
                       const ConvConfig& config) {
  return conv(withSpatialAxes(x, 1), weights, bias, config);
}

SDVariable cnn::conv2d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias,
                       const ConvConfig& config) {
  return conv(withSpatialAxes(x, 2), weights, bias, config);
}

SDVariable cnn::conv3d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias,
                       const ConvConfig& config) {
  return conv(withSpatialAxes(x, 3), weights, bias, config);
}

SDVariable cnn::deconv2d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias,
                         const ConvConfig& config) {
  return deconv(withSpatialAxes(x, 2), weights, bias, config);
}

SDVariable cnn::deconv3d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias,
                         const ConvConfig& config) {
  return deconv(withSpatialAxes(x, 3), weights, bias, config);
}

SDVariable cnn::depthWiseConv2d(const SDVariable& x, const SDVariable& weights, const SDVariable& bias,
                                const ConvConfig& config) {
  const Tensor* channels = knownValue(sizeAt(withSpatialAxes(x, 2), 1));
  if (channels == nullptr) fail("a depthwise convolution must know the channels, but {:?} is {}", x.name(), typeOf(x));
  ConvConfig grouped = config;
  grouped.groups = channels->item<int64_t>();
  return conv(x, weights, bias, grouped);
}

SDVariable cnn::separableConv2d(const SDVariable& x, const SDVariable& depthWeights, const SDVariable& pointWeights,
                                const SDVariable& bias, const ConvConfig& config) {
  return roundedOnce({x, depthWeights, pointWeights, bias},
                     [&](auto& x, auto& depthWeights, auto& pointWeights, auto& bias) {
                       return conv(depthWiseConv2d(x, depthWeights, {}, config), pointWeights, bias);
                     });
}

void registerConvolution(OpRegistry& registry) { registry.add({&kConv, &kDeconv, &kConvWeights}); }

}  // namespace dodiff
