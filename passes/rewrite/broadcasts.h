#pragma once

#include <optional>

#include "graph/tensor/type.h"

namespace dodiff {

/// What `narrow`, which broadcasts to `from`, has to become if that is reshaped. Absent if the reshape merges an axis
/// along which it is repeated with one along which it is not.
std::optional<Shape> narrowAfterReshape(Shape narrow, const Shape& from, const Shape& to);

}  // namespace dodiff
