#pragma once

#include "ops/formats/common/translators.h"

namespace dodiff::tensorflow {

/// All ops but Placeholder and While, which the importer handles itself. The row of a check gives its token after its
/// results.
const Translators& translators();

using N = const ForeignNode&;

/// The element type in that attribute.
DType typeIn(N n, std::string_view name, DType fallback);
/// The i64 expressions over sizes that x was narrowed from, if it was. Otherwise x.
SDVariable asSizes(const SDVariable& x);
/// What If and While make of a condition: a scalar holds if it is not 0, and anything else if it is not empty.
SDVariable truthOf(const SDVariable& condition);

// A TensorList is one tensor, with its items along axis 0. While their shape is not known, they are empty vectors.
bool isUnwrittenList(const SDVariable& list);
/// As i64. Running throws if it is negative.
SDVariable asListIndex(const SDVariable& index);
/// The list with the items along axis 0 of `items` at `indices`.
SDVariable withItems(const SDVariable& list, const SDVariable& indices, const SDVariable& items);

// One for each file.
void addMath(Translators& table);
void addTensors(Translators& table);
void addLayers(Translators& table);

}  // namespace dodiff::tensorflow
