#include <cmath>
#include <numbers>

#include <dodiff/loss.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using std::numbers::ln2;

/// Their softmax is [[1/4, 1/4, 1/2], [1/2, 1/4, 1/4]].
Tensor logits() { return f32({2, 3}, {0, 0, ln2, 1 + ln2, 1, 1}); }

void sparseRows(Table& t) {
  const auto sparse = [](LossReduce reduce) {
    return [=](Var x, Var labels) { return loss::sparseSoftmaxCrossEntropy(x, labels, reduce); };
  };
  const auto each = sparse(LossReduce::none);
  t.add("sparse", each, {logits(), i64({2, 1})})
      .gives(f32({ln2, 2 * ln2}))
      .hasGradients(f32({1, 2}), {f32({2, 3}, {0.25, 0.25, -0.5, 1, -1.5, 0.5})});
  t.add("sparse, summed", sparse(LossReduce::sum), {logits(), i32({2, 1})}).gives(f32({}, {3 * ln2}));
  t.add("sparse, averaged", sparse(LossReduce::mean), {logits(), tensorOf(DType::u8, {2}, {2, 1})})
      .gives(f32({}, {1.5 * ln2}))
      .hasGradients({f32({2, 3}, {0.125, 0.125, -0.25, 0.25, -0.375, 0.125})});
  t.add("sparse, of one example", each, {f32({1000, -1000}), i64({}, {1})})
      .gives(f32({}, {2000}))
      .hasGradients({f32({1, -1})});
  t.add("sparse, with a masked class", each, {f32({1, 3}, {-kInf, 0, 0}), i64({1})})
      .gives(f32({ln2}))
      .hasGradients({f32({1, 3}, {0, -0.5, 0.5})});
  t.add("sparse, with a NaN", each, {f32({2, 2}, {kNan, 0, 0, 0}), i64({1, 1})}).gives(f32({kNan, ln2}));
  t.add("sparse, of no examples", sparse(LossReduce::sum), {random({0, 3}), random(DType::i64, {0})})
      .gives(f32({}, {0}));
  t.add("sparse", sparse(LossReduce::mean), {random({"n", 10}, {-3, 3}), random(DType::i64, {"n"}, {0, 10})});
  t.add("sparse", each, {random({"n", "m", "k"}, {-3, 3}), random(DType::i32, {"n", "m"}, {0, 4})});

  t.add("a label past the classes", each, {logits(), i64({0, 3})})
      .failsToRun("the label 3 at position 1 is out of range for 3 classes");
  t.add("a negative label", each, {logits(), i64({-1, 0})}).failsToRun("the label -1 at position 0");
  t.add("real labels", each, {logits(), f32({0, 1})}).fails("must be integers, but are f32[2]");
  t.add("too many labels", each, {logits(), i64({0, 1, 2})})
      .fails("the logits f32[2,3] and the labels i64[3] do not fit");
  t.add("one label for two examples", each, {logits(), i64({0})}).fails("do not fit");
  t.add("scalar logits", each, {random({}), i64({}, {0})}).fails("do not fit");
}

void denseRows(Table& t) {
  const auto dense = [](LossReduce reduce) {
    return [=](Var labels, Var x) { return loss::softmaxCrossEntropy(labels, x, reduce); };
  };
  const auto each = dense(LossReduce::none);
  const Tensor labels = f32({2, 3}, {0, 0, 1, 0.5, 0.5, 0});
  t.add("dense", each, {labels, logits()})
      .gives(f32({ln2, 1.5 * ln2}))
      .hasGradients({f32({2, 3}, {2 * ln2, 2 * ln2, ln2, ln2, 2 * ln2, 2 * ln2}),
                     f32({2, 3}, {0.25, 0.25, -0.5, 0, -0.25, 0.25})});
  t.add("dense, summed", dense(LossReduce::sum), {labels, logits()}).gives(f32({}, {2.5 * ln2}));
  t.add("dense, averaged", dense(LossReduce::mean), {labels, logits()}).gives(f32({}, {1.25 * ln2}));
  t.add("dense, with a masked class", each, {constant(f32({0, 1, 0})), f32({-kInf, 0, 0})})
      .gives(f32({}, {ln2}))
      .hasGradients({f32({0, -0.5, 0.5})});
  t.add("dense, with a masked label", each, {f32({1, 0}), f32({-kInf, 0})}).gives(f32({}, {kInf}));
  t.add("labels that do not sum to 1", each, {random({"n", "m"}, {0, 1}), random({"n", "m"}, {-3, 3})});
  t.add("class numbers as labels", each, {f32({0, 1}), logits()})
      .fails("the logits f32[2,3] and the labels f32[2] do not fit");
}

void optionRows(Table& t) {
  const auto ignoring = [](Var x, Var labels) {
    return loss::sparseSoftmaxCrossEntropy(x, labels, LossReduce::mean, {.ignoreIndex = -100});
  };
  t.add("an ignored example", ignoring, {f32({2, 2}, {0, 0, kNan, kInf}), i64({1, -100})})
      .gives(f32({}, {ln2}))
      .hasGradients({f32({2, 2}, {0.5, -0.5, 0, 0})});
  t.add("only ignored examples", ignoring, {logits(), i64({-100, -100})})
      .gives(f32({}, {kNan}))
      .hasGradients({f32({2, 3}, {0, 0, 0, 0, 0, 0})});
  t.add("another negative label", ignoring, {logits(), i64({-100, -1})}).failsToRun("the label -1 at position 1");

  const auto weighted = [](auto op, LossReduce reduce) {
    return [=](Var x, Var labels, Var weights) {
      return op(x, labels, reduce, LabelOptions{.axis = 1, .classWeights = weights, .ignoreIndex = 0});
    };
  };
  const auto crossEntropy = weighted(loss::sparseSoftmaxCrossEntropy, LossReduce::mean);
  const auto likelihood = weighted(loss::negativeLogLikelihood, LossReduce::none);
  t.add("weighted classes", crossEntropy, {logits(), i64({2, 1}), f32({5, 1, 3})})
      .gives(f32({}, {1.25 * ln2}))
      .hasGradients(
          {f32({2, 3}, {0.1875, 0.1875, -0.375, 0.125, -0.1875, 0.0625}), f32({0, 0.1875 * ln2, -0.0625 * ln2})});
  t.add("too few weights", crossEntropy, {logits(), i64({2, 1}), f32({1})}).fails("cannot reshape f32[1] to [3]");
  t.add("likelihood along a middle axis", likelihood,
        {f32({1, 3, 2}, {-1, -kInf, -3, -4, -5, -6}), i64({1, 2}, {2, 0}), f32({1, 1, 2})})
      .gives(f32({1, 2}, {10, 0}))
      .hasGradients({f32({1, 3, 2}, {0, 0, 0, 0, -2, 0}), f32({0, 0, 5})});
  const std::vector<Input> inputs = {random({"n", 5, "m"}, {-3, 3}), random(DType::i64, {"n", "m"}, {0, 5}),
                                     random({5}, {0.5, 2})};
  t.add("weighted classes", crossEntropy, inputs);
  t.add("likelihood", likelihood, inputs);
}

void weightRows(Table& t) {
  const auto by = [](LossReduce reduce) { return [=](Var terms, Var w) { return loss::weighted(terms, w, reduce); }; };
  const Tensor terms = f32({2, 2}, {1, 2, 3, 4});
  const Input column = constant(f32({2, 1}, {0, 3}));
  const Input zero = constant(f32({}, {0}));
  t.add("weighted terms", by(LossReduce::none), {terms, column}).gives(f32({2, 2}, {0, 0, 9, 12}));
  t.add("a weighted sum", by(LossReduce::sum), {terms, column}).gives(f32({}, {21}));
  t.add("by weight", by(LossReduce::meanByWeight), {terms, column}).gives(f32({}, {3.5}));
  t.add("by count", by(LossReduce::meanByNonzeroWeightCount), {terms, column})
      .gives(f32({}, {10.5}))
      .hasGradients({f32({2, 2}, {0, 0, 1.5, 1.5})});
  for (const LossReduce reduce : {LossReduce::meanByWeight, LossReduce::meanByNonzeroWeightCount}) {
    t.add("no weight at all", by(reduce), {terms, zero}).gives(f32({}, {0})).hasGradients({f32({2, 2}, {0, 0, 0, 0})});
  }
  t.add("weights of another rank", by(LossReduce::sum), {terms, f32({1, 2})})
      .fails("must be a scalar, or have the rank");
  const auto log = [](Var labels, Var p) { return loss::logLoss(labels, p, {}, LossReduce::none); };
  t.add("certain predictions", log, {constant(f32({0, 1, 1})), f32({0, 1, 0})}).gives(f32({0, 0, kInf}));
  t.add("a column against a row", log, {f32({0, 1}), f32({2, 1}, {0.5, 0.5})}).fails("need one shape");
}

void ctcRows(Table& t) {
  // All classes are equally likely, so each way through three steps has a probability of 1/8.
  const Tensor even = Tensor::zeros(DType::f32, {1, 3, 2});
  const auto ctc = [](Var labels, Var x, Var length, Var steps) { return loss::ctcLoss(labels, x, length, steps, 1); };
  const Tensor twice = i32({1, 2}, {0, 0});
  t.add("one label has six ways", ctc, {twice, even, i32({1}), i32({3})}).gives(f32({std::log(8.0 / 6)}));
  t.add("a repeat needs a blank", ctc, {twice, even, i32({2}), i32({3})})
      .gives(f32({3 * ln2}))
      .hasGradients({f32({1, 3, 2}, {-0.5, 0.5, 0.5, -0.5, -0.5, 0.5})});
  t.add("too few steps", ctc, {twice, even, i32({2}), i32({2})}).gives(f32({kInf})).hasGradients({even});
  t.add("no labels", ctc, {i32({1, 0}, {}), even, i32({0}), i32({2})}).gives(f32({2 * ln2}));
  t.add("NaN in the padding", ctc, {twice, f32({1, 2, 2}, {0, 0, kNan, kNan}), i32({1}), i32({1})})
      .gives(f32({ln2}))
      .hasGradients({f32({1, 2, 2}, {-0.5, 0.5, 0, 0})});
  t.add("a blank as a label", ctc, {i32({1, 1}, {1}), even, i32({1}), i32({3})}).failsToRun("other than the blank");
  t.add("too many steps", ctc, {twice, even, i32({1}), i32({4})}).failsToRun("the logits' lengths must be from 0");
  t.add("too many labels", ctc, {twice, even, i32({3}), i32({3})}).failsToRun("the labels' lengths must be from 0");
  t.add("a length too many", ctc, {twice, even, i32({1, 1}), i32({3})}).fails("must be [batch]");
}

}  // namespace

void lossCases(Table& t) {
  sparseRows(t);
  optionRows(t);
  denseRows(t);
  weightRows(t);
  ctcRows(t);
}

}  // namespace dodiff::test
