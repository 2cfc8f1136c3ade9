#pragma once

// The region of a `tiled_attention` node, arranged for its kernel. It holds for all sizes.

#include <set>
#include <vector>

#include "passes/fusion/tiled_attention.h"

namespace dodiff::cpu {

struct TileProgram {
  explicit TileProgram(const Graph& region);

  /// tile = left * right.
  struct Product {
    MatrixOperand left;
    MatrixOperand right;
    ValueId tile;
  };

  /// Elementwise ops and reductions that run as one JIT program.
  struct Loop {
    Region body;
    ValueIds inputs;
    ValueIds outputs;
  };

  /// result = tile * matrix, or else tileᵀ * matrix, which sums over the queries.
  struct Sum {
    ValueId tile;
    MatrixOperand matrix;
    bool isOverQueries;
    ValueId result;
    /// Whether the node's result is the transpose of that.
    bool isTransposed;
  };

  /// One walk along the keys, which runs the products, the loops and then the sums on each tile. What reads a reduction
  /// has to wait for the next sweep.
  struct Sweep {
    std::vector<Product> products;
    std::vector<Loop> loops;
    std::vector<Sum> sums;
  };

  Type scores;
  std::vector<Sweep> sweeps;
  /// The tiles that a later sweep reads. They are kept for all keys.
  std::set<ValueId> kept;
};

}  // namespace dodiff::cpu
