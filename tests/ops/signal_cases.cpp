#include "tests/ops/case.h"

namespace dodiff::test {

void signalCases(Table& /*t*/) {}

}  // namespace dodiff::test
