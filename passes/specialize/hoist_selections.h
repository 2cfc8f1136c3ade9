#pragma once

#include "graph/graph.h"

namespace dodiff {

/// For each value, how often the outputs need more of it than its sizes.
std::vector<size_t> elementUses(const Graph& graph);

/// Where only some rows of a matmul's result are used, selects them before it, and before all else that treats each row
/// alone. A language model's shifted logits are then not a copy of the logits, nor is their gradient, and the last
/// layer of a classifier runs on its first token only.
void hoistRowSelections(Graph& graph);

}  // namespace dodiff
