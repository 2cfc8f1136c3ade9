#include "ops/registry.h"

namespace dodiff {

void registerGather(OpRegistry& /*registry*/) {}

}  // namespace dodiff
