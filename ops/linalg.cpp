#include "ops/registry.h"

namespace dodiff {

void registerLinalg(OpRegistry& /*registry*/) {}

}  // namespace dodiff
