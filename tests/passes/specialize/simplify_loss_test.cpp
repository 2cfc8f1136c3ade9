#include "passes/specialize/simplify_loss.h"

#include <algorithm>

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/dodiff.h>

#include "graph/evaluate.h"
#include "graph/support/lists.h"
#include "ops/support/known_ops.h"
#include "passes/autodiff/differentiate.h"
#include "runtime/exec/graph_executor.h"
#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct Rows : Sketch {
  /// The shapes of the matmuls' results, after the pass has kept the values.
  std::vector<Shape> matmulsOf(const Variables& outputs) const {
    const Graph simplified = after(simplifyLoss, outputs);
    std::vector<Shape> shapes;
    for (const Node& node : simplified.nodes()) {
      if (node.is(kMmul)) shapes.push_back(*simplified.type(node.outputs[0]).shape);
    }
    return shapes;
  }
  static SDVariable firstToken(const SDVariable& x) { return get(x, {SDIndex::all(), SDIndex::point(0)}); }

  SDVariable x = random({2, 5, 3});
  SDVariable w = random({3, 3});
  const std::vector<Shape> whole = {{2, 5, 3}};
};

SDVariable tokens(const SDVariable& x, int64_t begin, int64_t end) { return stridedSlice(x, {begin}, {end}, {1}, {1}); }

/// The ways in which programs write a language model's loss.
SDVariable languageLoss(int form, const SDVariable& logits, const SDVariable& labels) {
  const int64_t words = logits.getShape().back().number();
  const auto flat = [&](const SDVariable& x) { return reshape(x, {-1, words}); };
  const LabelOptions ignoring{.ignoreIndex = 0};
  const LabelOptions transposed{.axis = 1, .ignoreIndex = 0};
  const SDVariable next = reshape(tokens(labels, 1, INT64_MAX), {-1});
  switch (form) {
    case 0:
      return loss::sparseSoftmaxCrossEntropy(logits, labels);
    case 1:
      return exp(loss::sparseSoftmaxCrossEntropy(flat(logits), reshape(labels, {-1}), LossReduce::mean, ignoring));
    case 2:
      return loss::sparseSoftmaxCrossEntropy(flat(tokens(logits, 0, -1)), next, LossReduce::mean, ignoring);
    case 3:
      return loss::negativeLogLikelihood(flat(tokens(nn::logSoftmax(logits), 0, -1)), next, LossReduce::sum, ignoring);
    default:
      return loss::negativeLogLikelihood(nn::logSoftmax(permute(logits, {0, 2, 1}), 1), labels, LossReduce::mean,
                                         transposed);
  }
}

}  // namespace

TEST_CASE_METHOD(Rows, "rows are selected before the ops that treat each alone", "[passes][loss]") {
  const SDVariable hidden = nn::softmax(mmul(x, w) + random({5, 1})) + x;
  const SDVariable centered = hidden - mean(hidden, {-1}, KeepDims::yes);
  const SDVariable y = mmul(nn::gelu(centered), w) + centered * random({2, 1, 3});
  CHECK(matmulsOf({firstToken(y)}) == std::vector<Shape>(2, {2, 1, 3}));
  CHECK(matmulsOf({stridedSlice(y, {-1}, {0}, {-2}, {1})}) == std::vector<Shape>(2, {2, 2, 3}));
}

TEST_CASE_METHOD(Rows, "rows that something else needs are all computed", "[passes][loss]") {
  const SDVariable y = mmul(x, w);
  CHECK(matmulsOf({firstToken(y), y}) == whole);
  CHECK(matmulsOf({firstToken(y), tokens(y, 1, 3)}) == whole);
  CHECK(matmulsOf({firstToken(nn::softmax(y, 1))}) == whole);
  CHECK(matmulsOf({firstToken(y - mean(y, {1}, KeepDims::yes))}) == whole);
  CHECK(matmulsOf({stridedSlice(y, {0}, {1}, {1}, {-1})}) == whole);
  CHECK(matmulsOf({stridedSlice(mmul(x, random({2, 3, 3})), {0}, {1}, {1}, {0})}) == whole);
}

TEST_CASE_METHOD(Rows, "a log-softmax joins its loss only along the same axis", "[passes][loss]") {
  const SDVariable labels = input(Tensor::ones(DType::i64, {2, 5}));
  const auto joins = [&](const SDVariable& logs, const Variables& others = {}) {
    Variables outputs = others;
    outputs.push_back(loss::negativeLogLikelihood(logs, labels));
    return countOf(after(simplifyLoss, outputs), "sparse_cross_entropy") == 1;
  };
  const SDVariable logs = nn::logSoftmax(x);
  CHECK(joins(logs));
  CHECK_FALSE(joins(logs, {logs}));
  CHECK_FALSE(joins(nn::logSoftmax(x, 1)));
  CHECK_FALSE(joins(stridedSlice(logs, {0}, {2}, {1}, {-1})));
  CHECK_FALSE(joins(reshape(nn::logSoftmax(reshape(x, {2, 3, 5})), {2, 5, 3})));
}

TEST_CASE("a language model's logits exist once", "[passes][loss]") {
  constexpr int64_t kWords = 1000;
  const int form = GENERATE(0, 1, 2, 3, 4);
  const bool isFree = GENERATE(false, true);
  CAPTURE(form, isFree);
  Sketch sketch;
  const auto input = [&](const Tensor& value) {
    Shape shape = toShape(value.shape());
    if (isFree) std::ranges::copy(Shape{"batch", "length"}, shape.begin());
    return sketch.input(value, shape);
  };
  const SDVariable hidden = input(randomTensor(DType::f32, {3, 67, 4}, 1));
  const SDVariable labels = input(randomTensor(DType::i64, {3, 67}, 2, {0, 5}));
  const SDVariable logits = mmul(hidden, sketch.random({4, kWords})) + sketch.random({kWords});
  const SDVariable loss = languageLoss(form, logits, labels);

  Graph graph = sketch.graph({loss});
  simplifyLoss(graph);
  const ValueIds wrt = {graph.inputs()[0], graph.inputs()[2], graph.inputs()[3]};
  ValueIds outputs = differentiate(graph, graph.outputs()[0], wrt);
  outputs.push_back(graph.outputs()[0]);
  graph.setOutputs(outputs);
  const GraphExecutor executor(graph, {});
  const size_t bytes = executor.preview(mapped(sketch.arguments(), Type::of)).at(0).plan->arena().bytes;
  CHECK(bytes < size_t{3} * 67 * kWords * sizeof(float) * 3 / 2);
  CHECK_THAT(evaluate(graph, sketch.arguments())[0], CloseTo(sketch.valueOf(grad(loss, hidden))));
}
