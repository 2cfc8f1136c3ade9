#include <algorithm>
#include <limits>
#include <numeric>

#include <dodiff/activations.h>
#include <dodiff/generators.h>
#include <dodiff/loss.h>

#include "ops/support/elementwise.h"
#include "ops/support/half_precision.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"
#include "ops/support/sizes.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

Dim classCount(const InferContext& c) {
  const std::vector<Dim> classes = c.dims(1);
  if (classes.size() != 1 || isLess(classes[0], 1) == true || isLess(INT32_MAX, classes[0]) == true) {
    fail("needs one positive number of classes that fits an i32, not {}", toString(classes));
  }
  return classes[0];
}

void evalClassNumbers(const EvalContext& c) {
  const auto& ignored = c.attr<Sizes>("ignored");
  const int64_t classes = c.ints(1)[0];
  const std::span<int32_t> numbers = c.output().mutableValues<int32_t>();
  dispatch<Kinds::integer>(c.input().dataType(), [&]<class T>() {
    size_t example = 0;
    for (const T label : c.input().values<T>()) {
      const bool counts = std::ranges::none_of(ignored, [&](int64_t other) { return std::cmp_equal(label, other); });
      if (counts && (std::cmp_less(label, 0) || std::cmp_greater_equal(label, classes))) {
        fail("the label {} at position {} is out of range for {} classes, 0 to {}", label, example, classes,
             classes - 1);
      }
      numbers[example++] = counts ? static_cast<int32_t>(label) : -1;
    }
  });
}

/// Checks labels against a number of classes, and turns the ignored ones into -1. All that follows it can fuse.
const OpDef kClassNumbers{
    .name = "class_numbers",
    .traits = {.zeroGradient = true, .guardsSizes = true},
    .operands = {Role::data, Role::shape},
    .attributes = {{"ignored", Sizes{}}},
    .inferTypes =
        [](const InferContext& c) {
          checkOperands(c, Kinds::integer);
          return DTypes{DType::i32};
        },
    .inferShapes =
        [](const InferContext& c) {
          classCount(c);
          return sameShape(c);
        },
    .batch = batchLeadingAxes,
    .eval = evalClassNumbers,
};

Variables decomposeLabelMask(const BuildContext& c) {
  // A comparison of floats fuses, and they tell this many classes apart.
  constexpr int64_t kMostInFloats = int64_t{1} << std::numeric_limits<float>::digits;
  const DType dtype = isLess(kMostInFloats, knownDims(c.arg(1))[0]) == false ? DType::f32 : DType::i64;
  return {castTo(expandDims(c.arg(), {-1}), dtype) == castTo(range(reshape(c.arg(1), Sizes{})), dtype)};
}

/// For class numbers and the number of classes: a further axis that is true at each one's class, if there is one.
const OpDef kLabelMask{
    .name = "label_mask",
    .traits = {.zeroGradient = true, .guardsSizes = true},
    .operands = {Role::data, Role::shape},
    .inferTypes = booleanResult(Kinds::integer),
    .inferShapes =
        [](const InferContext& c) {
          Shape result = c.shape();
          result.push_back(classCount(c));
          return Shapes{result};
        },
    .batch = batchLeadingAxes,
    .decompose = decomposeLabelMask,
};

SDVariable classNumbers(const SDVariable& labels, const SDVariable& logits, const Attributes& ignored) {
  return applyOp(kClassNumbers, {labels, sizesOf(logits, -1)}, ignored);
}
SDVariable labelMask(const SDVariable& numbers, const SDVariable& logits) {
  return applyOp(kLabelMask, {numbers, sizesOf(logits, -1)});
}
SDVariable isCounted(const SDVariable& numbers) { return castTo(numbers, DType::f32) >= 0; }

SDVariable classNumbers(const BuildContext& c) { return classNumbers(c.arg(1), c.arg(0), c.attributes()); }
SDVariable labelMask(const BuildContext& c) { return labelMask(classNumbers(c), c.arg()); }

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

/// A loss for each example, from its scores along the last axis and an integer label.
OpDef labelled(std::string name, SDVariable (*formula)(const BuildContext&), UnaryGradient gradient) {
  const auto types = [](const InferContext& c) {
    if (!isInteger(c.dtype(1))) fail("the labels for the logits {} must be integers, but are {}", c.type(0), c.type(1));
    return DTypes{checkOperands(c, Kinds::floating)};
  };
  return composite({.name = std::move(name),
                    .traits = {.guardsSizes = true},
                    .operands = {Role::data, Role::selector},
                    .attributes = {{"ignored", Sizes{}}},
                    .inferTypes = types,
                    .inferShapes = [](const InferContext& c) { return exampleShape(c, 0); },
                    .doDiff = [gradient](const GradContext& c) { return Variables{gradient(c)}; },
                    .batch = batchLeadingAxes},
                   formula);
}

/// The softmax, for a gradient. Unlike `nn::softmax` it shares only each example's maximum and total with the loss. So
/// no array of exponentials is kept between the two, and the gradient can be written over the logits.
SDVariable recomputedSoftmax(const SDVariable& logits) { return exp(nn::logSoftmax(logits)); }

SDVariable sparseCrossEntropyGradient(const GradContext& c) {
  const SDVariable slope =
      expandDims(c.grad(), {-1}) * (recomputedSoftmax(c.arg()) - castTo(labelMask(c), c.arg().dataType()));
  return c.attr<Sizes>("ignored").empty() ? slope : where(isCounted(expandDims(classNumbers(c), {-1})), slope, 0);
}

SDVariable classesLast(const SDVariable& x, int64_t axis) {
  if (axis == -1) return x;
  Sizes axes = axisRange(0, x.rank());
  const auto classes = axes.begin() + static_cast<int64_t>(normalizeAxis(axis, axes.size()));
  std::rotate(classes, classes + 1, axes.end());
  return std::ranges::is_sorted(axes) ? x : permute(x, axes);
}

/// What each example counts for.
SDVariable exampleWeights(const SDVariable& numbers, const SDVariable& x, const SDVariable& classWeights) {
  if (!classWeights) return castTo(isCounted(numbers), x.dataType());
  return sum(where(labelMask(numbers, x), reshape(classWeights, sizesOf(x, -1)), 0), {-1});
}

SDVariable reducedLoss(const OpDef& op, const SDVariable& scores, const SDVariable& labels, LossReduce reduce,
                       const LabelOptions& options) {
  const SDVariable x = withContext([&] { return op.name; }, [&] { return classesLast(scores, options.axis); });
  const Attributes attributes = {{"ignored", options.ignoreIndex ? Sizes{*options.ignoreIndex} : Sizes{}}};
  const SDVariable losses = applyOp(op, {x, labels}, attributes);
  if (!options.classWeights && !options.ignoreIndex) return loss::weighted(losses, {}, reduce);
  const SDVariable numbers = classNumbers(labels, x, attributes);
  // The loss of an ignored example is 0 already. The mask keeps its NaN out of the gradients of the layers before.
  const SDVariable counted = options.ignoreIndex ? where(isCounted(numbers), losses, 0) : losses;
  return loss::weighted(counted, exampleWeights(numbers, x, options.classWeights), reduce);
}

SDVariable labelledLoss(const OpDef& op, const SDVariable& scores, const SDVariable& labels, LossReduce reduce,
                        const LabelOptions& options) {
  return roundedOnce({scores, options.classWeights}, [&](auto& scores, auto& classWeights) {
    return reducedLoss(op, scores, labels, reduce, {options.axis, classWeights, options.ignoreIndex});
  });
}

}  // namespace

const OpDef kNegativeLogLikelihood = labelled(
    "negative_log_likelihood", [](const BuildContext& c) { return sum(where(labelMask(c), -c.arg(), 0), {-1}); },
    [](const GradContext& c) { return where(labelMask(c), -expandDims(c.grad(), {-1}), 0); });

const OpDef kSparseCrossEntropy = labelled(
    "sparse_cross_entropy",
    [](const BuildContext& c) {
      return applyOp(kNegativeLogLikelihood, {nn::logSoftmax(c.arg()), c.arg(1)}, c.attributes());
    },
    sparseCrossEntropyGradient);

const OpDef kCrossEntropy{
    .name = "cross_entropy",
    .traits = {.guardsSizes = true},
    .operands = {Role::data, Role::data},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = [](const InferContext& c) { return exampleShape(c, 1); },
    .doDiff =
        [](const GradContext& c) {
          const SDVariable& labels = c.arg(1);
          const SDVariable g = expandDims(c.grad(), {-1});
          return Variables{g * (recomputedSoftmax(c.arg()) * sum(labels, {-1}, KeepDims::yes) - labels),
                           -g * nn::logSoftmax(c.arg())};
        },
    .batch = batchLeadingAxes,
    .decompose =
        [](const BuildContext& c) {
          const SDVariable& labels = c.arg(1);
          const SDVariable surprise = -nn::logSoftmax(c.arg());
          const SDVariable isRuledOut = (labels == 0) & (surprise == std::numeric_limits<double>::infinity());
          return Variables{sum(where(isRuledOut, 0, labels * surprise), {-1})};
        },
};

SDVariable loss::softmaxCrossEntropy(const SDVariable& labels, const SDVariable& logits, LossReduce reduce) {
  return roundedOnce({labels, logits}, [&](auto& labels, auto& logits) {
    return weighted(applyOp(kCrossEntropy, {logits, labels}), {}, reduce);
  });
}

SDVariable loss::sparseSoftmaxCrossEntropy(const SDVariable& logits, const SDVariable& labels, LossReduce reduce,
                                           const LabelOptions& options) {
  return labelledLoss(kSparseCrossEntropy, logits, labels, reduce, options);
}

SDVariable loss::negativeLogLikelihood(const SDVariable& logProbabilities, const SDVariable& labels, LossReduce reduce,
                                       const LabelOptions& options) {
  return labelledLoss(kNegativeLogLikelihood, logProbabilities, labels, reduce, options);
}

void registerLosses(OpRegistry& registry) {
  registry.add({&kClassNumbers, &kLabelMask, &kNegativeLogLikelihood, &kSparseCrossEntropy, &kCrossEntropy});
}

}  // namespace dodiff
