#include "tests/ops/case.h"

namespace dodiff::test {

void detectionCases(Table& /*t*/) {}

}  // namespace dodiff::test
