#include "ops/registry.h"

namespace dodiff {

void registerOrdering(OpRegistry& /*registry*/) {}

}  // namespace dodiff
