#pragma once

// Decides which array of a file goes to which weight, before anything changes.

#include <dodiff/weights.h>

#include "graph/io/safetensors.h"
#include "runtime/weights/weight_keys.h"

namespace dodiff {

/// A weight, and where its new value comes from.
struct Assignment {
  Tensor read(const Graph& graph) const;

  ValueId value;
  StoredForm form;
  /// One for each key of the form.
  std::vector<const LazyArrays::value_type*> arrays;
};

struct Matching {
  /// They point into the file's arrays.
  std::vector<Assignment> assignments;
  WeightReport report;
};

/// Throws if nothing matches, and for what the options do not let pass.
Matching matchWeights(const Graph& graph, const LazyArrays& arrays, const LoadWeightsOptions& options);

}  // namespace dodiff
