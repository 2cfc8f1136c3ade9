// Embedding tables, whose gradients stay sparse. The oracle is the same model with a dense gradient.

#include <algorithm>
#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/indexing.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Enough for a sparse gradient, and no multiple of a block.
constexpr int64_t kRows = 2900;
constexpr int64_t kWidth = 12;

enum class Gradient : uint8_t { sparse, dense };

/// Two gathers from "table", at "a" (i32[batch]) and "b" (i64[batch,3]), and a dense "scale". The loss is a mean.
SameDiff lookups(const TrainingConfig& config, Gradient gradient, DType dtype = DType::f32) {
  SameDiff sd;
  SDVariable table = sd.var("table", randomTensor(dtype, {kRows, kWidth}, 1));
  // The backward pass has to go through a product.
  if (gradient == Gradient::dense) table = table * sd.constant(Tensor::ones(dtype, {kWidth}));
  const DType wide = dtype == DType::f64 ? dtype : DType::f32;
  const SDVariable a = gather(identity(castTo(table, wide)), sd.placeHolder("a", DType::i32, {"batch"}));
  const SDVariable b = castTo(gather(table, sd.placeHolder("b", DType::i64, {"batch", 3}), -2), wide);
  sd.setLossVariables({mean(square(a * sd.var("scale", Tensor::ones(wide, {kWidth})) - sum(b, {1})))});
  sd.setTrainingConfig(config);
  return sd;
}

/// The indices run from `-limit` up to `limit`.
TensorMap indices(int64_t count, uint64_t seed, double limit = 20) {
  return {{"a", randomTensor(DType::i32, {count}, seed, {-limit, limit})},
          {"b", randomTensor(DType::i64, {count, 3}, seed + 100, {-limit, limit})}};
}

/// Its steps use few rows, then others, then most of the table, and then few again.
TensorMap trained(SameDiff sd) {
  for (uint64_t seed = 0; const auto& [count, limit] : {std::pair{8, 20}, {3, 900}, {200, 400}, {600, 2900}, {1, 20}})
    sd.fitBatch(indices(count, ++seed, limit));
  return weightsOf(sd);
}

Tensor rowOf(const SameDiff& sd, int64_t row) {
  const Tensor table = sd.getArrForVarName("table");
  return Tensor::from<float>({kWidth}, table.values<float>().subspan(row * kWidth, kWidth));
}

/// The most bytes that a kernel of a step reads and writes.
double mostBytes(SameDiff sd, const TensorMap& batch) {
  return std::ranges::max(sd.profileTraining(batch, 1), {}, &KernelProfile::bytes).bytes;
}

}  // namespace

TEST_CASE("a sparse gradient gives each updater the dense one's result", "[training]") {
  for (const Updater& updater :
       std::vector<Updater>{AdaBelief{}, AdaDelta{}, AdaGrad{}, Adam{0.01}, AdaMax{}, AMSGrad{},
                            AdamW{.weightDecay = 0}, Nadam{}, Nesterovs{}, NoOp{}, RmsProp{}}) {
    CAPTURE(updater.index());
    checkSame(trained(lookups({updater}, Gradient::sparse, DType::f64)),
              trained(lookups({updater}, Gradient::dense, DType::f64)), {1e-9, 1e-11});
  }
}

TEST_CASE("a sparse gradient is clipped and regularized as the dense one is", "[training]") {
  for (const TrainingConfig& config :
       std::vector<TrainingConfig>{{.updater = Sgd{2}},
                                   {.updater = Sgd{2}, .clipValue = 0.01, .clipNorm = 0.05},
                                   {.updater = Sgd{2}, .clipGlobalNorm = 0.1},
                                   {.updater = Sgd{0.5}, .l1 = 0.01, .l2 = 0.1},
                                   {.updater = AdaGrad{}, .weightDecay = 0.1},
                                   {.updater = Sgd{1}, .groups = {{"table", AdamW{0.01}}}}}) {
    CAPTURE(toSettings(config));
    checkSame(trained(lookups(config, Gradient::sparse)), trained(lookups(config, Gradient::dense)), {1e-5, 1e-5});
  }
}

TEST_CASE("a step on few rows touches nothing of a table's size", "[training]") {
  constexpr double kTableBytes = kRows * kWidth * 2;
  for (const DType dtype : {DType::f32, DType::f16}) {
    for (const TrainingConfig& config :
         std::vector<TrainingConfig>{{Sgd{}}, {AdaGrad{}}, {Adam{}}, {.updater = AdamW{}, .lazyEmbeddings = true}}) {
      SameDiff sd = lookups(config, Gradient::sparse, dtype);
      for (const KernelProfile& kernel : sd.profileTraining(indices(4, 1), 1)) {
        CAPTURE(kernel.name, toSettings(config));
        // A gather's figure counts all of its operand.
        if (!kernel.name.starts_with("gather")) CHECK(kernel.bytes < kTableBytes);
      }
    }
  }
  CHECK(mostBytes(lookups({Sgd{}}, Gradient::dense), indices(4, 1)) > 4 * kTableBytes);
}

TEST_CASE("small steps add up in the rows of a 16-bit table", "[training]") {
  SameDiff sd;
  const SDVariable table = sd.var("table", Tensor::ones(DType::bf16, {kRows, kWidth}));
  sd.setLossVariables({sum(gather(castTo(table, DType::f32), sd.placeHolder("a", DType::i64, {"batch"})))});
  sd.setTrainingConfig({Sgd{0x1p-12}});
  for (int step = 0; step < 64; ++step) sd.fitBatch({{"a", i64({1, 2, 1})}});
  const Tensor result = table.getArr().castTo(DType::f32);
  CHECK(result.values<float>()[0] == 1);
  CHECK(result.values<float>()[kWidth] == 1 - 0x1p-5);
  CHECK(result.values<float>()[2 * kWidth] == 1 - 0x1p-6);
}

TEST_CASE("a table that is also read densely gets both parts of its gradient", "[training]") {
  SameDiff sd;
  const Tensor start = randomTensor(DType::f64, {kRows, kWidth}, 1);
  const SDVariable table = sd.var("table", start);
  const SDVariable loss =
      mean(square(mmul(gather(table, sd.placeHolder("a", DType::i64, {"batch"})), transpose(table))));
  sd.setLossVariables({loss});
  sd.setTrainingConfig({.updater = NoOp{}, .lazyEmbeddings = true});
  const TensorMap batch = {{"a", i64({5, -1, 5})}};
  const SDVariable expected = sd.constant(start) - sd.constant(sd.calculateGradients(batch, loss, {table}).at("table"));
  sd.fitBatch(batch);
  CHECK_THAT(table.getArr(), CloseTo(sd.outputSingle({}, expected)));
}

TEST_CASE("lazy Adam leaves alone the rows that a step has not used", "[training]") {
  SameDiff sd;
  const SDVariable table = sd.var("table", f64({3, 1}, {1, 2, 3}));
  sd.setLossVariables({sum(square(gather(table, sd.placeHolder("a", DType::i64, {"batch"}))))});
  sd.setTrainingConfig({.updater = Adam{0.1}, .lazyEmbeddings = true});
  std::vector<double> w = {1, 2, 3};
  std::vector<double> m(3);
  std::vector<double> v(3);
  for (double t = 1; const int64_t row : {0, 1, 1, 0}) {
    sd.fitBatch({{"a", i64({row, row - 3})}});
    m[row] = (0.9 * m[row]) + (0.1 * 4 * w[row]);
    v[row] = (0.999 * v[row]) + (0.001 * 16 * w[row] * w[row]);
    w[row] -= 0.1 * std::sqrt(1 - std::pow(0.999, t)) / (1 - std::pow(0.9, t)) * m[row] / (std::sqrt(v[row]) + 1e-8);
    t += 1;
    CHECK_THAT(table.getArr(), CloseTo(f64({3, 1}, w)));
  }
}

TEST_CASE("sparse gradients add up over the parts of a batch", "[training]") {
  const auto fitted = [](const TrainingConfig& config, Gradient gradient) {
    SameDiff sd = lookups(config, gradient, DType::f64);
    // Its gradient needs a total over all parts.
    sd.setLossVariables({sqrt(sd.getLossVariables()[0])});
    sd.fit(indices(29, 1), 2);
    return weightsOf(sd);
  };
  checkSame(fitted({.updater = Adam{0.01}, .batchSize = 4, .accumulation = 3, .clipGlobalNorm = 0.1}, Gradient::sparse),
            fitted({.updater = Adam{0.01}, .batchSize = 12, .clipGlobalNorm = 0.1}, Gradient::dense), {1e-9, 1e-11});
}

TEST_CASE_METHOD(ScratchFolder, "the rows of earlier steps keep their momentum", "[training]") {
  const auto secondStep = [](SameDiff sd) {
    sd.fitBatch({{"a", i32({700})}, {"b", i64({1, 3}, {701, 702, 703})}});
    return weightsOf(sd);
  };
  SameDiff sd = lookups({Nesterovs{}}, Gradient::sparse);
  sd.fitBatch(indices(8, 1));
  sd.saveCheckpoint(path() / "run.ddg");
  sd.profileTraining(indices(8, 2, 500), 1);
  const Tensor before = sd.getArrForVarName("table");
  const TensorMap expected = secondStep(std::move(sd));
  checkSame(secondStep(SameDiff::load(path() / "run.ddg")), expected);
  CHECK_THAT(expected.at("table"), !CloseTo(before));
}

TEST_CASE("a step that is not finite changes neither a table nor anything else", "[training]") {
  for (const TrainingConfig& config : std::vector<TrainingConfig>{{Sgd{1}}, {.updater = Sgd{1}, .l2 = 1e-3}}) {
    SameDiff sd;
    const SDVariable rows =
        gather(sd.var("table", Tensor::ones(DType::f32, {kRows, kWidth})), sd.placeHolder("a", DType::i64, {2}));
    const SDVariable x = sd.placeHolder("x", DType::f32, {2, 1});
    // The loss stays small, and each row's gradient is its x.
    sd.setLossVariables({sum((rows - stopGradient(rows)) * x) + sd.var("bias", f32({}, {0}))});
    sd.setTrainingConfig(config);
    sd.fitBatch({{"a", i64({7, 8})}, {"x", f32({2, 1}, {1, 3e38})}});
    const TensorMap before = weightsOf(sd);
    CHECK_FAILS(sd.fitBatch({{"a", i64({7, 7})}, {"x", f32({2, 1}, {3e38, 3e38})}}),
                R"(gradient of "table" is not finite)");
    CHECK_FAILS(sd.fitBatch({{"a", i64({7, 8})}, {"x", f32({2, 1}, {1, 3e38})}}), R"(update of "table" is not finite)");
    CHECK_FAILS(sd.fitBatch({{"a", i64({7, kRows})}, {"x", f32({2, 1}, {1, 1})}}), "out of range");
    checkSame(weightsOf(sd), before);
    sd.fitBatch({{"a", i64({9, 9})}, {"x", f32({2, 1}, {1, 2})}});
    CHECK_THAT(rowOf(sd, 9), CloseTo(Tensor::full(DType::f32, {kWidth}, -2), {0, 0.01}));
  }
}
