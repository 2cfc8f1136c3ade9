// Random layers that are large enough for the tuned kernels, on inputs with holes of zeros, outliers and NaN.
// DODIFF_LAYERS="FIRST COUNT" picks the seeds.
//
// The random graphs allow an error that follows a value's neighbours. Here each element may be off only by a share of
// the terms in its own formula, so a window of zeros has to give 0, and an outlier has to stay in its windows.

#include <cstdlib>
#include <sstream>

#include <dodiff/dodiff.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "tests/fuzz/dice.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"
#include "tests/support/threads.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Linear in x and in the weights.
struct Layer {
  Sizes x;
  Sizes weights;
  std::function<SDVariable(const SDVariable&, const SDVariable&)> apply;
};

Layer drawMatmul(Dice& dice) {
  const auto size = [&] { return dice.among(std::array<int64_t, 9>{1, 2, 3, 4, 24, 67, 128, 300, 513}); };
  Layer layer{.x = {size(), size()}, .apply = [](const SDVariable& x, const SDVariable& w) { return mmul(x, w); }};
  layer.weights = {layer.x[1], size()};
  if (dice.percent(40)) layer.x.insert(layer.x.begin(), 3);
  if (layer.x.size() == 3 && dice.percent(50)) layer.weights.insert(layer.weights.begin(), 3);
  return layer;
}

Layer drawConvolution(Dice& dice) {
  const auto among = [&](std::initializer_list<int64_t> sizes) { return dice.among(Sizes(sizes)); };
  // Most convolutions in use are of this kind, for which Winograd's method is.
  const bool isPlain = dice.percent(45);
  const int64_t channels = isPlain ? among({32, 48, 64}) : among({8, 16, 40});
  const int64_t kernel = isPlain ? 3 : among({1, 2, 3, 5});
  cnn::ConvConfig config{.pads = {among({0, 1, 1, 2})}};
  if (!isPlain) {
    config.strides = {among({1, 1, 2, 3})};
    config.dilations = {among({1, 1, 2})};
    config.groups = among({1, 2, 4, channels});
  }
  const int64_t filters = isPlain ? among({32, 64}) : config.groups * among({1, 2, 16});
  Layer layer{{among({1, 1, 2, 3}), channels, among({13, 16, 23}), among({14, 20})},
              {filters, channels / config.groups, kernel, kernel},
              [=](const SDVariable& x, const SDVariable& w) { return cnn::conv(x, w, {}, config); }};
  if (!isPlain && dice.percent(25)) {
    layer.x = {layer.x[0], channels, 700};
    layer.weights.pop_back();
  }
  return layer;
}

/// Zeroes a range along some of the axes.
void punchHole(Tensor& tensor, Dice& dice) {
  Layout hole = Layout::rowMajor(tensor.shape());
  for (size_t axis = 0; axis < hole.rank(); ++axis) {
    if (axis == 1 && dice.percent(80)) continue;
    const auto start = static_cast<int64_t>(dice.below((hole.sizes[axis] + 2) / 3));
    hole.offset += start * hole.strides[axis];
    hole.sizes[axis] -= start + static_cast<int64_t>(dice.below((hole.sizes[axis] + 2) / 3));
  }
  const std::span values = tensor.mutableValues<float>();
  forEachRow({hole}, [&](const Row& row) {
    for (int64_t i = 0; i < row.length; ++i) values[row.at(0, i)] = 0;
  });
}

Tensor drawData(const Sizes& sizes, Dice& dice, float rareValue) {
  Tensor data = randomTensor(DType::f32, sizes, dice.bits(), {dice.percent(30) ? 0. : -1., 1});
  if (dice.percent(60)) punchHole(data, dice);
  const std::span values = data.mutableValues<float>();
  if (dice.percent(50)) values[dice.below(values.size())] = -1e6;
  if (dice.percent(10)) values[dice.below(values.size())] = rareValue;
  return data;
}

/// Some are masked, as those of a causal convolution are.
Tensor drawWeights(const Sizes& sizes, Dice& dice) {
  Tensor weights = randomTensor(DType::f32, sizes, dice.bits(), {dice.percent(30) ? 0. : -1., 1});
  const std::span values = weights.mutableValues<float>();
  if (dice.percent(25)) {
    for (size_t i = dice.below(9); i < values.size(); i += 9) values[i] = 0;
  }
  return weights;
}

class Trial : Network {
 public:
  explicit Trial(uint64_t seed) : dice_(seed) {
    const Layer layer = dice_.percent(30) ? drawMatmul(dice_) : drawConvolution(dice_);
    const SDVariable x = input(drawData(layer.x, dice_, kNan));
    const Tensor weights = drawWeights(layer.weights, dice_);
    const SDVariable w = dice_.percent(50) ? input(weights) : sd.var("w", weights);
    const SDVariable y = layer.apply(x, w);
    // No weight is above 1 in magnitude.
    const SDVariable largeX = abs(x);
    const SDVariable largeW = abs(sign(w));
    const SDVariable terms = layer.apply(largeX, largeW);
    bounds_ = {terms};
    if (dice_.percent(50)) {
      // None of these has a slope above 1.
      outputs_ = {dice_.among(std::vector{nn::relu(y), clipByValue(y, 0, 6), nn::leakyRelu(y, 0.25)})};
      return;
    }
    // Not NaN, which in the weights' gradient would meet the padding.
    const SDVariable incoming = input(drawData(typeOf(y).sizes(), dice_, 1e9));
    outputs_ = gradients(y * incoming, {x, w});
    outputs_.insert(outputs_.begin(), y);
    for (const SDVariable& bound : gradients(terms * abs(incoming), {largeX, largeW})) bounds_.push_back(bound);
  }

  /// Returns the kernels that ran.
  std::string check() {
    sd.setCompileOptions({.optimize = false});
    const TensorMap expected = sd.output(feeds, outputs_);
    const TensorMap bounds = sd.output(feeds, bounds_);
    const std::string names =
        kernels(outputs_, {.threads = 1 + static_cast<int>(dice_.below(5)),
                           .kernels = dice_.among(std::array{Kernels::automatic, Kernels::oneDnn, Kernels::own})});
    const TensorMap actual = sd.output(feeds, outputs_);
    TensorMap alone;
    onOneThread([&] { alone = sd.output(feeds, outputs_); });
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::string name = outputs_[i].name();
      CAPTURE(names, name);
      CHECK(wrongElements(actual.at(name), expected.at(name), bounds.at(bounds_[i].name())) == 0);
      CHECK(identical(alone.at(name), actual.at(name)));
    }
    return names;
  }

 private:
  static int wrongElements(const Tensor& actual, const Tensor& expected, const Tensor& bounds) {
    constexpr float kShareOfTerms = 2e-5;
    const std::span given = actual.values<float>();
    const std::span exact = expected.values<float>();
    const std::span terms = bounds.values<float>();
    int wrong = 0;
    for (size_t i = 0; i < given.size(); ++i) {
      const bool isRight =
          std::isnan(exact[i]) ? std::isnan(given[i]) : std::abs(given[i] - exact[i]) <= kShareOfTerms * terms[i];
      wrong += isRight ? 0 : 1;
    }
    return wrong;
  }

  Dice dice_;
  std::vector<SDVariable> outputs_;
  /// For each output, the sum of the magnitudes of its terms.
  std::vector<SDVariable> bounds_;
};

}  // namespace

TEST_CASE("each element of a random layer depends only on the inputs in its formula", "[random-layers]") {
  uint64_t first = 0;
  uint64_t count = 120;
  if (const char* chosen = std::getenv("DODIFF_LAYERS")) std::istringstream(chosen) >> first >> count;
  std::map<std::string, uint64_t> reached = {
      {"Winograd", 0}, {"oneDNN", 0}, {"GEMM", 0}, {"implicit", 0}, {"depthwise", 0}};
  for (uint64_t seed = first; seed < first + count; ++seed) {
    INFO("DODIFF_LAYERS=\"" << seed << " 1\"");
    const std::string kernels = Trial(seed).check();
    for (auto& [kernel, trials] : reached) trials += kernels.find(kernel) == std::string::npos ? 0 : 1;
  }
  for (const auto& [kernel, trials] : reached) {
    CAPTURE(kernel);
    CHECK(trials >= count / 100);
  }
}
