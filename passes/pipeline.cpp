#include "passes/pipeline.h"

#include <ranges>

#include "passes/cse.h"
#include "passes/fuse_attention.h"
#include "passes/fuse_loops.h"
#include "passes/simplify.h"
#include "passes/simplify_indexing.h"
#include "passes/sink_permutes.h"

namespace dodiff {

std::vector<Pass> passesFor(std::span<const InputFacts> inputs, const Target& target) {
  return {
      {"specialize", [inputs, &target](Graph& graph) { graph = specialize(graph, inputs, target.hasKernel); }},
      {"simplify", simplify},
      {"mergeCommonSubexpressions", mergeCommonSubexpressions},
      {"simplifyIndexing", simplifyIndexing},
      {"fuseAttention", fuseAttention},
      {"sinkPermutes", [&target](Graph& graph) { sinkPermutes(graph, target.canAppend); }},
      {"fuseEpilogues", [&target](Graph& graph) { fuseEpilogues(graph, target.canAppend); }},
      {"fuseLoops", [&target](Graph& graph) { fuseLoops(graph, target.canFuse); }},
  };
}

Graph optimize(const Graph& graph, std::span<const InputFacts> inputs, const Target& target) {
  // The first pass makes a copy anyway.
  Graph result = specialize(graph, inputs, target.hasKernel);
  for (const Pass& pass : passesFor(inputs, target) | std::views::drop(1)) pass.run(result);
  return result;
}

}  // namespace dodiff
