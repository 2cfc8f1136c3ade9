#include <dodiff/activations.h>
#include <dodiff/loss.h>

#include "ops/formats/onnx/translators/translators.h"

namespace dodiff::onnx_ops {
namespace {

LossReduce reduction(const ForeignNode& n) {
  return n.choice<LossReduce>("reduction",
                              {{"mean", LossReduce::mean}, {"sum", LossReduce::sum}, {"none", LossReduce::none}});
}

LabelOptions labelOptions(const ForeignNode& n) {
  LabelOptions options{.axis = 1, .classWeights = n.optional(2)};
  if (n.has("ignore_index")) options.ignoreIndex = n.attr<int64_t>("ignore_index");
  return options;
}

SDVariable likelihood(const ForeignNode& n) {
  return loss::negativeLogLikelihood(n[0], n[1], reduction(n), labelOptions(n));
}

Variables crossEntropy(const ForeignNode& n) {
  return {loss::sparseSoftmaxCrossEntropy(n[0], n[1], reduction(n), labelOptions(n)),
          n.wants(1) ? nn::logSoftmax(n[0], 1) : SDVariable()};
}

}  // namespace

void addLosses(Translators& table) {
  table.add("NegativeLogLikelihoodLoss", "negative_log_likelihood", likelihood);
  table.add("SoftmaxCrossEntropyLoss", "sparse_cross_entropy", crossEntropy);
}

}  // namespace dodiff::onnx_ops
