#include "tests/ops/case.h"

namespace dodiff::test {

void bitwiseCases(Table& /*t*/) {}

}  // namespace dodiff::test
