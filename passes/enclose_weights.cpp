#include "passes/enclose_weights.h"

#include "graph/build.h"
#include "graph/copy.h"
#include "graph/infer.h"
#include "graph/support/lists.h"
#include "ops/control_flow/ops.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

/// Integers count too, as they may be sizes and axes.
bool isWeight(const Value& value) {
  if (!value.constant) return value.variable != nullptr;
  return !isFloat(value.type.dtype) || value.constant->size() > kMaxInferredElements;
}

/// `weights` has, for each parameter, what takes its place, or null.
Region withWeights(const Graph& region, const std::vector<const Value*>& weights) {
  const auto enclosed = std::make_shared<Graph>();
  GraphCopier copier(region, *enclosed);
  for (size_t i = 0; const Value* weight : weights) {
    const ValueId parameter = region.inputs()[i++];
    if (weight == nullptr) {
      copier.copy(region.producer(parameter));
    } else if (weight->constant) {
      copier.bind(parameter, enclosed->addConstant(*weight->constant));
    } else {
      copier.bind(parameter, enclosed->addVariable(weight->variable));
    }
  }
  enclosed->setOutputs(copier.copyUpTo(region.outputs()));
  return enclosed;
}

Variables enclose(const Site& site) {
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

void encloseWeights(Graph& graph) {
  const Rule rule = enclose;
  rewrite(graph, {&rule, 1});
}

}  // namespace dodiff
