#pragma once

#include <functional>
#include <vector>

#include <dodiff/sdvariable.h>

// Branches and loops. Their functions are called while the graph is built, not when it runs, and may be called more
// than once. They may use any value from outside, and gradients reach those too. What they add is gone when they have
// returned, so a handle that is kept from inside throws; and they cannot declare variables or placeholders.
// If anything throws, the graph stays as it was.

namespace dodiff {

/// The results of `ifTrue` where the bool `condition`, of one element, holds, and else those of `ifFalse`. Only that
/// branch runs, and only its sizes have to fit. The two give equal element types, in any shapes.
/// A condition that follows from a named constant follows it when that is set or fed. For any other known condition
/// the other function need not be called. If it is not, or if it throws an `Error`, the condition can no longer change.
DODIFF_API std::vector<SDVariable> ifCond(const SDVariable& condition,
                                          const std::function<std::vector<SDVariable>()>& ifTrue,
                                          const std::function<std::vector<SDVariable>()>& ifFalse);
DODIFF_API SDVariable ifCond(const SDVariable& condition, const std::function<SDVariable()>& ifTrue,
                             const std::function<SDVariable()>& ifFalse);

/// Replaces the states, from `initial` on, by what `body` makes of them for as long as `condition` holds for them, and
/// returns the last ones. A state keeps its element type, but its sizes may change.
DODIFF_API std::vector<SDVariable> whileLoop(
    const std::vector<SDVariable>& initial, const std::function<SDVariable(const std::vector<SDVariable>&)>& condition,
    const std::function<std::vector<SDVariable>(const std::vector<SDVariable>&)>& body);

/// What one step of `scan` returns, and what all of them do.
struct ScanResult {
  std::vector<SDVariable> states;
  std::vector<SDVariable> outputs;
};

using ScanBody = std::function<ScanResult(const std::vector<SDVariable>& states, const std::vector<SDVariable>& items)>;

struct ScanOptions {
  /// Runs from the last items to the first. Each output stays in the place of its items.
  bool reverse = false;
  /// An integer scalar. It is needed if there are no sequences, and must otherwise be their length.
  SDVariable steps = {};
};

/// Runs `body` on the states and on each slice along axis 0 of the sequences, which are equally long. Returns the last
/// states, and the outputs of all steps, stacked along a new axis 0. Throws if a state changes its type or shape.
DODIFF_API ScanResult scan(const std::vector<SDVariable>& initial, const std::vector<SDVariable>& sequences,
                           const ScanBody& body, const ScanOptions& options = {});

}  // namespace dodiff
