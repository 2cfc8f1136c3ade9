#pragma once

#include <map>
#include <string>

#include "tests/fuzz/random_graph.h"

namespace dodiff::test {

/// How often each check has applied.
using Tally = std::map<std::string, int>;

/// Builds the recipe's graph with named sizes, and runs it, with its gradients, through one executable: at its own
/// sizes and at several others, in random order. Throws if a result is not what op by op gives, if it has other bits
/// than from an executable that has seen no other sizes, or if sizes that do not fit go unnoticed.
void checkOtherSizes(Recipe recipe, Tally& tally);

}  // namespace dodiff::test
