#include "tests/ops/case.h"

namespace dodiff::test {

void linalgCases(Table& /*t*/) {}

}  // namespace dodiff::test
