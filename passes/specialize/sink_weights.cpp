#include "passes/specialize/sink_weights.h"

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/infer.h"
#include "graph/support/lists.h"
#include "ops/control_flow/ops.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// Variables and large constants, and all integer constants, since those may be sizes and axes.
bool isWeight(const Value& value) {
  if (!value.constant) return value.variable != nullptr;
  return !isFloat(value.type.dtype) || value.constant->size() > kMaxInferredElements;
}

/// A copy of the region in which parameter i is replaced by `weights[i]`, where that is not null.
Region withWeights(const Graph& region, const std::vector<const Value*>& weights) {
  const auto result = std::make_shared<Graph>();
  GraphCopier copier(region, *result);
  for (size_t i = 0; const Value* weight : weights) {
    const ValueId parameter = region.inputs()[i++];
    if (weight == nullptr) {
      copier.copy(region.producer(parameter));
    } else if (weight->constant) {
      copier.bind(parameter, result->addConstant(*weight->constant));
    } else {
      copier.bind(parameter, result->addVariable(weight->variable));
    }
  }
  result->setOutputs(copier.copyUpTo(region.outputs()));
  return result;
}

Variables sinkCaptures(const Site& site) {
  if (!site.op().traits.controlFlow) return {};
  const size_t firstCapture = site.is(kIf) ? 0 : BodyParts(site.node()).firstCapture();
  Variables operands = {site.arg()};
  std::vector<const Value*> weights;
  for (size_t i = 1; i < site.inputCount(); ++i) {
    const Value& operand = site.graph().value(site.node().inputs[i]);
    weights.push_back(i > firstCapture && isWeight(operand) ? &operand : nullptr);
    if (weights.back() == nullptr) operands.push_back(site.arg(i));
  }
  if (operands.size() == site.inputCount()) return {};
  return applyAll(site.op(), operands, site.attributes(),
                  mapped(site.node().regions, [&](const Region& region) { return withWeights(*region, weights); }));
}

}  // namespace

void sinkWeightsIntoRegions(Graph& graph) {
  const Rule rule = sinkCaptures;
  rewrite(graph, {&rule, 1});
}

}  // namespace dodiff
