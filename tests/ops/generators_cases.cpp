#include "tests/ops/case.h"

namespace dodiff::test {

void generatorsCases(Table& /*t*/) {}

}  // namespace dodiff::test
