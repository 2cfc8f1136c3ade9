#include "tests/ops/case.h"

namespace dodiff::test {

void recurrentCases(Table& /*t*/) {}

}  // namespace dodiff::test
