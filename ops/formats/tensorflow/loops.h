#pragma once

#include "ops/formats/tensorflow/scope.h"

namespace dodiff::tensorflow {

/// The results of a While node. One that only counts becomes a scan, and the lists that it reads or writes at its
/// counter become the scan's sequences and outputs. If it is a check, its token follows the results.
Variables importWhile(Source& source, const Body& condition, const Body& body, Variables initial);

}  // namespace dodiff::tensorflow
