// A training step on a large embedding table, whose gradient stays sparse.

#include <random>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

constexpr int64_t kRows = 2'000'000;
constexpr int64_t kWidth = 64;
/// The ids of an example, whose rows are summed.
constexpr int64_t kBag = 8;

/// Each call draws other rows, as training does, so that they are not in the cache.
Timing timeSteps(SameDiff& sd, int64_t batchSize) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  TensorMap batch = {{"ids", Tensor::zeros(DType::i64, {batchSize, kBag})},
                     {"y", Tensor::ones(DType::f32, {batchSize, 1})}};
  return measure([&] {
    for (int64_t& id : batch["ids"].mutableValues<int64_t>()) id = static_cast<int64_t>(random() % kRows);
    sd.fitBatch(batch);
  });
}

const Benchmark kSparseEmbedding("sparse-embedding", [] {
  SameDiff sd;
  const SDVariable table = sd.var("table", Tensor::full(DType::f32, {kRows, kWidth}, 0.01));
  const SDVariable bags = sum(gather(table, sd.placeHolder("ids", DType::i64, {"batch", kBag})), {1});
  const SDVariable scores = mmul(bags, sd.var("head", DType::f32, {kWidth, 1}, init::xavier()));
  sd.setLossVariables({mean(square(scores - sd.placeHolder("y", DType::f32, {"batch", 1})))});

  const std::vector<std::pair<std::string, TrainingConfig>> configs = {
      {"SGD", {Sgd{}}}, {"AdaGrad", {AdaGrad{0.01}}}, {"lazy Adam", {.lazyEmbeddings = true}}};
  for (const auto& [name, config] : configs) {
    sd.setTrainingConfig(config);
    const Timing usual = timeSteps(sd, 128);
    report(name + ", 1024 rows of 2M x 64", usual);
    report(name + ", 8192 rows", timeSteps(sd, 1024));
    reportAtMost(name + ", milliseconds for 1024 rows", usual.median * 1e3, 0.5);
  }
  sd.setTrainingConfig({AdamW{}});
  report("AdamW, which changes all rows", timeSteps(sd, 128));
});

}  // namespace
}  // namespace dodiff::bench
