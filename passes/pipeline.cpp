#include "passes/pipeline.h"

#include "passes/cse.h"
#include "passes/fuse_loops.h"
#include "passes/simplify.h"
#include "passes/simplify_indexing.h"

namespace dodiff {

Graph optimize(const Graph& graph, std::span<const InputFacts> inputs, const Target& target) {
  Graph result = specialize(graph, inputs, target.hasKernel);
  simplify(result);
  mergeCommonSubexpressions(result);
  simplifyIndexing(result);
  fuseEpilogues(result, target.canAppend);
  fuseLoops(result, target.canFuse);
  return result;
}

}  // namespace dodiff
