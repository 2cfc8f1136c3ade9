#include "ops/formats/common/dataflow/checks.h"

#include <set>

#include "graph/graph.h"
#include "ops/formats/common/steps.h"
#include "ops/support/family.h"
#include "ops/support/require.h"

namespace dodiff::dataflow {
namespace {

/// Whether it is a constant or an expression over sizes. A guard would hide that from the shape rules of its readers.
bool isKnown(const SDVariable& x) {
  const Graph& graph = Graph::of(x);
  return knownValue(x) != nullptr || !graph.value(graph.idOf(asSizes(x))).elements.empty();
}

}  // namespace

SDVariable joinTokens(const Variables& tokens) {
  SDVariable joint;
  std::set<ValueId> seen;
  for (const SDVariable& token : tokens) {
    if (!canFail(token) || !seen.insert(Graph::of(token).idOf(token)).second) continue;
    joint = joint ? joint & token : token;
  }
  return joint;
}

Variables GuardedValues::apply(size_t step, Outcome outcome) {
  Variables due = {outcome.token};
  for (const size_t awaited : steps_[step].awaited) due.push_back(tokens_[awaited].upstream);
  Variables upstream = due;
  for (const Edge& input : steps_[step].inputs) {
    due.push_back(tokens_[input.step].passedOn);
    upstream.push_back(tokens_[input.step].upstream);
  }
  tokens_[step].upstream = joinTokens(upstream);

  // An output may take no more than the sizes from a guarded value, so it gets a guard of its own.
  const bool isOutput = !steps_.isRead(step);
  const SDVariable token = isOutput ? tokens_[step].upstream : joinTokens(due);
  if (outcome.results.empty()) tokens_[step].passedOn = token;
  for (SDVariable& result : outcome.results) {
    if (!isOutput && isKnown(result)) {
      tokens_[step].passedOn = token;
    } else {
      result = guarded(result, token);
    }
  }
  return outcome.results;
}

}  // namespace dodiff::dataflow
