// What a training step costs with half the memory for its activations.

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

/// A classifier of ten classes, with one batch of random examples.
struct Classifier {
  explicit Classifier(const Sizes& sizes) {
    batch["x"] = init::normal(0, 1)(sizes, 1).castTo(DType::f32);
    batch["label"] = init::uniform(0, 10)({sizes[0]}, 2).castTo(DType::i64);
    Shape shape(sizes.begin(), sizes.end());
    shape[0] = "batch";
    x = sd.placeHolder("x", DType::f32, shape);
  }

  SDVariable weights(const Sizes& sizes, const WeightInit& init = init::uniform(-0.05, 0.05)) {
    return sd.var(fmt::format("w{}", ++count), DType::f32, sizes, init);
  }
  SDVariable ones(int64_t size) { return weights({size}, init::uniform(0.9, 1.1)); }
  SDVariable dense(const SDVariable& input, int64_t from, int64_t to) {
    return nn::linear(input, weights({from, to}), weights({to}));
  }

  void finish(const SDVariable& features, int64_t width) {
    const SDVariable label = sd.placeHolder("label", DType::i64, {"batch"});
    sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(dense(features, width, 10), label)});
    sd.setTrainingConfig({.updater = Adam{.learningRate = 1e-5}});
  }

  SameDiff sd;
  TensorMap batch;
  SDVariable x;
  int count = 0;
};

Classifier transformer() {
  constexpr int64_t kWidth = 256;
  constexpr int64_t kHeads = 4;
  Classifier model({8, 128, kWidth});
  SDVariable x = model.x;
  const auto normalized = [&] { return nn::layerNorm(x, model.ones(kWidth), model.weights({kWidth})); };
  const auto projected = [&](const SDVariable& input) { return model.dense(input, kWidth, kWidth); };
  for (int layer = 0; layer < 6; ++layer) {
    const SDVariable h = normalized();
    x +=
        nn::dropout(projected(nn::multiHeadAttention(projected(h), projected(h), projected(h), kHeads)), {.rate = 0.1});
    x += nn::dropout(model.dense(nn::gelu(model.dense(normalized(), kWidth, 4 * kWidth)), 4 * kWidth, kWidth),
                     {.rate = 0.1});
  }
  model.finish(mean(x, {1}), kWidth);
  return model;
}

/// ResNet-20.
Classifier residualNetwork() {
  Classifier model({64, 3, 32, 32});
  int64_t channels = 3;
  const auto layer = [&](const SDVariable& input, int64_t from, int64_t stride) {
    const SDVariable sums =
        cnn::conv2d(input, model.weights({channels, from, 3, 3}), {}, {.strides = {stride}, .pads = {1}});
    return nn::batchNorm(sums, model.ones(channels), model.weights({channels}), model.weights({channels}),
                         model.ones(channels));
  };
  SDVariable x = model.x;
  for (const int64_t width : {16, 32, 64}) {
    const int64_t from = std::exchange(channels, width);
    x = nn::relu(layer(x, from, from == 3 ? 1 : 2));
    for (int block = 0; block < 3; ++block) x = nn::relu(x + layer(nn::relu(layer(x, width, 1)), width, 1));
  }
  model.finish(mean(x, {2, 3}), channels);
  return model;
}

Classifier perceptron() {
  constexpr int64_t kWidth = 256;
  Classifier model({4096, kWidth});
  SDVariable x = model.x;
  for (int layer = 0; layer < 16; ++layer) x = nn::relu(model.dense(x, kWidth, kWidth));
  model.finish(x, kWidth);
  return model;
}

/// In bytes.
struct Needs {
  double least;
  double withoutRecomputing;
};

Needs needsOf(Classifier& model) {
  model.sd.setCompileOptions({.memoryBudget = 1});
  std::string message = "a budget of one byte was met";
  try {
    model.sd.fitBatch(model.batch);
  } catch (const Error& error) {
    message = error.what();
  }
  const auto numberAfter = [&](const std::string& words) {
    if (message.find(words) == std::string::npos) throw Error(message);
    return std::stod(message.substr(message.find(words) + words.size()));
  };
  return {numberAfter("at least "), numberAfter("; with ")};
}

void halve(std::string_view name, Classifier (*make)()) {
  Classifier whole = make();
  Classifier half = make();
  Classifier least = make();
  const Needs needs = needsOf(half);
  half.sd.setCompileOptions({.memoryBudget = static_cast<size_t>(needs.withoutRecomputing / 2)});
  least.sd.setCompileOptions({.memoryBudget = static_cast<size_t>(needs.least)});
  const auto stepOf = [](Classifier& model) -> Action { return [&model] { model.sd.fitBatch(model.batch); }; };
  const std::vector<Timing> times = race({stepOf(whole), stepOf(half), stepOf(least)}, 1);
  report(fmt::format("{}, in {:.0f} MB", name, needs.withoutRecomputing / 1e6), times[0]);
  reportAtMost("with half the memory, over that", times[1].median / times[0].median, 1.35);
  report(fmt::format("with the least, {:.0f} MB, over that", needs.least / 1e6), times[2].median / times[0].median);
}

const Benchmark kMemoryBudget("memory-budget", [] {
  halve("transformer with dropout", transformer);
  halve("ResNet-20", residualNetwork);
  halve("MLP of 16 layers", perceptron);
});

}  // namespace
}  // namespace dodiff::bench
