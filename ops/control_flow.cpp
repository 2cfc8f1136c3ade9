#include "graph/settable.h"
#include "ops/control_flow/ops.h"
#include "ops/registry.h"

namespace dodiff {

void registerControlFlow(OpRegistry& registry) {
  registry.add({&kIf, &kScan, &kLoop, &kStopGradient, &kCustomGradient, &kFixed});
}

}  // namespace dodiff
