#pragma once

#include "ops/formats/tensorflow/translators/families.h"

namespace dodiff::tensorflow {

/// All ops but Placeholder, While and those of frames, which the importer handles itself. The row of a check gives its
/// token after its results.
const Translators& translators();

/// What If and While make of a condition: a scalar holds if it is not 0, and anything else if it is not empty.
SDVariable truthOf(const SDVariable& condition);

}  // namespace dodiff::tensorflow
