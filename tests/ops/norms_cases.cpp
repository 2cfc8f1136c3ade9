#include "tests/ops/case.h"

namespace dodiff::test {

void normsCases(Table& /*t*/) {}

}  // namespace dodiff::test
