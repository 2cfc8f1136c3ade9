#include <dodiff/grad.h>

#include "passes/differentiate.h"

namespace dodiff {

SDVariable grad(const SDVariable& loss, const SDVariable& x) { return gradients(loss, {x})[0]; }

std::vector<SDVariable> gradients(const SDVariable& loss, const VariableList& variables) {
  Graph& graph = Graph::of(loss);
  return graph.handles(differentiate(graph, graph.idOf(loss), graph.resolve(variables)));
}

}  // namespace dodiff
