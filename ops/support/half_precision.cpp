#include "ops/support/half_precision.h"

#include <algorithm>
#include <optional>

#include <dodiff/logic.h>

#include "graph/graph.h"
#include "graph/support/lists.h"
#include "graph/tensor/dispatch.h"
#include "ops/support/operands.h"

namespace dodiff {
namespace {

bool holdsHalves(const SDVariable& x) { return x && isHalf(x.dataType()); }

/// Whether the node takes more than the sizes from an operand for which the test holds.
bool readsElements(const Node& node, const std::function<bool(ValueId)>& test) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.op->role(i) != Role::sizesOnly && test(node.inputs[i])) return true;
  }
  return false;
}

/// Whether a node that made a value from `first` on reads the elements of an older value that holds halves. If none
/// does, they only lend their type, as to a random draw, and the formula has to see it.
bool readsHalves(const Graph& graph, ValueId first) {
  for (ValueId value = first; value < graph.valueCount(); ++value) {
    const auto isOlderHalf = [&](ValueId input) { return input < first && isHalf(graph.type(input).dtype); };
    if (readsElements(graph.producer(value), isOlderHalf)) return true;
  }
  return false;
}

/// Whether a node that made a value from `first` on computes with a half that one of them has rounded. A constant
/// counts as rounded, and so does whatever a loop carries from step to step.
bool roundsBetweenSteps(const Graph& graph, ValueId first) {
  std::vector<bool> isRounded(graph.valueCount() - first);
  for (ValueId value = first; value < graph.valueCount(); ++value) {
    const Node& node = graph.producer(value);
    const bool readsRounded =
        readsElements(node, [&](ValueId input) { return input >= first && isRounded[input - first]; });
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
  if (!readsHalves(graph, first) || !roundsBetweenSteps(graph, first)) return results;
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
