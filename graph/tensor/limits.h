#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <dodiff/size_limits.h>

namespace dodiff {

// Not from <dodiff/limits.h>, whose <chrono> would add half a second to the compile time of each file.
class CancelScope;

using Limit = int64_t Limits::*;

int64_t limit(Limit which);

/// Throws if `count` is over the limit. The message begins with `subject`, such as "the graph has", and the count.
void checkLimit(Limit which, uint64_t count, std::string_view subject);

/// Checks the rank and the number of elements, and returns the latter.
int64_t checkedElementCount(std::span<const int64_t> sizes);

/// The innermost scope of this thread, or null. Threads that work for another take over its scope.
const CancelScope*& cancelScope();

/// Throws `Cancelled` if one of this thread's scopes has ended the work.
void checkCancelled();

}  // namespace dodiff
