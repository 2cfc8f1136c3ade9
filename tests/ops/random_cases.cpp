#include "tests/ops/case.h"

namespace dodiff::test {

void randomCases(Table& /*t*/) {}

}  // namespace dodiff::test
