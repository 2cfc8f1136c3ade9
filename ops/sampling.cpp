#include "ops/registry.h"

namespace dodiff {

void registerSampling(OpRegistry& /*registry*/) {}

}  // namespace dodiff
