#include <cmath>
#include <functional>

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/attention.h>
#include <dodiff/control_flow.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/indexing.h>
#include <dodiff/logic.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>
#include <dodiff/rnn.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "tests/passes/sketch.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Var = const SDVariable&;

struct Padded : Network {
  /// Checks that the gradients are the same with `filler` in the padding as with a harmless number.
  void checkIgnores(double filler, const std::function<SDVariable(double filler)>& build, const Variables& wrt) {
    const Variables actual = gradients(sin(build(filler)), wrt);
    const Variables expected = gradients(sin(build(0.5)), wrt);
    for (const bool optimize : {false, true}) {
      sd.setCompileOptions({.optimize = optimize});
      const TensorMap results = sd.output(feeds, joined(actual, expected));
      for (size_t i = 0; i < wrt.size(); ++i) {
        CAPTURE(optimize, i);
        CHECK_THAT(results.at(actual[i].name()), CloseTo(results.at(expected[i].name())));
      }
    }
  }

  /// x, with the filler added to its padding, so that only the masks of the code under test shield its gradient.
  SDVariable filled(Var x, double filler) const { return x + where(isReal, zerosLike(x), filler); }

  /// For [examples, steps, features], of which the second example is padded on the left.
  SDVariable isReal = input(bools({2, 3, 1}, {1, 1, 1, 0, 0, 1}));
  SDVariable x = input({2, 3, 4});
  SDVariable w = input({4, 4});
};

}  // namespace

TEST_CASE_METHOD(Padded, "a row that is dropped after a normalization adds no NaN", "[passes]") {
  const double filler = GENERATE(-kInf, kNan);
  const std::vector<std::function<SDVariable(Var)>> layers = {
      [](Var rows) { return nn::softmax(rows); },
      [](Var rows) { return nn::logSoftmax(rows); },
      [](Var rows) { return permute(nn::softmax(permute(rows, {2, 0, 1}), 0), {1, 2, 0}); },
      [](Var rows) { return nn::layerNorm(rows, {}, {}); },
      [](Var rows) { return expandDims(loss::softmaxCrossEntropy(onesLike(rows), rows, LossReduce::none), {-1}); },
  };
  for (const auto& layer : layers) {
    checkIgnores(filler, [&](double value) { return where(isReal, layer(filled(mmul(x, w), value)), 0); }, {x, w});
  }
}

TEST_CASE_METHOD(Padded, "a row that is dropped after a matmul stays out of the weights' gradient", "[passes]") {
  const auto rows = [&](double value) { return mmul(tanh(mmul(filled(x, value), w)), w); };
  checkIgnores(kNan, [&](double value) { return where(isReal, rows(value), 0); }, {x, w});

  const SDVariable fedMask =
      input(f32({2, 3, 4}, {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 1}));
  checkIgnores(kNan, [&](double value) { return where(fedMask > 0, rows(value), 0); }, {x, w});

  const auto finiteRows = [&](double value) {
    const SDVariable y = rows(value);
    return where(std::isnan(value) ? isFinite(y) : isReal, y, 0);
  };
  checkIgnores(kNan, finiteRows, {x, w});

  const auto columns = [&](double value) {
    return where(matrixTranspose(isReal), mmul(w, matrixTranspose(filled(x, value))), 0);
  };
  checkIgnores(kInf, columns, {x, w});
}

TEST_CASE_METHOD(Padded, "queries that see no key add no NaN to the gradients of attention", "[passes][attention]") {
  const SDVariable keys = input({2, 4, 4});
  const SDVariable values = input({2, 4, 4});
  const auto weights = [&](double hidden) { return nn::softmax(filled(mmul(mmul(x, w), keys), hidden)); };
  const auto guarded = [&](double hidden) {
    const SDVariable p = weights(hidden);
    return mmul(where(std::isinf(hidden) ? isNaN(p) : ~isReal, 0, p), values);
  };
  checkIgnores(-kInf, guarded, {x, w, keys, values});

  const auto droppedLater = [&](double hidden) {
    const SDVariable merged = reshape(mmul(weights(hidden), values), {6, 4});
    return where(reshape(isReal, {6, 1}), nn::layerNorm(mmul(merged, w), {}, {}), 0);
  };
  checkIgnores(-kInf, droppedLater, {x, w, keys, values});

  const auto built = [&](double value) {
    return nn::dotProductAttention(filled(x, value), keys, values, {.mask = isReal});
  };
  checkIgnores(kNan, built, {x, keys, values});
}

TEST_CASE_METHOD(Padded, "rows that indexing by a mask leaves out add no NaN", "[passes]") {
  const auto rows = [&](double value) { return nn::softmax(mmul(filled(x, value), w)); };
  checkIgnores(kNan, [&](double value) { return booleanMask(rows(value), squeeze(isReal, {2})); }, {x, w});
}

TEST_CASE_METHOD(Padded, "an example with an ignored label adds no NaN", "[passes]") {
  const SDVariable labels = input(i64({2, 3}, {0, 3, 1, -100, -100, 2}));
  const LabelOptions ignoring{.ignoreIndex = -100};
  const auto logits = [&](double value) { return mmul(filled(x, value), w); };
  const auto ofLogits = [&](double value) {
    return loss::sparseSoftmaxCrossEntropy(logits(value), labels, LossReduce::mean, ignoring);
  };
  const auto ofLogSoftmax = [&](double value) {
    return loss::negativeLogLikelihood(nn::logSoftmax(logits(value)), labels, LossReduce::sum, ignoring);
  };
  checkIgnores(kNan, ofLogits, {x, w});
  checkIgnores(kNan, ofLogSoftmax, {x, w});
}

TEST_CASE_METHOD(Padded, "the padding of a recurrent layer stays out of its gradients", "[passes][rnn]") {
  const double filler = GENERATE(kNan, kInf);
  isReal = input(bools({2, 3, 1}, {1, 1, 1, 1, 0, 0}));
  const rnn::Options options{.initialHidden = input({2, 2}),
                             .lengths = input(i32({3, 1})),
                             .reverse = GENERATE(false, true),
                             .batchFirst = true};
  using Layer = std::function<rnn::Result(Var, const rnn::Weights&)>;
  const std::vector<std::pair<int64_t, Layer>> layers = {
      {1, [&](Var steps, const rnn::Weights& weights) { return rnn::simpleRnn(steps, weights, options); }},
      {3, [&](Var steps, const rnn::Weights& weights) { return rnn::gru(steps, weights, options); }},
      {4, [&](Var steps, const rnn::Weights& weights) { return rnn::lstmLayer(steps, weights, options); }},
  };
  for (const auto& [gates, layer] : layers) {
    const rnn::Weights weights{input({4, 2 * gates}), input({2, 2 * gates}), input({2 * gates})};
    const auto results = [&](double value) {
      const rnn::Result result = layer(filled(x, value), weights);
      return result.sequence + expandDims(result.hidden, {1});
    };
    checkIgnores(filler, results, {x, weights.input, weights.recurrent, weights.bias, options.initialHidden});
  }
}

TEST_CASE_METHOD(Padded, "a step that a scan's own mask skips adds no NaN", "[passes][rnn]") {
  const SDVariable first = input({3, 2});
  const ScanBody body = [&](const Variables& states, const Variables& items) {
    const Variables gates = split(mmul(items[0], w), 2, 1);
    return ScanResult{{where(items[1], tanh(gates[0]) + nn::sigmoid(gates[1]) * states[0], states[0])}, {}};
  };
  checkIgnores(kNan, [&](double value) { return scan({first}, {filled(x, value), isReal}, body).states[0]; },
               {x, w, first});
}

TEST_CASE_METHOD(Sketch, "a test for padding is found however far it lies before a scalar condition", "[passes]") {
  const SDVariable x = input(f32({1, 2}, {kNan, 1}));
  const SDVariable w = random({2, 2});
  const SDVariable total = sum(x);
  const SDVariable inBranch = ifCond(sum(w) > -1000, [&] { return isFinite(total); }, [&] { return total > 0; });
  for (SDVariable isReal : {isFinite(total), kInf > total, inBranch}) {
    for (int i = 0; i < 100; ++i) isReal = isReal & (sum(w) > -1000 - i);
    CHECK_THAT(valueOf(grad(where(isReal, sum(mmul(x, w)), 0), w)), equalTo(f32({2, 2}, {0, 0, 0, 0})));
  }
}

TEST_CASE_METHOD(Sketch, "a NaN in a row of which any part is used stays", "[passes]") {
  const SDVariable scores = input(f32({2, 2}, {kNan, 0, 0, 0}));
  const SDVariable w = input(f32({2, 2}, {1, 0, 0, 1}));
  const SDVariable isUsed = input(bools({2, 2}, {0, 1, 1, 0}));
  CHECK_THAT(valueOf(grad(where(isUsed, nn::softmax(scores), 0), scores)),
             CloseTo(f32({2, 2}, {kNan, kNan, 0.25, -0.25})));
  CHECK_THAT(valueOf(grad(where(isUsed, mmul(scores, w), 0), w)), CloseTo(f32({2, 2}, {kNan, kNan, 0, 0})));
}

TEST_CASE_METHOD(Sketch, "a matmul does not search the masks of activations and dropout for rows", "[passes]") {
  const SDVariable w = random({3, 3});
  const SDVariable y = mmul(random({2, 3}), w);
  for (const SDVariable& result : {nn::leakyRelu(y), nn::hardSwish(y), nn::dropout(y, {.rate = 0.5})}) {
    CHECK(countOf(graph({grad(result, w)}), "sum") == 0);
  }
}
