#pragma once

#include <functional>

#include "graph/threads/parallel.h"

namespace dodiff::test {

/// Runs the action as if no other thread were free: work is cut as usual, and one thread takes all the chunks.
inline void onOneThread(const std::function<void()>& action) {
  parallelFor(2, [&](int chunk) {
    if (chunk == 0) action();
  });
}

}  // namespace dodiff::test
