#pragma once

#include "ops/formats/common/steps.h"
#include "ops/formats/common/translators.h"

namespace dodiff::tensorflow {

/// All ops but Placeholder, While and those of frames, which the importer handles itself. The row of a check gives its
/// token after its results.
const Translators& translators();

/// The attribute that is set for an op whose list grows with a write past its end.
inline constexpr std::string_view kGrows = "whether its list grows";

using N = const ForeignNode&;

/// The element type in that attribute.
DType typeIn(N n, std::string_view name, DType fallback);
/// What If and While make of a condition: a scalar holds if it is not 0, and anything else if it is not empty.
SDVariable truthOf(const SDVariable& condition);

// One for each file.
void addLists(Translators& table);
void addMath(Translators& table);
void addTensors(Translators& table);
void addLayers(Translators& table);

}  // namespace dodiff::tensorflow
