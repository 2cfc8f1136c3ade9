#include "passes/pipeline.h"

#include <ranges>

#include "passes/fusion/computed_masks.h"
#include "passes/fusion/duplicate_activations.h"
#include "passes/fusion/fuse_attention.h"
#include "passes/fusion/fuse_gathers.h"
#include "passes/fusion/fuse_loops.h"
#include "passes/fusion/sink_permutes.h"
#include "passes/fusion/tile_attention.h"
#include "passes/fusion/unroll_short_axes.h"
#include "passes/simplify/channel_groups.h"
#include "passes/simplify/cse.h"
#include "passes/simplify/simplify.h"
#include "passes/simplify/simplify_indexing.h"
#include "passes/simplify/unused_vectors.h"
#include "passes/specialize/narrow_weights.h"
#include "passes/specialize/transposed_weights.h"

namespace dodiff {
namespace {

/// The choice is made here alone. The later passes and the lowering read it off the node.
void selectKernels(Graph& graph, const Target& target) {
  for (NodeId id = 0; id < graph.nodes().size(); ++id) graph.setKernel(id, target.selectKernel(graph, graph.node(id)));
}

void tileAttentionAndMasks(Graph& graph, const Target& target) {
  const std::vector<Shape> scores = tileAttention(graph, target.canFuse);
  if (scores.empty()) return;
  // Each layer has asked anew which keys its masks leave visible.
  mergeCommonSubexpressions(graph);
  tileMaskReductions(graph, scores, target.canFuse);
}

}  // namespace

std::vector<Pass> passesFor(std::span<const Value> inputs, const Target& target) {
  return {
      {"specialize", [inputs, &target](Graph& graph) { graph = specialize(graph, inputs, target.hasKernel); }},
      {"simplify", simplify},
      {"ungroupChannels", ungroupChannels},
      {"mergeCommonSubexpressions", mergeCommonSubexpressions},
      {"simplifyIndexing", simplifyIndexing},
      {"dropUnusedVectors", dropUnusedVectors},
      {"keepWeightsNarrow", keepWeightsNarrow},
      {"tileAttention", [&target](Graph& graph) { tileAttentionAndMasks(graph, target); }},
      {"fuseAttention", [&target](Graph& graph) { fuseAttention(graph, target.canFuse); }},
      {"fuseGathers", fuseGathers},
      {"expandOuterProducts", expandOuterProducts},
      {"unrollShortAxes", [&target](Graph& graph) { unrollShortAxes(graph, target.canFuse); }},
      {"shareTransposedWeights",
       [&target](Graph& graph) {
         if (target.readsTransposedWeights) shareTransposedWeights(graph);
       }},
      {"selectKernels", [&target](Graph& graph) { selectKernels(graph, target); }},
      {"sinkPermutes", [&target](Graph& graph) { sinkPermutes(graph, target.isPostOp); }},
      {"fusePostOps", [&target](Graph& graph) { fusePostOps(graph, target.isPostOp); }},
      {"duplicateActivations", [&target](Graph& graph) { duplicateActivations(graph, target.canFuse); }},
      {"fuseLoops", [&target](Graph& graph) { fuseLoops(graph, target.canFuse); }},
      {"fuseEpilogues", [&target](Graph& graph) { fuseEpilogues(graph, target.takesEpilogue); }},
  };
}

Graph optimize(const Graph& graph, std::span<const Value> inputs, const Target& target) {
  // The first pass makes a copy anyway.
  Graph result = specialize(graph, inputs, target.hasKernel);
  for (const Pass& pass : passesFor(inputs, target) | std::views::drop(1)) pass.run(result);
  return result;
}

}  // namespace dodiff
