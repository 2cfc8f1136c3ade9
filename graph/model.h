#pragma once

#include <cstdint>
#include <memory>

#include "graph/graph.h"

namespace dodiff {

/// All that a saved file holds.
struct Model {
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  /// Training minimizes the sum of their elements.
  ValueIds losses;
  uint64_t seed = 0;
};

}  // namespace dodiff
