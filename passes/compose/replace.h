#pragma once

// Edits that take values out of a model. Each returns an edited copy, as `ModelCopy` builds it.

#include <span>

#include "graph/model/model.h"

namespace dodiff {

struct Replacement {
  ValueId old;
  ValueId value;
};

/// What goes when only the replaced values needed it. Placeholders always stay.
enum class Unneeded : uint8_t { ops, opsAndWeights };

/// A model whose graph can gain nodes without a change to this one. Values have the same ids.
Model draftOf(const Model& model);

/// Throws unless a value of type `given` can stand where nodes were built for `needed`. Builders rely on the rank and
/// on each size that is a number, so those have to be known, and the same.
void checkCanStandFor(const Type& given, const Type& needed);

/// Throws if the types do not fit, or if the replacement needs a reader of `old` that would have to read it.
void checkReplacement(const Model& model, const Replacement& replacement);

/// Lets the outputs, the losses and the readers of each old value take its replacement, but for the nodes that the
/// replacement is computed from. The name of an op's result passes to the replacement.
/// Throws if gradient nodes lead through such a result, since they would not follow.
Model withReplaced(Model draft, std::span<const Replacement> replacements, Unneeded unneeded = Unneeded::ops);

/// With only what the outputs and the losses need.
Model withoutUnused(const Model& model);

/// The results of the `fixed` nodes that guard the values which `roots` need. Nothing reads those nodes, so a copy of
/// the roots has to ask for them. The walk stops at values for which `isGiven` holds.
ValueIds guardsOf(const Graph& graph, const ValueIds& roots, const std::function<bool(ValueId)>& isGiven);

}  // namespace dodiff
