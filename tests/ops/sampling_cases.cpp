#include "tests/ops/case.h"

namespace dodiff::test {

void samplingCases(Table& /*t*/) {}

}  // namespace dodiff::test
