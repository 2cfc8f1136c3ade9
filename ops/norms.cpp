#include "ops/registry.h"

namespace dodiff {

void registerNorms(OpRegistry& /*registry*/) {}

}  // namespace dodiff
