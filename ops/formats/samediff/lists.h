#pragma once

#include "ops/formats/common/dataflow/dataflow.h"
#include "ops/formats/samediff/translators.h"

namespace dodiff::nd4j {

/// An op on a TensorArray. Its translator gets the list in place of the handle, and no flow.
struct ListOp {
  /// As it is named now, and as it was until 2020.
  std::string_view name;
  std::string_view oldName;
  dataflow::Kind kind;
  /// Whether it gives a list.
  bool writes;
  /// The inputs between its handle and its flow.
  size_t operands;
  /// For the manual, as in `Translators::Row`.
  std::string_view mainOp;
  Variables (*translate)(N);
};

/// Null for any other op.
const ListOp* findListOp(std::string_view name);

void addLists(Translators& table);

}  // namespace dodiff::nd4j
