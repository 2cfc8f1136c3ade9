#include "ops/formats/tensorflow/checks.h"

#include <set>

#include "graph/graph.h"
#include "ops/formats/tensorflow/translators.h"
#include "ops/support/family.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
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

std::string messageOfAssert(const Body& body, size_t step) {
  constexpr size_t kLongest = 500;
  std::string message;
  for (size_t i = 1; i < body.inputs(step).size() && message.size() < kLongest; ++i) {
    const wire::Attribute* value = findAttribute(body.node(body.producer(step, i)), "value");
    const bool isText = value != nullptr && value->tensor().string_val_size() == 1;
    if (!message.empty() && !message.ends_with(' ')) message += ' ';
    message += isText ? std::string_view(value->tensor().string_val(0)).substr(0, kLongest) : "...";
  }
  return message;
}

Variables GuardedValues::apply(size_t step, Outcome outcome) {
  Variables due = {outcome.token};
  for (const size_t awaited : body_.awaitedBy(step)) due.push_back(tokens_[awaited].upstream);
  Variables upstream = due;
  for (const Edge& input : body_.inputs(step)) {
    due.push_back(tokens_[input.step].passedOn);
    upstream.push_back(tokens_[input.step].upstream);
  }
  tokens_[step].upstream = joinTokens(upstream);

  // An output may take no more than the sizes from a guarded value, so it gets a guard of its own.
  const bool isOutput = body_.resultsRead(step) == 0;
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

}  // namespace dodiff::tensorflow
