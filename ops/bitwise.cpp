#include "ops/registry.h"

namespace dodiff {

void registerBitwise(OpRegistry& /*registry*/) {}

}  // namespace dodiff
