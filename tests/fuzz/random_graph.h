#pragma once

// Random graphs. Each step applies a row of the case table to values that are there already, so every op takes part.

#include <cstdint>
#include <string_view>
#include <vector>

#include <dodiff/samediff.h>

#include "tests/ops/case.h"
#include "tests/support/function.h"

namespace dodiff::test {

/// All that decides a graph. Any of its steps may be left out.
struct Recipe {
  struct Step {
    const Case* row;
    uint64_t seed;
  };

  explicit Recipe(uint64_t seed);

  /// What stands for the rows' f32.
  DType floatType;
  /// Whether inputs may hold NaN, infinities and zeros of either sign.
  bool hasSpecialValues;
  /// Whether inputs may hold a run of zeros, or of one other value, and an outlier.
  bool hasFlatRuns;
  /// Whether some sizes are large enough for threads and for the tuned kernels.
  bool hasLargeSizes;
  bool hasNamedSizes;
  int threads;
  std::vector<Step> steps;
};

struct RandomGraph {
  /// Leaves out the steps that do not work on their operands, so the function may have no outputs.
  explicit RandomGraph(const Recipe& recipe);

  SameDiff sd;
  Function function;
  /// False if a row says that finite differences do not apply to it.
  bool isSmooth = true;
};

/// Also within branches and loops.
bool usesOp(const Graph& graph, std::string_view name);

}  // namespace dodiff::test
