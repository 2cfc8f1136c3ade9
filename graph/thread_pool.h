#pragma once

#include "graph/parallel.h"

namespace dodiff {

/// The most threads that one call may ask for.
inline constexpr int kMaxThreads = 1024;

/// Runs the chunks on the caller, as thread 0, and on up to `threads - 1` idle workers of the process's one pool.
/// Workers start on demand; if one cannot, the others do its share. `action` must not throw.
void runOnPool(int64_t chunks, int threads, const ChunkAction& action);

}  // namespace dodiff
