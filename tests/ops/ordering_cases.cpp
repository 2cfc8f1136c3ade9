#include "tests/ops/case.h"

namespace dodiff::test {

void orderingCases(Table& /*t*/) {}

}  // namespace dodiff::test
