#include <algorithm>
#include <cmath>
#include <sstream>

#include <catch2/generators/catch_generators.hpp>
#include <hwy/targets.h>

#include <dodiff/dodiff.h>

#include "runtime/jit/backend.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Variables = std::vector<SDVariable>;

struct Trained : Network {
  /// Scores of these sizes are in no array of the plan, whose values are those of the ops one by one.
  void checkTiled(const Variables& outputs, const std::string& scores) {
    CHECK_FALSE(holds(outputs, scores));
    CHECK(kernels(outputs).find("blockwise") != std::string::npos);
    check(outputs);
  }

  /// Whether a step of the plan has a result whose sizes end so.
  bool holds(const Variables& outputs, const std::string& sizes) {
    sd.setCompileOptions({});
    const std::string plan = sd.dump({.stage = DumpStage::plan, .dims = dims, .outputs = outputs});
    std::istringstream lines(plan);
    for (std::string line; std::getline(lines, line);) {
      const bool isStep = !line.starts_with(' ') && line.find(" -> ") != std::string::npos;
      if (isStep && line.substr(0, line.find(" = ")).find(sizes + "]") != std::string::npos) return true;
    }
    return false;
  }

  /// As PyTorch exports it.
  SDVariable exported(const SDVariable& q, const SDVariable& k, const SDVariable& v, const SDVariable& visible) {
    const SDVariable bias = where(visible, sd.constant(Tensor::zeros(dtype, {})), -HUGE_VAL);
    const SDVariable weights = nn::softmax(mmul(q * 0.6, matrixTranspose(k) * 0.6) + bias);
    return mmul(where(isNaN(weights), 0, weights), v);
  }

  SDVariable causal(int64_t queries, int64_t keys) {
    const auto positions = [&](int64_t count) { return range(sd.constant(Tensor::scalar(count))); };
    return positions(keys) <= expandDims(positions(queries), {1});
  }
  /// [examples, 1, 1, keys], true between these bounds.
  SDVariable padding(int64_t keys, const std::vector<std::pair<int64_t, int64_t>>& bounds) {
    Tensor mask = Tensor::zeros(DType::boolean, {std::ssize(bounds), 1, 1, keys});
    for (int64_t start = 0; const auto& [begin, end] : bounds) {
      std::fill_n(mask.mutableValues<bool>().begin() + start + begin, end - begin, true);
      start += keys;
    }
    return input(mask);
  }
  /// Random, but for one element.
  SDVariable spoiled(const Sizes& sizes, size_t place, double value) {
    Tensor tensor = randomTensor(DType::f64, sizes, ++seed);
    tensor.mutableValues<double>()[place] = value;
    return input(tensor.castTo(dtype));
  }

  std::map<std::string, int64_t> dims;
};

/// Runs a test in f32 and f64, with the best code for this machine and with the interpreter and the narrowest vectors.
struct TrainedAnywhere : Trained {
  TrainedAnywhere() {
    dtype = GENERATE(DType::f32, DType::f64);
    if (!GENERATE(false, true)) return;
    jit::setBackendLimit(jit::Backend::interpreter);
    hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
  }
  TrainedAnywhere(const TrainedAnywhere&) = delete;
  TrainedAnywhere& operator=(const TrainedAnywhere&) = delete;
  ~TrainedAnywhere() {
    jit::setBackendLimit(best);
    hwy::SetSupportedTargetsForTest(0);
  }

  jit::Backend best = jit::bestBackend();
};

}  // namespace

TEST_CASE_METHOD(TrainedAnywhere, "attention's gradient takes any sizes", "[runtime][attention]") {
  const auto [heads, queries, keys, features, outputs] = GENERATE(table<int64_t, int64_t, int64_t, int64_t, int64_t>(
      {{3, 9, 33, 2, 3}, {1, 101, 131, 17, 70}, {2, 11, 601, 5, 4}}));
  CAPTURE(heads, queries, keys);
  const SDVariable q = input({heads, queries, features});
  const SDVariable k = input({heads, keys, features});
  const SDVariable v = input({heads, keys, outputs});
  const SDVariable y = nn::dotProductAttention(q, k, v, {.causal = true, .queryOffset = keys - queries});
  checkTiled(withGradients(y, {q, k, v}), std::to_string(queries) + "," + std::to_string(keys));
}

TEST_CASE_METHOD(TrainedAnywhere, "an exported decoder holds neither scores nor masks", "[runtime][attention]") {
  const SDVariable q = input({2, 4, 100, 6});
  const SDVariable k = input({2, 2, 1, 100, 6});
  const SDVariable v = input({2, 2, 1, 100, 6});
  const auto repeated = [](const SDVariable& x) { return reshape(broadcastTo(x, {2, 2, 2, 100, 6}), {2, 4, 100, 6}); };
  // The first queries of the second example see no key.
  const SDVariable visible = causal(100, 100) & padding(100, {{0, 30}, {70, 100}});
  checkTiled(withGradients(exported(q, repeated(k), repeated(v), visible), {q, k, v}), "100,100");
}

TEST_CASE_METHOD(Trained, "attention's gradient is tiled with all options", "[runtime][attention]") {
  const SDVariable q = input({2, 150, 16});
  const SDVariable k = input({2, 150, 8});
  const SDVariable v = input({2, 150, 6});
  const std::vector<nn::AttentionOptions> options = {
      {.mask = padding(150, {{0, 0}, {3, 90}}), .causal = true},
      {.leftWindow = 20, .rightWindow = 5},
      {.bias = input({4, 1, 150}), .causal = true, .softcap = 0.5},
  };
  checkTiled(withGradients(nn::multiHeadAttention(q, k, v, 4, options[GENERATE(0, 1, 2)]), {q, k, v}), "150,150");
}

TEST_CASE_METHOD(Trained, "attention is tiled for any of its derivatives", "[runtime][attention]") {
  const SDVariable q = input({2, 70, 4});
  const SDVariable k = input({2, 70, 4});
  const SDVariable v = input({2, 70, 3});
  const SDVariable y = exported(q, k, v, causal(70, 70));
  for (const SDVariable& x : {q, k, v}) checkTiled({grad(y, x)}, "70,70");
  checkTiled({grad(square(y), q), grad(sin(y), k)}, "70,70");
  const auto slope = [&](const SDVariable& x) { return grad(square(nn::dotProductAttention(x, k, v)), x); };
  checkTiled({vmap(slope, input({3, 2, 70, 4}))}, "70,70");
}

TEST_CASE_METHOD(Trained, "attention's gradient is tiled in half precision", "[runtime][attention]") {
  dtype = GENERATE(DType::f16, DType::bf16);
  const SDVariable q = input({2, 40, 4});
  const SDVariable k = input({2, 40, 4});
  const Variables outputs = withGradients(exported(q, k, k, causal(40, 40)), {q, k});
  CHECK_FALSE(holds(outputs, "40,40"));
  const TensorMap actual = sd.output(feeds, outputs);
  sd.setCompileOptions({.optimize = false});
  for (const auto& [name, expected] : sd.output(feeds, outputs)) CHECK_THAT(actual.at(name), CloseTo(expected));
}

TEST_CASE_METHOD(Trained, "a training step has the tiled gradient, with its dropout", "[runtime][attention]") {
  const SDVariable x = mmul(input({2, 40, 4}), weights({4, 4}));
  const SDVariable scores = where(causal(40, 40), mmul(x, matrixTranspose(x)), -HUGE_VAL);
  const SDVariable dropped = nn::dropout(nn::softmax(scores), {.rate = 0.5});
  sd.setLossVariables({mean(square(mmul(dropped, x)))});
  sd.setTrainingConfig({.updater = Sgd{0.1}});
  CHECK(std::ranges::count_if(sd.profileTraining(feeds, 1), [](const KernelProfile& kernel) {
          return kernel.implementation.starts_with("blockwise attention") && kernel.flops > 0;
        }) == 2);
}

TEST_CASE_METHOD(Trained, "what reads the scores' gradient still gets it", "[runtime][attention]") {
  dtype = DType::f64;
  const SDVariable q = input({2, 33, 33});
  const SDVariable k = input({2, 33, 33});
  const SDVariable bias = input({33, 33});
  const SDVariable y = nn::dotProductAttention(q, k, k, {.bias = bias, .causal = true});
  check(withGradients(y, {q, bias}));
  check({y, jvp(y, q, input({2, 33, 33}))});
  check({hvp(square(y), q, input({2, 33, 33}))});
  check({grad(square(grad(square(y), k)), q)});
  // Here the scores, the operands and the results all have one shape.
  const SDVariable weights = nn::softmax(mmul(q, k) + q);
  check(withGradients(mmul(weights, k), {k}));
  check(withGradients(mmul(nn::softmax(mmul(nn::dotProductAttention(q, k, k), k)), q), {q, k}));
  check(withGradients(mmul(weights, weights), {k}));
}

TEST_CASE_METHOD(Trained, "a mask does not hide a key that is not finite, or huge", "[runtime][attention]") {
  const double value = GENERATE(NAN, HUGE_VAL, 1e12);
  const int spoilt = GENERATE(0, 1, 2);
  CAPTURE(value, spoilt);
  const auto operand = [&](int index) { return spoiled({100, 3}, 299, index == spoilt ? value : 1); };
  const SDVariable k = operand(0);
  const SDVariable v = operand(1);
  const SDVariable q = input({100, 3});
  const SDVariable bias =
      castTo(logicalNot(causal(100, 100)), dtype) * -1e9 + spoiled({100}, 99, spoilt == 2 ? value : 0);
  const SDVariable y = mmul(nn::softmax(mmul(q, matrixTranspose(k)) + bias), v);
  // A huge score leaves only rounding errors in the gradients of the queries.
  checkTiled(withGradients(y, std::isfinite(value) ? Variables{v} : Variables{q, k, v}), "100,100");
}

TEST_CASE_METHOD(Trained, "padded queries keep their NaN out of attention's gradient", "[runtime][attention]") {
  const SDVariable q = spoiled({1, 1, 60, 4}, 239, NAN);
  const SDVariable k = input({1, 1, 60, 4});
  const SDVariable y = nn::dotProductAttention(q, k, k, {.causal = true});
  const Variables slopes = gradients(where(matrixTranspose(padding(60, {{0, 50}})), square(y), 0), {q, k});
  checkTiled(slopes, "60,60");
  CHECK(std::isfinite(sd.output(feeds, {sum(slopes[0] + slopes[1])}).begin()->second.item<double>()));
}

TEST_CASE_METHOD(Trained, "dropout on the weights is drawn tile by tile", "[runtime][attention]") {
  dtype = GENERATE(DType::f32, DType::f64);
  const SDVariable q = input({3, 71, 4});
  const SDVariable k = input({3, 4, 71});
  const SDVariable weights = nn::softmax(where(causal(71, 71), mmul(q, k), -1e30));
  const SDVariable y = mmul(nn::dropout(weights, {.rate = 0.3, .always = true}), q);
  const Variables outputs = withGradients(y, {q, k});
  CHECK_FALSE(holds(outputs, "71,71"));
  const auto firstDraw = [&](bool optimize) {
    sd.setCompileOptions({.optimize = optimize});
    sd.setSeed(5);
    return sd.output(feeds, outputs);
  };
  const TensorMap expected = firstDraw(false);
  for (const auto& [name, actual] : firstDraw(true)) CHECK_THAT(actual, CloseTo(expected.at(name)));
}

TEST_CASE_METHOD(Trained, "a long attention stores no mask, even without a gradient", "[runtime][attention]") {
  const SDVariable x = sd.placeHolder("x", dtype, {"length", 2});
  const SDVariable y = nn::dotProductAttention(x, x, x, {.causal = true});
  dims = {{"length", 2100}};
  CHECK_FALSE(holds({y}, "2100,2100"));
  // A query's result does not depend on the later tokens, so the first rows are those of a short sequence.
  const Tensor tokens = randomTensor(dtype, {2100, 2}, 1);
  const auto firstRows = [](const Tensor& t) { return Tensor::from<float>({300, 2}, t.values<float>().first(600)); };
  const Executable executable = sd.compile({y});
  CHECK_THAT(firstRows(executable.run({{"x", tokens}}).at(y.name())),
             CloseTo(executable.run({{"x", firstRows(tokens)}}).at(y.name())));
}

TEST_CASE_METHOD(Trained, "attention's gradient is tiled for free sizes", "[runtime][attention]") {
  const SDVariable x = sd.placeHolder("x", dtype, {"batch", "length", 8});
  const SDVariable isToken = sd.placeHolder("isToken", DType::boolean, {"batch", 1, 1, "length"});
  const SDVariable y = nn::multiHeadAttention(x, sin(x), cos(x), 2, {.mask = isToken, .causal = true});
  const Variables outputs = {y, grad(square(y), x)};
  dims = {{"batch", 2}, {"length", 77}};
  CHECK_FALSE(holds(outputs, "77,77"));
  const Executable executable = sd.compile(outputs);
  sd.setCompileOptions({.optimize = false});
  for (const auto& [batch, length] : {std::pair{2, 77}, {3, 2}, {1, 130}, {2, 1}, {2, 0}}) {
    feeds = {{"x", randomTensor(dtype, {batch, length, 8}, 1)},
             {"isToken", randomTensor(DType::boolean, {batch, 1, 1, length}, 2)}};
    const TensorMap expected = sd.output(feeds, outputs);
    for (const auto& [name, actual] : executable.run(feeds)) CHECK_THAT(actual, CloseTo(expected.at(name)));
  }
}
