#pragma once

#include <cstdint>
#include <functional>

namespace dodiff {

/// Calls `action(begin, end)` for stretches that together cover [0, count), on several threads if that pays.
/// `work` is about how many elements all of them touch. Of the exceptions, that of the first stretch comes out.
void parallelFor(int64_t count, int64_t work, const std::function<void(int64_t begin, int64_t end)>& action);

}  // namespace dodiff
