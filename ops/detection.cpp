#include "ops/registry.h"

namespace dodiff {

void registerDetection(OpRegistry& /*registry*/) {}

}  // namespace dodiff
