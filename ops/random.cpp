#include "ops/registry.h"

namespace dodiff {

void registerRandom(OpRegistry& /*registry*/) {}

}  // namespace dodiff
