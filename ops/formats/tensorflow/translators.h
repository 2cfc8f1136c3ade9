#pragma once

#include "ops/formats/tensorflow/translators/families.h"

namespace dodiff::tensorflow {

/// All ops but Placeholder and While, which the importer handles itself. The row of a check gives its token after its
/// results.
const Translators& translators();

/// What If and While make of a condition: a scalar holds if it is not 0, and anything else if it is not empty.
SDVariable truthOf(const SDVariable& condition);

// A TensorList is one tensor, with its items along axis 0. While their shape is not known, they are empty vectors.
bool isUnwrittenList(const SDVariable& list);
/// As i64. Running throws if it is negative.
SDVariable asListIndex(const SDVariable& index);
/// The list with the items along axis 0 of `items` at `indices`.
SDVariable withItems(const SDVariable& list, const SDVariable& indices, const SDVariable& items);

}  // namespace dodiff::tensorflow
