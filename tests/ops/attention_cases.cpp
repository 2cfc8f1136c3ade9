#include "tests/ops/case.h"

namespace dodiff::test {

void attentionCases(Table& /*t*/) {}

}  // namespace dodiff::test
