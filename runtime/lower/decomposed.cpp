#include "runtime/lower/decomposed.h"

#include "graph/support/lists.h"
#include "graph/support/scoped_value.h"
#include "runtime/lower/lower.h"

namespace dodiff {

Arrays lowerDecomposed(const LowerContext& c) {
  const std::vector<Value>& facts = *c.operandFacts();
  Graph alone;
  const ValueIds operands = mapped(facts, [&](const Value& operand) { return alone.addParameter(operand); });
  alone.setOutputs(alone.add(*c.node().op, operands, c.attributes()).outputs);
  const auto optimized = std::make_shared<const Graph>(optimize(alone, facts, kernelTarget(c.builder().options())));
  c.builder().keepAlive(optimized);
  // The node's own memo would outlive that graph.
  Memo memo;
  const ScopedValue ownMemo(c.builder().memo, &memo);
  return lowerGraph(c.builder(), *optimized, c.operands());
}

}  // namespace dodiff
