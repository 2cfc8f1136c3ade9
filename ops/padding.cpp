#include "ops/registry.h"

namespace dodiff {

void registerPadding(OpRegistry& /*registry*/) {}

}  // namespace dodiff
