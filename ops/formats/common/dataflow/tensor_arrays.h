#pragma once

// A TensorArray is changed in place. Its ops take its handle first, and last a flow: a dummy that each write gives
// anew, so that the ops run in order. Here the flow carries the list itself, and the handle is dropped.

#include "ops/formats/common/dataflow/dataflow.h"

namespace dodiff::dataflow {

struct ArrayOp {
  size_t step;
  /// Whether its result is a flow.
  bool writes;
  /// SameDiff's reads may have none.
  bool hasFlow = true;
};

/// Gives each op the list as its first input, in place of the handle and the flow, and tells it whether that grows.
/// Throws if an op does not name its array, or the flows leave out a write.
void threadTensorArrays(Steps& steps, const std::vector<ArrayOp>& ops);

}  // namespace dodiff::dataflow
