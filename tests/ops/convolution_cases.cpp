#include "tests/ops/case.h"

namespace dodiff::test {

void convolutionCases(Table& /*t*/) {}

}  // namespace dodiff::test
