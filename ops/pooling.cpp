#include "ops/registry.h"

namespace dodiff {

void registerPooling(OpRegistry& /*registry*/) {}

}  // namespace dodiff
