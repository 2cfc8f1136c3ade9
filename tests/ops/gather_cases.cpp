#include "tests/ops/case.h"

namespace dodiff::test {

void gatherCases(Table& /*t*/) {}

}  // namespace dodiff::test
