#pragma once

#include "ops/formats/common/dataflow/nesting.h"

namespace dodiff::dataflow {

/// Turns frames into branches and loops, which are appended, and whose parts hold the steps that lay inside. All steps
/// keep their numbers, and none of the primitives is left. Throws, with the name of a step, unless the frames are well
/// nested and within the limits.
void functionalize(Steps& steps, Entry entry);

}  // namespace dodiff::dataflow
