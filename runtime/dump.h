#pragma once

#include <dodiff/samediff.h>

#include "graph/graph.h"

namespace dodiff {

/// What `SameDiff::dump` returns.
std::string dumpGraph(const Graph& graph, const DumpOptions& dump, const CompileOptions& compile);

}  // namespace dodiff
