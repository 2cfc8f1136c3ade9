#include "ops/support/registry.h"

#include "ops/special/ops.h"

namespace dodiff {

const OpRegistry& builtinOps() {
  static const OpRegistry registry = [] {
    OpRegistry ops;
    registerActivations(ops);
    registerArithmetic(ops);
    registerBitwise(ops);
    registerBlockMmul(ops);
    registerControlFlow(ops);
    registerConvolution(ops);
    registerDetection(ops);
    registerFunctions(ops);
    registerGather(ops);
    registerGenerators(ops);
    registerIm2Col(ops);
    registerIncompleteFunctions(ops);
    registerIntegerProducts(ops);
    registerLinalg(ops);
    registerLogic(ops);
    registerLosses(ops);
    registerMatmul(ops);
    registerNorms(ops);
    registerOrdering(ops);
    registerPackedBits(ops);
    registerPadding(ops);
    registerPooling(ops);
    registerQuantization(ops);
    registerRandom(ops);
    registerReductions(ops);
    registerRequire(ops);
    registerResize(ops);
    registerSelection(ops);
    registerShapes(ops);
    registerSignal(ops);
    registerSizes(ops);
    registerSlicing(ops);
    registerSpecialFunctions(ops);
    registerWeightedGather(ops);
    return ops;
  }();
  return registry;
}

}  // namespace dodiff
