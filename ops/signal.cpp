#include "ops/registry.h"

namespace dodiff {

void registerSignal(OpRegistry& /*registry*/) {}

}  // namespace dodiff
