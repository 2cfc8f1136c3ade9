#pragma once

#include "graph/graph.h"
#include "ops/formats/common/dataflow/scope.h"
#include "ops/formats/common/steps.h"
#include "ops/formats/tensorflow/body.h"

namespace dodiff::tensorflow {

/// What all scopes of one import share.
struct Source {
  Graph& graph;
  Library library;
  TensorReader tensors;
  Expansion expansion;
};

/// The main graph, with the translation of its nodes.
dataflow::Routine routineOfGraph(Source& source, const Body& graph);

}  // namespace dodiff::tensorflow
