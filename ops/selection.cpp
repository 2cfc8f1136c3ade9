#include "ops/registry.h"

namespace dodiff {

void registerSelection(OpRegistry& /*registry*/) {}

}  // namespace dodiff
