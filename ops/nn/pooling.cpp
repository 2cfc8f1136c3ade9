#include "ops/nn/pooling.h"

#include <algorithm>
#include <limits>

#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "ops/nn/norms.h"
#include "ops/support/family.h"
#include "ops/support/named_choices.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

/// What an average divides by: the number of a window's elements in the image, or in the padded image, or 1.
enum class Divisor : uint8_t { image, padded, one };
constexpr NamedChoices<Divisor, 3> kDivisor{"divisor", {"image", "padded", "one"}};

Sizes kernelOf(const NodeContext& c, size_t rank) {
  if (c.attr<Sizes>("kernel").empty()) fail("it needs the sizes of its kernel");
  return forEachAxis("kernel", c.attr<Sizes>("kernel"), rank - 2, 1);
}

WindowRule ruleOf(const NodeContext& c, size_t rank) {
  WindowRule rule(c.attributes(), rank);
  const auto& pads = c.attr<Sizes>("pads");
  if (!pads.empty() && std::ranges::min(pads) < 0) fail("the pads {} cannot be negative", toString(pads));
  if (c.attr<bool>("ceilMode")) rule.allowOverhang(kernelOf(c, rank));
  return rule;
}

Shape pooled(const NodeContext& c, const Shape& image) {
  const WindowRule rule = ruleOf(c, image.size());
  const Shape kernel = toShape(kernelOf(c, image.size()));
  const Shape results = rule.resultSizes(spatialPart(image), kernel);
  // No operand bounds the kernel, and the tables and loops of pooling grow with it.
  if (const std::optional<Sizes> counts = toSizes(results)) {
    checkLimit(&Limits::elements, (elementCount(kernel) * elementCount(*counts)).number(),
               "the windows of one channel hold");
  }
  return imageShape(image[0], image[1], results);
}

Shapes pooledShape(const InferContext& c) { return {pooled(c, c.shape())}; }

void checkDataShape(const InferContext& c, const Shape& expected) {
  if (c.type().shape && !canMatch(c.shape(), expected)) {
    fail("operand 0 is {}, but needs the shape {}", c.type(), toString(expected));
  }
}

/// The result is the image that operand 0 is the pooled form of.
Shapes spreadShape(const InferContext& c, const Shape& image) {
  checkDataShape(c, pooled(c, image));
  return {image};
}

/// Calls `action(result, position)` for each element of each window, in the window's order. Both count over all.
void forEachPair(const Sizes& image, const Window& window, const auto& action) {
  const int64_t positions = elementCount(listOf(window, &Slide::image));
  const int64_t results = elementCount(listOf(window, &Slide::results));
  const std::vector<TapRun> runs = tapRunsOf(window);
  for (int64_t channel = 0; channel < image[0] * image[1]; ++channel) {
    for (const TapRun& run : runs) {
      for (int64_t i = 0; i < run.length; ++i) {
        action((channel * results) + run.firstResult + i, (channel * positions) + run.firstPosition + (i * run.step));
      }
    }
  }
}

/// For each of `count` results, the position of its window's first NaN or maximum; -1 if the window is empty.
Sizes placesOfMaxima(const NodeContext& c, const Tensor& image, int64_t count) {
  Sizes places(count, -1);
  dispatch<Kinds::numeric>(image.dataType(), [&]<class T>() {
    const T* x = image.values<T>().data();
    forEachPair(image.shape(), poolingWindow(c, image.shape()), [&](int64_t result, int64_t position) {
      int64_t& best = places[result];
      if (best < 0 || (x[best] == x[best] && !(x[position] <= x[best]))) best = position;
    });
  });
  return places;
}

/// Takes from operand 0 at the maxima of the last operand.
void evalPick(const EvalContext& c) {
  const Sizes places = placesOfMaxima(c, c.inputs().back(), c.output().size());
  const double ofEmptyWindow = c.inputCount() == 1 ? -std::numeric_limits<double>::infinity() : 0;
  dispatch<Kinds::numeric>(c.input().dataType(), [&]<class T>() {
    const T* from = c.input().values<T>().data();
    T* out = c.output().mutableValues<T>().data();
    for (const int64_t place : places) *out++ = place < 0 ? convert<T>(ofEmptyWindow) : from[place];
  });
}

/// Runs `add(operand 0, totals)` in f64, from totals of zero.
void accumulate(const EvalContext& c, const std::function<void(const double*, double*)>& add) {
  Tensor totals = Tensor::zeros(DType::f64, c.output().shape());
  const Tensor operand = c.input().castTo(DType::f64);
  add(operand.values<double>().data(), totals.mutableValues<double>().data());
  convertInto(totals, c.output());
}

void evalMaxSpread(const EvalContext& c) {
  accumulate(c, [&](const double* results, double* image) {
    for (const int64_t place : placesOfMaxima(c, c.input(1), c.input().size())) {
      if (place >= 0) image[place] += *results;
      ++results;
    }
  });
}

void evalAverage(const EvalContext& c) {
  const Window window = poolingWindow(c, c.input().shape());
  const std::vector<double> weights = averagingWeights(c, window);
  accumulate(c, [&](const double* image, double* results) {
    forEachPair(c.input().shape(), window, [&](int64_t result, int64_t at) { results[result] += image[at]; });
    for (int64_t i = 0; i < c.output().size(); ++i) results[i] *= weights[i % weights.size()];
  });
}

void evalAverageSpread(const EvalContext& c) {
  const Window window = poolingWindow(c, c.output().shape());
  const std::vector<double> weights = averagingWeights(c, window);
  accumulate(c, [&](const double* results, double* image) {
    forEachPair(c.output().shape(), window,
                [&](int64_t result, int64_t at) { image[at] += results[result] * weights[result % weights.size()]; });
  });
}

Attributes attributesOf(const cnn::PoolConfig& config) {
  const Sizes& strides = config.strides.empty() ? config.kernel : config.strides;
  Attributes attributes = windowAttributes(strides, config.pads, config.padding, config.dilations);
  attributes.set("kernel", config.kernel);
  attributes.set("ceilMode", config.ceilMode);
  return attributes;
}

Attributes attributesOf(const cnn::PoolConfig& config, Divisor divisor) {
  Attributes attributes = attributesOf(config);
  attributes.set(kDivisor.attribute, kDivisor.entry(divisor).second);
  return attributes;
}

DTypes averageType(const InferContext& c) {
  kDivisor.of(c);
  return {checkOperands(c, Kinds::floating)};
}

/// For data, and the image whose maxima select from it.
DTypes selectingType(const InferContext& c) {
  if (c.dtype(0) != c.dtype(1)) fail("cannot mix {} and {}", c.type(0), c.type(1));
  return {checkOperands(c, Kinds::floating)};
}

Variables spreadGradient(const GradContext& c) {
  return {applyOp(kMaxPoolBackward, {c.grad(), c.args().back()}, c.attributes())};
}

/// (data, image): the transpose of `max_pool_spread`.
const OpDef kMaxPoolPick{
    .name = "max_pool_pick",
    .operands = {Role::data, Role::selector},
    .attributes = attributesOf({}),
    .inferTypes = selectingType,
    .inferShapes =
        [](const InferContext& c) {
          checkDataShape(c, c.shape(1));
          return Shapes{pooled(c, c.shape(1))};
        },
    .doDiff = spreadGradient,
    .forward = linearForward,
    .batch = batchImages(2),
    .eval = evalPick,
};

const OpDef kMaxPoolIndices{
    .name = "max_pool_indices",
    .traits = {.zeroGradient = true},
    .operands = {Role::data},
    .attributes = attributesOf({}),
    .inferTypes =
        [](const InferContext& c) {
          checkOperands(c, Kinds::numeric);
          return DTypes{DType::i64};
        },
    .inferShapes = pooledShape,
    .eval =
        [](const EvalContext& c) {
          std::ranges::copy(placesOfMaxima(c, c.input(), c.output().size()),
                            c.output().mutableValues<int64_t>().begin());
        },
};

}  // namespace

const OpDef kMaxPool{
    .name = "max_pool",
    .operands = {Role::data},
    .attributes = attributesOf({}),
    .inferTypes = sameType(Kinds::numeric),
    .inferShapes = pooledShape,
    .doDiff = spreadGradient,
    .batch = batchImages(1),
    .eval = evalPick,
};

const OpDef kMaxPoolBackward{
    .name = "max_pool_spread",
    .operands = {Role::data, Role::selector},
    .attributes = attributesOf({}),
    .inferTypes = selectingType,
    .inferShapes = [](const InferContext& c) { return spreadShape(c, c.shape(1)); },
    .doDiff =
        [](const GradContext& c) { return Variables{applyOp(kMaxPoolPick, {c.grad(), c.arg(1)}, c.attributes())}; },
    .forward = linearForward,
    .batch = batchImages(2),
    .eval = evalMaxSpread,
};

const OpDef kAvgPool{
    .name = "avg_pool",
    .operands = {Role::data},
    .attributes = attributesOf({}, Divisor::image),
    .inferTypes = averageType,
    .inferShapes = pooledShape,
    .doDiff =
        [](const GradContext& c) {
          return Variables{applyOp(kAvgPoolBackward, {c.grad(), shape(c.arg())}, c.attributes())};
        },
    .forward = linearForward,
    .batch = batchImages(1),
    .eval = evalAverage,
};

const OpDef kAvgPoolBackward{
    .name = "avg_pool_spread",
    .operands = {Role::data, Role::shape},
    .attributes = attributesOf({}, Divisor::image),
    .inferTypes = averageType,
    .inferShapes = [](const InferContext& c) { return spreadShape(c, c.dims(1)); },
    .doDiff = [](const GradContext& c) { return Variables{applyOp(kAvgPool, {c.grad()}, c.attributes())}; },
    .forward = linearForward,
    .batch = batchImages(1),
    .eval = evalAverageSpread,
};

Window poolingWindow(const NodeContext& c, const Sizes& image) {
  return ruleOf(c, image.size()).resolve(spatialPart(image), kernelOf(c, image.size()));
}

std::vector<double> averagingWeights(const NodeContext& c, const Window& window) {
  const Divisor divisor = kDivisor.of(c);
  checkLimit(&Limits::memoryBytes, elementCount(listOf(window, &Slide::results)) * sizeof(double),
             "the weights of the average would take");
  std::vector<double> weights = {1};
  for (const Slide& slide : window) {
    const Interval counted =
        divisor == Divisor::padded ? Interval{-slide.before, slide.image + slide.after} : Interval{0, slide.image};
    std::vector<double> inner;
    for (const double outer : weights) {
      for (int64_t result = 0; result < slide.results; ++result) {
        const int64_t count =
            divisor == Divisor::one ? 1 : std::max<int64_t>(slide.tapsWithin(result, counted).size(), 1);
        inner.push_back(outer / static_cast<double>(count));
      }
    }
    weights = std::move(inner);
  }
  return weights;
}

SDVariable cnn::maxPooling(const SDVariable& x, const PoolConfig& config) {
  return applyOp(kMaxPool, {x}, attributesOf(config));
}

SDVariable cnn::avgPooling(const SDVariable& x, const PoolConfig& config) {
  return applyOp(kAvgPool, {x}, attributesOf(config, config.countIncludePad ? Divisor::padded : Divisor::image));
}

SDVariable cnn::lpPooling(const SDVariable& x, double p, const PoolConfig& config) {
  const auto totalOf = [&](const SDVariable& terms) {
    return applyOp(kAvgPool, {terms}, attributesOf(config, Divisor::one));
  };
  return castTo(lpNormBy(widened(x), p, totalOf), x.dataType());
}

cnn::Maxima cnn::maxPoolWithArgmax(const SDVariable& x, const PoolConfig& config) {
  return {maxPooling(x, config), applyOp(kMaxPoolIndices, {x}, attributesOf(config))};
}

SDVariable cnn::maxUnpooling(const Maxima& maxima, const IntList& sizes) {
  const SDVariable whole = toVariable(sizes, maxima.values);
  const SDVariable count = size(broadcastTo(scalarLike(maxima.values, 0), whole));
  // A window that lies in the padding has the index -1. That leads to a spare element, which no other index reaches.
  const SDVariable zeros = broadcastTo(scalarLike(maxima.values, 0), expandDims(count + 1, {0}));
  const SDVariable indices = flattened(castTo(maxima.indices, DType::i64));
  const SDVariable image = scatter(zeros, where(indices < count, indices, indices + 1), flattened(maxima.values));
  return reshape(stridedSlice(image, {0}, {-1}, {1}), whole);
}

SDVariable cnn::globalAvgPooling(const SDVariable& x) { return mean(x, axesFrom(x, 2), KeepDims::yes); }
SDVariable cnn::globalMaxPooling(const SDVariable& x) { return max(x, axesFrom(x, 2), KeepDims::yes); }

SDVariable cnn::maxPooling2d(const SDVariable& x, const PoolConfig& config) {
  return maxPooling(withSpatialAxes(x, 2), config);
}

SDVariable cnn::avgPooling2d(const SDVariable& x, const PoolConfig& config) {
  return avgPooling(withSpatialAxes(x, 2), config);
}

SDVariable cnn::maxPooling3d(const SDVariable& x, const PoolConfig& config) {
  return maxPooling(withSpatialAxes(x, 3), config);
}

SDVariable cnn::avgPooling3d(const SDVariable& x, const PoolConfig& config) {
  return avgPooling(withSpatialAxes(x, 3), config);
}

SDVariable cnn::localResponseNormalization(const SDVariable& x, const LrnConfig& config) {
  if (config.size < 1) fail("localResponseNormalization: the size must be positive, but is {}", config.size);
  const SDVariable wide = widened(x);
  const PoolConfig acrossChannels{.kernel = {config.size, 1},
                                  .strides = {1},
                                  .pads = {(config.size - 1) / 2, 0, config.size / 2, 0},
                                  .countIncludePad = true};
  const SDVariable means = reshape(avgPooling(inGroups(square(wide), 1), acrossChannels), shape(x));
  return castTo(wide * pow(config.bias + config.alpha * means, -config.beta), x.dataType());
}

void registerPooling(OpRegistry& registry) {
  registry.add({&kMaxPool, &kMaxPoolIndices, &kMaxPoolBackward, &kMaxPoolPick, &kAvgPool, &kAvgPoolBackward});
}

}  // namespace dodiff
