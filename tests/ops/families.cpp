#include "tests/ops/case.h"

/// Adds the rows that `nameCases`, in name_cases.cpp, lists.
#define FAMILY(name)        \
  void name##Cases(Table&); \
  name##Cases(all.emplace_back(Table{#name}))

namespace dodiff::test {

const std::vector<Table>& caseTables() {
  static const std::vector<Table> tables = [] {
    std::vector<Table> all;
    FAMILY(activations);
    FAMILY(arithmetic);
    FAMILY(arrange);
    FAMILY(attention);
    FAMILY(bitwise);
    FAMILY(colours);
    FAMILY(controlFlow);
    FAMILY(convolution);
    FAMILY(detection);
    FAMILY(functions);
    FAMILY(gather);
    FAMILY(generators);
    FAMILY(linalg);
    FAMILY(logic);
    FAMILY(loss);
    FAMILY(matmul);
    FAMILY(norms);
    FAMILY(ordering);
    FAMILY(padding);
    FAMILY(pooling);
    FAMILY(quantization);
    FAMILY(random);
    FAMILY(recurrent);
    FAMILY(reduce);
    FAMILY(samediff);
    FAMILY(resampling);
    FAMILY(selection);
    FAMILY(shape);
    FAMILY(signal);
    FAMILY(sizes);
    FAMILY(slicing);
    FAMILY(special);
    FAMILY(statistics);
    return all;
  }();
  return tables;
}

}  // namespace dodiff::test
