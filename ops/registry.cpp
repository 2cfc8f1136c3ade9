#include "ops/registry.h"

namespace dodiff {

const OpRegistry& builtinOps() {
  static const OpRegistry registry = [] {
    OpRegistry ops;
    registerActivations(ops);
    registerArithmetic(ops);
    registerFunctions(ops);
    registerLogic(ops);
    registerLosses(ops);
    registerMatmul(ops);
    registerReductions(ops);
    registerShapes(ops);
    registerSizes(ops);
    registerSlicing(ops);
    return ops;
  }();
  return registry;
}

}  // namespace dodiff
