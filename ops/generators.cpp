#include "ops/registry.h"

namespace dodiff {

void registerGenerators(OpRegistry& /*registry*/) {}

}  // namespace dodiff
