#include "tests/ops/case.h"

namespace dodiff::test {

void controlFlowCases(Table& /*t*/) {}

}  // namespace dodiff::test
