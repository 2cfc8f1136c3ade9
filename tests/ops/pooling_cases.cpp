#include "tests/ops/case.h"

namespace dodiff::test {

void poolingCases(Table& /*t*/) {}

}  // namespace dodiff::test
