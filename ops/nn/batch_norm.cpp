#include "ops/nn/batch_norm.h"

#include "graph/graph.h"
#include "graph/support/lists.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"

namespace dodiff {
namespace {

Variables resultsOf(const BuildContext& c) {
  const nn::Normalized batch = normalizedByBatch(c);
  return {batch.output, movedToward(c.arg(kRunningMean), batch.mean, c),
          movedToward(c.arg(kRunningVariance), batch.variance, c)};
}

Shapes resultShapes(const InferContext& c) {
  return {kBatchNorm.inferShapes(c)[0], c.type(kRunningMean).shape, c.type(kRunningVariance).shape};
}

Variables gradientsOf(const GradContext& c) {
  // Operands may be the same value or depend on each other, which is the caller's business.
  const BuildContext layer(c.node(), mapped(c.args(), identity));
  return c.pullBack(resultsOf(layer), {c.grad(0), c.grad(1), c.grad(2)}, layer.args());
}

}  // namespace

const OpDef kTrainingBatchNorm{
    .name = "training_batch_norm",
    .operands = {Role::data, Role::data, Role::data, Role::data, Role::data},
    .attributes = {{"epsilon", 1e-5}, {"momentum", 0.9}, {"axis", int64_t{1}}, {"unbiased", false}},
    .inferTypes = sameTypes(Kinds::floating, 3),
    .inferShapes = resultShapes,
    .doDiff = gradientsOf,
    .decompose = resultsOf,
};

nn::Normalized normalizedByBatch(const BuildContext& layer) {
  const SDVariable x = widened(layer.arg(0));
  nn::Normalized batch = nn::batchNormTraining(
      x, layer.arg(1), layer.arg(2), {.epsilon = layer.attr<double>("epsilon"), .axis = layer.attr<int64_t>("axis")});
  batch.output = castTo(batch.output, layer.arg(0).dataType());
  if (layer.node().is(kTrainingBatchNorm) && layer.attr<bool>("unbiased")) {
    const SDVariable count = castTo(size(x) / maximum(size(batch.mean), 1), x.dataType());
    batch.variance *= count / maximum(count - 1, 1);
  }
  return batch;
}

SDVariable movedToward(const SDVariable& running, const SDVariable& target, const NodeContext& layer) {
  const auto momentum = layer.attr<double>("momentum");
  const SDVariable old = widened(running);
  const SDVariable goal = reshape(castTo(target, old.dataType()), shape(old));
  return castTo(momentum == 0 ? goal : old * momentum + goal * (1 - momentum), running.dataType());
}

}  // namespace dodiff
