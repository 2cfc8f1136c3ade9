#include <algorithm>
#include <limits>

#include <dodiff/activations.h>
#include <dodiff/loss.h>

#include "ops/family.h"
#include "ops/registry.h"

namespace dodiff {
namespace {

void evalLabelMask(const EvalContext& c) {
  const int64_t classes = c.output().shape().back();
  const std::span<bool> mask = c.output().mutableValues<bool>();
  std::ranges::fill(mask, false);
  dispatch<Kinds::integer>(c.input().dataType(), [&]<class T>() {
    int64_t example = 0;
    for (const T label : c.input().values<T>()) {
      if (std::cmp_less(label, 0) || std::cmp_greater_equal(label, classes)) {
        fail("the label {} at position {} is out of range for {} classes", label, example, classes);
      }
      mask[(example++ * classes) + static_cast<int64_t>(label)] = true;
    }
  });
}

/// For labels and a number of classes: a further axis that is true at each label.
const OpDef kLabelMask{
    .name = "label_mask",
    .traits = {.zeroGradient = true},
    .operands = {Role::data, Role::shape},
    .inferTypes =
        [](const InferContext& c) {
          checkOperands(c, Kinds::integer);
          return DTypes{DType::boolean};
        },
    .inferShapes =
        [](const InferContext& c) {
          const std::vector<Dim> classes = c.dims(1);
          if (classes.size() != 1 || classes[0] == 0)
            fail("needs one positive number of classes, not {}", toString(classes));
          Shape result = c.shape();
          result.push_back(classes[0]);
          return Shapes{result};
        },
    .eval = evalLabelMask,
};

SDVariable labelMask(const BuildContext& c) { return applyOp(kLabelMask, {c.arg(1), sizesOf(c.arg(0), -1)}); }

/// The shape of the logits without their last axis, checked against the labels', which have `classAxes` more.
Shapes exampleShape(const InferContext& c, size_t classAxes) {
  Shape result = c.shape(0);
  const Shape& labels = c.shape(1);
  bool fits = !result.empty() && labels.size() == result.size() - 1 + classAxes;
  for (size_t axis = 0; fits && axis < labels.size(); ++axis) fits = unify(result[axis], labels[axis]).has_value();
  if (!fits) {
    fail("the logits {} and the labels {} do not fit: the labels need the logits' shape{}", c.type(0), c.type(1),
         classAxes == 0 ? " without its last axis" : ", with the classes along the last axis");
  }
  result.pop_back();
  return {result};
}

const OpDef kSparseCrossEntropy{
    .name = "sparse_cross_entropy",
    .operands = {Role::data, Role::selector},
    .inferTypes =
        [](const InferContext& c) {
          if (!isInteger(c.dtype(1)))
            fail("the labels for the logits {} must be integers, but are {}", c.type(0), c.type(1));
          return DTypes{checkOperands(c, Kinds::floating)};
        },
    .inferShapes = [](const InferContext& c) { return exampleShape(c, 0); },
    .doDiff =
        [](const GradContext& c) {
          return Variables{expandDims(c.grad(), {-1}) *
                           (nn::softmax(c.arg()) - castTo(labelMask(c), c.arg().dataType()))};
        },
    .decompose =
        [](const BuildContext& c) { return Variables{sum(where(labelMask(c), -nn::logSoftmax(c.arg()), 0), {-1})}; },
};

const OpDef kCrossEntropy{
    .name = "cross_entropy",
    .operands = {Role::data, Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = [](const InferContext& c) { return exampleShape(c, 1); },
    .doDiff =
        [](const GradContext& c) {
          const SDVariable& labels = c.arg(1);
          const SDVariable g = expandDims(c.grad(), {-1});
          return Variables{g * (nn::softmax(c.arg()) * sum(labels, {-1}, KeepDims::yes) - labels),
                           -g * nn::logSoftmax(c.arg())};
        },
    .decompose =
        [](const BuildContext& c) {
          const SDVariable& labels = c.arg(1);
          const SDVariable surprise = -nn::logSoftmax(c.arg());
          const SDVariable isRuledOut = (labels == 0) & (surprise == std::numeric_limits<double>::infinity());
          return Variables{sum(where(isRuledOut, 0, labels * surprise), {-1})};
        },
};

SDVariable combined(const SDVariable& losses, LossReduce reduce) {
  if (reduce == LossReduce::none) return losses;
  return reduce == LossReduce::sum ? sum(losses) : mean(losses);
}

}  // namespace

SDVariable loss::softmaxCrossEntropy(const SDVariable& labels, const SDVariable& logits, LossReduce reduce) {
  return combined(applyOp(kCrossEntropy, {logits, labels}), reduce);
}

SDVariable loss::sparseSoftmaxCrossEntropy(const SDVariable& logits, const SDVariable& labels, LossReduce reduce) {
  return combined(applyOp(kSparseCrossEntropy, {logits, labels}), reduce);
}

void registerLosses(OpRegistry& registry) { registry.add({&kLabelMask, &kSparseCrossEntropy, &kCrossEntropy}); }

}  // namespace dodiff
