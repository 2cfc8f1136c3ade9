#include "tests/runtime/training/models.h"

#include <algorithm>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/indexing.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "tests/support/matchers.h"

namespace dodiff::test {

SameDiff bowl(const TrainingConfig& config, DType dtype) {
  SameDiff sd;
  const SDVariable w = sd.var("w", tensorOf(dtype, {2}, {0.5, -1}));
  sd.setLossVariables({mean(sum(square(w - sd.placeHolder("x", dtype, {"batch", 2})), {1}))});
  sd.setTrainingConfig(config);
  return sd;
}

SameDiff classifier(const TrainingConfig& config, Layers layers, uint64_t seed) {
  SameDiff sd;
  sd.setSeed(seed);
  const auto dense = [&](const std::string& name, const SDVariable& x, int64_t from, int64_t to) {
    const NameScope scope = sd.withNameScope(name);
    const SDVariable product = mmul(x, sd.var("w", DType::f32, {from, to}, init::xavier()));
    return product + sd.var("b", DType::f32, {to});
  };
  SDVariable hidden = tanh(dense("hidden", sd.placeHolder("x", DType::f32, {"batch", 4}), 4, 8));
  if (layers == Layers::withNormAndDropout) {
    const auto filled = [&](const std::string& name, double value) {
      return sd.var("norm/" + name, Tensor::full(DType::f32, {8}, value));
    };
    const std::vector<SDVariable> v = {filled("scale", 1), filled("bias", 0), filled("mean", 0), filled("variance", 1)};
    hidden = nn::dropout(nn::batchNorm(hidden, v[0], v[1], v[2], v[3]), {.rate = 0.2});
  }
  const SDVariable logits = dense("head", hidden, 8, 3).rename("logits");
  sd.setLossVariables(
      {loss::sparseSoftmaxCrossEntropy(logits, sd.placeHolder("label", DType::i32, {"batch"})).rename("loss")});
  sd.setTrainingConfig(config);
  return sd;
}

TensorMap examples(int64_t count, uint64_t seed) {
  const Tensor x = randomTensor(DType::f32, {count, 4}, seed);
  Sizes labels;
  for (auto row = x.values<float>().begin(); row != x.values<float>().end(); row += 4)
    labels.push_back(std::max_element(row, row + 3) - row);
  return {{"x", x}, {"label", i32(labels)}};
}

SameDiff tagger(const TrainingConfig& config, const Dim& length) {
  SameDiff sd;
  const SDVariable table = sd.var("table", randomTensor(DType::f32, {6, 4}, 1));
  const SDVariable tokens = gather(table, sd.placeHolder("ids", DType::i64, {"batch", length}));
  const SDVariable mask = expandDims(sd.placeHolder("mask", DType::f32, {"batch", length}), {2});
  const SDVariable context = sum(tokens * mask, {1}, KeepDims::yes) / sum(mask, {1}, KeepDims::yes);
  const SDVariable logits = mmul(tokens + context, sd.var("w", randomTensor(DType::f32, {4, 3}, 2))).rename("logits");
  const SDVariable label = sd.placeHolder("label", DType::i64, {"batch", length});
  sd.setOutputs({logits});
  sd.setLossVariables(
      {loss::sparseSoftmaxCrossEntropy(logits, label, LossReduce::mean, {.ignoreIndex = -100}).rename("loss")});
  sd.setTrainingConfig(config);
  return sd;
}

std::vector<TensorMap> sentences(int64_t count) {
  std::vector<TensorMap> all;
  for (int64_t i = 0; i < count; ++i) {
    const Sizes shape = {1 + ((i * 3) % 7)};
    all.push_back({{"ids", randomTensor(DType::u8, shape, i, {0, 6})},
                   {"mask", Tensor::ones(DType::boolean, shape)},
                   {"label", randomTensor(DType::u8, shape, count + i, {0, 3})}});
  }
  return all;
}

TensorMap weightsOf(const SameDiff& sd) {
  TensorMap weights;
  for (const SDVariable& variable : sd.variables(VariableType::variable)) weights[variable.name()] = variable.getArr();
  return weights;
}

void checkSame(const TensorMap& actual, const TensorMap& expected, Tolerance tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (const auto& entry : expected) {
    CAPTURE(entry.first);
    CHECK_THAT(actual.at(entry.first), CloseTo(entry.second, tolerance));
  }
}

Listener stopAfter(size_t steps) {
  return {.stepDone = [steps](FitState& fit) { fit.stop = fit.stop || fit.history.stepLosses.size() == steps; }};
}

}  // namespace dodiff::test
