#include "ops/half_precision.h"

#include <algorithm>
#include <optional>

#include <dodiff/logic.h>

#include "graph/dispatch.h"
#include "graph/graph.h"
#include "graph/lists.h"
#include "ops/operands.h"

namespace dodiff {
namespace {

bool holdsHalves(const SDVariable& x) { return x && isHalf(x.dataType()); }

/// Whether a node that made a value from `first` on computes with a half that one of them has rounded. A constant
/// counts as rounded, and so does whatever a loop carries from step to step.
bool roundsBetweenSteps(const Graph& graph, ValueId first) {
  std::vector<bool> isRounded(graph.valueCount() - first);
  for (ValueId value = first; value < graph.valueCount(); ++value) {
    const Node& node = graph.producer(value);
    bool readsRounded = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input >= first && isRounded[input - first] && node.op->role(i) != Role::sizesOnly) readsRounded = true;
    }
    const bool isHalfValue = isHalf(graph.type(value).dtype);
    const bool onlyMoves = node.op->traits.movesData;
    if ((readsRounded && !onlyMoves) || (isHalfValue && node.op->traits.controlFlow)) return true;
    isRounded[value - first] = isHalfValue && (readsRounded || !onlyMoves);
  }
  return false;
}

}  // namespace

Variables allRoundedOnce(const Variables& operands, const Formula& formula) {
  const auto half = std::ranges::find_if(operands, holdsHalves);
  if (half == operands.end()) return formula(operands);

  // This first build checks the operands' types as they are, and tells those of the results.
  Graph& graph = Graph::of(*half);
  const auto first = static_cast<ValueId>(graph.valueCount());
  Variables results = formula(operands);
  if (!roundsBetweenSteps(graph, first)) return results;
  const auto types =
      mapped(results, [](const SDVariable& x) { return x ? std::optional(x.dataType()) : std::nullopt; });
  graph.rollBack(first);

  results = formula(mapped(operands, [](const SDVariable& x) { return x ? widened(x) : x; }));
  for (size_t i = 0; i < results.size(); ++i) {
    if (types[i]) results[i] = castTo(results[i], *types[i]);
  }
  return results;
}

}  // namespace dodiff
