#include "ops/registry.h"

namespace dodiff {

void registerRecurrent(OpRegistry& /*registry*/) {}

}  // namespace dodiff
