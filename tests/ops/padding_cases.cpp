#include "tests/ops/case.h"

namespace dodiff::test {

void paddingCases(Table& /*t*/) {}

}  // namespace dodiff::test
