#include "ops/control_flow/ops.h"

#include "graph/settable.h"
#include "ops/support/registry.h"

namespace dodiff {

void registerControlFlow(OpRegistry& registry) {
  registry.add({&kIf, &kScan, &kLoop, &kStopGradient, &kCustomGradient, &kFixed});
}

}  // namespace dodiff
