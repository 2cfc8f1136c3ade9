#pragma once

// What the tools need to know of a data set's arrays, which may be ragged.

#include <string>

#include <dodiff/tensor.h>

namespace dodiff::tools {

/// The arrays that go with a ragged one, as `DataSet` names them.
inline std::string lengthsNameOf(const std::string& array) { return array + ".lengths"; }
inline std::string paddingNameOf(const std::string& array) { return array + ".padding"; }

/// Whether the array holds sequences end to end, with their lengths beside it.
bool isRagged(const TensorMap& data, const std::string& name);

/// For an array that has an axis.
int64_t exampleCountOf(const TensorMap& data, const std::string& name);

/// The example that holds the element at this position.
int64_t exampleAt(const TensorMap& data, const std::string& name, int64_t position);

/// The shape of the array's batches, in which the number of examples and a padded length are unknown.
Shape batchShapeOf(const TensorMap& data, const std::string& name);

/// A copy of the first examples.
TensorMap firstBatch(const TensorMap& data, int64_t batchSize);

}  // namespace dodiff::tools
