// Accumulation and validation, against one batch with all the examples.

#include <functional>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/indexing.h>
#include <dodiff/logic.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/runtime/training/models.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

constexpr int64_t kIgnored = -100;

/// Sequences of 5 tokens with 3 classes. Nothing counts in the first four of the twelve examples.
TensorMap tokens() {
  Tensor labels = randomTensor(DType::i64, {12, 5}, 1, {0, 3});
  Tensor mask = randomTensor(DType::f32, {12, 5}, 2, {0.5, 2});
  for (size_t i = 0; i < 60; ++i) {
    if (i >= 20 && i % 7 != 0 && i < 56) continue;
    labels.mutableValues<int64_t>()[i] = kIgnored;
    mask.mutableValues<float>()[i] = 0;
  }
  return {{"x", randomTensor(DType::f32, {12, 5, 7}, 3)},
          {"target", randomTensor(DType::f32, {12, 5, 3}, 4, {0, 1})},
          {"label", labels},
          {"mask", mask}};
}

struct Net {
  explicit Net(const Dim& batch, const Dim& length = 5)
      : y(mmul(sd.placeHolder("x", DType::f32, {batch, length, 7}), w)),
        target(sd.placeHolder("target", DType::f32, {batch, length, 3})),
        label(sd.placeHolder("label", DType::i64, {batch, length})),
        mask(sd.placeHolder("mask", DType::f32, {batch, length})) {}

  SDVariable errors() const { return sum(square(y - target), {2}); }

  SameDiff sd;
  SDVariable w = sd.var("w", randomTensor(DType::f32, {7, 3}, 5));
  SDVariable y;
  SDVariable target;
  SDVariable label;
  SDVariable mask;
};

using Loss = std::function<SDVariable(Net&)>;

/// The losses of two steps, the validation losses, and the weights.
TensorMap trained(SameDiff sd, int64_t batchSize, int64_t accumulation) {
  sd.setTrainingConfig({.updater = Sgd{0.01}, .batchSize = batchSize, .shuffle = false, .accumulation = accumulation});
  const History history = sd.fit(tokens(), {.epochs = 2, .validation = tokens()});
  TensorMap results = weightsOf(sd);
  results["losses"] = f32(history.stepLosses);
  results["validation"] = f32(history.validationLosses);
  // Validation takes even a single batch as a part, so it needs a reference of its own.
  if (accumulation == 1) {
    const SDVariable loss = sd.getLossVariables().empty() ? sd.outputs()[0] : sd.getLossVariables()[0];
    TensorMap feeds = tokens();
    std::erase_if(feeds, [&](const auto& feed) { return !sd.hasVariable(feed.first); });
    results["validation"] = f32({history.stepLosses[1], sd.outputSingle(feeds, sum(loss)).item<double>()});
  }
  return results;
}

TensorMap trained(const Loss& loss, Net net, int64_t batchSize, int64_t accumulation) {
  net.sd.setLossVariables({loss(net)});
  return trained(std::move(net.sd), batchSize, accumulation);
}

void checkFreeBatch(const std::string& name, const Loss& loss) {
  CAPTURE(name);
  const TensorMap whole = trained(loss, Net("batch"), 12, 1);
  checkSame(trained(loss, Net("batch", "length"), 4, 3), whole, {1e-4, 1e-5});
  checkSame(trained(loss, Net(Dim::unknown()), 5, 3), whole, {1e-4, 1e-5});
}

void check(const std::string& name, const Loss& loss, const Sizes& fixedSizes = {1, 3}) {
  checkFreeBatch(name, loss);
  CAPTURE(name);
  const TensorMap whole = trained(loss, Net(12), 12, 1);
  for (const int64_t size : fixedSizes) {
    CAPTURE(size);
    checkSame(trained(loss, Net(size), size, 12 / size), whole, {1e-4, 1e-5});
  }
}

}  // namespace

TEST_CASE("parts equal one batch for each way to weigh and reduce a loss", "[training]") {
  using enum LossReduce;
  for (const LossReduce reduce : {none, sum, mean, meanByWeight, meanByNonzeroWeightCount}) {
    CAPTURE(reduce);
    check("plain", [&](Net& n) { return loss::meanSquaredError(n.target, n.y, {}, reduce); });
    check("example weights", [&](Net& n) { return loss::huberLoss(n.target, n.y, expandDims(n.mask, {2}), reduce); });
    check("one weight", [&](Net& n) { return loss::weighted(n.errors(), n.sd.constant(f32({}, {3})), reduce); });
    check("ignored labels and class weights", [&](Net& n) {
      const LabelOptions options{.classWeights = n.sd.constant(f32({1, 5, 0.25})), .ignoreIndex = kIgnored};
      return loss::sparseSoftmaxCrossEntropy(n.y, n.label, reduce, options);
    });
  }
}

TEST_CASE("parts equal one batch for losses that are written by hand", "[training]") {
  check("masked mean", [](Net& n) { return sum(n.errors() * n.mask) / sum(n.mask); });
  check("normalized weights", [](Net& n) { return sum(n.errors() * (n.mask / sum(n.mask))); }, {3});
  check("guarded", [](Net& n) { return where(any(n.mask), sum(n.errors() * n.mask) / sum(n.mask), 0); });
  check("integer count",
        [](Net& n) { return sum(n.errors()) / castTo(sum(castTo(n.label >= 0, DType::i64)), DType::f32); });
  check("over the batch size", [](Net& n) { return sum(n.errors()) / castTo(sizeAt(n.y, 0), DType::f32); });
  check("three terms", [](Net& n) {
    return sum(n.errors() * n.mask) / sum(n.mask) + sum(abs(n.y)) * 0.1 + mean(n.y) + squaredNorm(n.w);
  });
  check("learned weight", [](Net& n) {
    const SDVariable spread = n.sd.var("spread", f32({}, {0.5}));
    return mean(n.errors()) * exp(-spread) + spread;
  });
  check("root", [](Net& n) { return sqrt(mean(n.errors())) + norm2(n.y); });
  check("Dice", [](Net& n) {
    const SDVariable p = nn::sigmoid(n.y);
    return mean(1 - 2 * sum(p * n.target, {0, 1}) / sum(p + n.target, {0, 1}));
  });
  check("variance", [](Net& n) { return sum(variance(n.y, {0, 1})); }, {3});
  check("mean for each token", [](Net& n) { return mean(sum(n.errors() * n.mask, {0}) / sum(n.mask, {0})); });
  check("batch first", [](Net& n) { return mean(sum(transpose(n.errors()), {1})); });
  check("matmul", [](Net& n) { return mmul(reshape(n.errors(), {-1}), reshape(n.mask, {-1})) / sum(n.mask); });
  checkFreeBatch("selection", [](Net& n) { return mean(booleanMask(n.errors(), n.mask > 0)); });
}

TEST_CASE("a model for one example pools and normalizes each example by itself", "[training]") {
  const auto checkAlike = [](const std::function<SDVariable(Net&, const Axes&)>& loss) {
    checkSame(trained([&](Net& n) { return loss(n, Axes::all()); }, Net(1), 1, 12),
              trained([&](Net& n) { return loss(n, {1, 2}); }, Net(12), 12, 1), {1e-4, 1e-5});
  };
  checkAlike([](Net& n, const Axes& axes) { return mean(square(n.y - mean(n.y, axes, KeepDims::yes) - n.target)); });
  checkAlike([](Net& n, const Axes& axes) { return mean(square(mean(n.y, axes) - max(n.target, axes))); });
  checkAlike([](Net& n, const Axes& axes) { return mean(square(mean(n.y, axes) - max(n.mask, {1}))); });
}

TEST_CASE("parts equal one batch for ONNX's losses", "[training]") {
  for (const std::string reduction : {"mean", "sum"}) {
    const auto model = [&] {
      SameDiff sd = imported(R"((float[N,5,7] x, int64[N,5] label) => (float y) <float[3] weights = {1, 5, 0.25},
          float[7,3] w = {1, 0, 2, 0, 1, 0, -1, 2, 0, 0, 0, 1, 1, 1, 0, 2, 0, -1, 0, -2, 1}> {
        m = MatMul(x, w)
        s = Transpose<perm = [0, 2, 1]>(m)
        y = SoftmaxCrossEntropyLoss<ignore_index = -100, reduction = ")" +
                             reduction + R"(">(s, label, weights)
      })");
      sd.convertToVariables({"w"});
      return sd;
    };
    checkSame(trained(model(), 4, 3), trained(model(), 12, 1), {1e-4, 1e-5});
  }
}

TEST_CASE("a term that is no function of sums is averaged over the parts, beside one that is", "[training]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f64, {"batch"}) * sd.var("w", f64({}, {1}));
  sd.setLossVariables({max(x) / sum(x), sum(x)});
  sd.setTrainingConfig({.updater = Sgd{0}, .batchSize = 2, .shuffle = false, .accumulation = 2});
  CHECK(sd.fit({{"x", f64({1, 3, 2, 2})}}).stepLosses == std::vector{((0.75 + 0.5) / 2) + 8});
}

TEST_CASE("a source's sums of sums add up, though the sizes between them are free", "[training]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f64, {"batch", "length"}) * sd.var("w", f64({}, {1}));
  sd.setLossVariables({mean(sum(x, {0}))});
  sd.setTrainingConfig({.accumulation = 2});
  const BatchSource source = [](const BatchRequest&) { return TensorMap{{"x", f64({1, 2}, {1, 5})}}; };
  CHECK(sd.fit(source, {.steps = 1}).stepLosses == std::vector{6.0});
}

TEST_CASE("a source may use one buffer for all parts of a step", "[training]") {
  std::vector<double> buffer(2);
  const BatchSource source = [&](const BatchRequest& request) -> std::optional<TensorMap> {
    if (request.index == 2) return std::nullopt;
    buffer = {0.5, 1.0 + (2.0 * static_cast<double>(request.index))};
    return TensorMap{{"x", Tensor::borrow<double>({1, 2}, buffer)}};
  };
  CHECK(bowl({.accumulation = 2}).fit(source).stepLosses == std::vector{(4.0 + 16.0) / 2});
}
