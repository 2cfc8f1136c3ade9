#pragma once

#include "graph/threads/parallel.h"

namespace dodiff {

/// Runs the chunks on the caller, as thread 0, and on up to `threads - 1` idle workers of the process's one pool.
/// Workers start on demand; if one cannot, the others do its share. `action` must not throw.
void runOnPool(int64_t chunks, int threads, const ChunkAction& action);

}  // namespace dodiff
