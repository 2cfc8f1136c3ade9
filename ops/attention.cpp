#include "ops/registry.h"

namespace dodiff {

void registerAttention(OpRegistry& /*registry*/) {}

}  // namespace dodiff
