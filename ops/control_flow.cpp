#include "ops/registry.h"

namespace dodiff {

void registerControlFlow(OpRegistry& /*registry*/) {}

}  // namespace dodiff
