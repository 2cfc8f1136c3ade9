// A size that has never been seen may cost at most a twentieth more than a repeated one.

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"
#include "tools/bench/models.h"

namespace dodiff::bench {
namespace {

using Run = std::function<void(int64_t size)>;

/// The median of a first call's time over that of the next, for each size from `least` to `most`.
double newOverRepeated(const Run& run, int64_t least, int64_t most) {
  // It is prime, so the steps visit each size once, long and short ones mixed.
  constexpr int64_t kStride = 97;
  const int64_t count = most - least + 1;
  std::vector<double> ratios;
  for (int64_t step = 0; step < count; ++step) {
    const int64_t size = least + (step * kStride % count);
    const double first = secondsOf([&] { run(size); });
    ratios.push_back(first / secondsOf([&] { run(size); }));
  }
  return quartiles(ratios).median;
}

void measureEncoder() {
  const std::optional<SameDiff> model = pretrained("minilm");
  if (!model) return;
  const auto ratioFor = [&](int64_t least, int64_t most) {
    const Executable encoder = model->compile(model->outputs());
    std::vector<TensorMap> feeds;
    for (int64_t length = 0; length <= most + 1; ++length) feeds.push_back(sentences(1, length));
    encoder.run(feeds.back());
    return newOverRepeated([&](int64_t length) { encoder.run(feeds[length]); }, least, most);
  };
  reportAtMost("MiniLM, 16 to 256 tokens: a new length over a repeated one", ratioFor(16, 256), 1.05);
  reportAtMost("the same for 16 to 32 tokens", ratioFor(16, 32), 1.05);
}

/// Four encoder layers that classify sentences.
void measureTraining() {
  constexpr int64_t kWidth = 256;
  constexpr int64_t kBatch = 8;
  constexpr int64_t kLongest = 96;
  SameDiff sd;
  int count = 0;
  const auto weights = [&](const Sizes& sizes) {
    return sd.var(fmt::format("w{}", ++count), DType::f32, sizes, init::uniform(-0.05, 0.05));
  };
  const auto linear = [&](const SDVariable& x, int64_t from, int64_t to) {
    return nn::linear(x, weights({from, to}), weights({to}));
  };
  const auto normed = [&](const SDVariable& x) { return nn::layerNorm(x, weights({kWidth}), weights({kWidth})); };
  SDVariable x = sd.placeHolder("x", DType::f32, {"batch", "length", kWidth});
  for (int layer = 0; layer < 4; ++layer) {
    const auto projected = [&](const SDVariable& y) { return linear(y, kWidth, kWidth); };
    x = normed(x + projected(nn::multiHeadAttention(projected(x), projected(x), projected(x), 4)));
    x = normed(x + linear(nn::gelu(linear(x, kWidth, 4 * kWidth)), 4 * kWidth, kWidth));
  }
  sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(linear(mean(x, {1}), kWidth, 10),
                                                       sd.placeHolder("label", DType::i64, {"batch"}))});
  sd.setTrainingConfig({Adam{1e-4}});

  std::vector<TensorMap> batches;
  for (int64_t length = 0; length <= kLongest + 1; ++length) {
    batches.push_back({{"x", init::normal(0, 1)({kBatch, length, kWidth}, 1).castTo(DType::f32)},
                       {"label", Tensor::ones(DType::i64, {kBatch})}});
  }
  for (int warmUp = 0; warmUp < 2; ++warmUp) sd.fitBatch(batches.back());
  reportAtMost("a training step, 16 to 96 tokens: the same",
               newOverRepeated([&](int64_t length) { sd.fitBatch(batches[length]); }, 16, kLongest), 1.05);
}

const Benchmark kNewSizes("new-sizes", [] {
  measureEncoder();
  measureTraining();
});

}  // namespace
}  // namespace dodiff::bench
