#include "tests/ops/case.h"

namespace dodiff::test {

void selectionCases(Table& /*t*/) {}

}  // namespace dodiff::test
