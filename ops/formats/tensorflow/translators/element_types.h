#pragma once

#include <dodiff/dtype.h>

#include "proto/tensorflow_graph.pb.h"

namespace dodiff::tensorflow {

bool isSupported(wire::DataType type);
/// Throws, with its name, for a type that dodiff lacks. A quantized type is the integer type that holds its levels.
DType elementType(wire::DataType type);

}  // namespace dodiff::tensorflow
