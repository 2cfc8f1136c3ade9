#include "ops/registry.h"

namespace dodiff {

void registerConvolution(OpRegistry& /*registry*/) {}

}  // namespace dodiff
