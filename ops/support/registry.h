#pragma once

#include "graph/op_registry.h"

namespace dodiff {

const OpRegistry& builtinOps();

// One for each family that has ops of its own.
void registerActivations(OpRegistry& registry);
void registerArithmetic(OpRegistry& registry);
void registerBitwise(OpRegistry& registry);
void registerBlockMmul(OpRegistry& registry);
void registerControlFlow(OpRegistry& registry);
void registerConvolution(OpRegistry& registry);
void registerDetection(OpRegistry& registry);
void registerFunctions(OpRegistry& registry);
void registerGather(OpRegistry& registry);
void registerGenerators(OpRegistry& registry);
void registerIm2Col(OpRegistry& registry);
void registerIntegerProducts(OpRegistry& registry);
void registerLinalg(OpRegistry& registry);
void registerLogic(OpRegistry& registry);
void registerLosses(OpRegistry& registry);
void registerMatmul(OpRegistry& registry);
void registerNorms(OpRegistry& registry);
void registerOrdering(OpRegistry& registry);
void registerPackedBits(OpRegistry& registry);
void registerPadding(OpRegistry& registry);
void registerPooling(OpRegistry& registry);
void registerQuantization(OpRegistry& registry);
void registerRandom(OpRegistry& registry);
void registerReductions(OpRegistry& registry);
void registerRequire(OpRegistry& registry);
void registerResize(OpRegistry& registry);
void registerSelection(OpRegistry& registry);
void registerShapes(OpRegistry& registry);
void registerSignal(OpRegistry& registry);
void registerSizes(OpRegistry& registry);
void registerSlicing(OpRegistry& registry);
void registerWeightedGather(OpRegistry& registry);

}  // namespace dodiff
