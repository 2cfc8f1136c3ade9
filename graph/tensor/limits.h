#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <dodiff/limits.h>

namespace dodiff {

using Limit = int64_t Limits::*;

int64_t limit(Limit which);

/// Throws if `count` is over the limit. The message begins with `subject`, such as "the graph has", and the count.
void checkLimit(Limit which, uint64_t count, std::string_view subject);

/// Checks the rank and the number of elements, and returns the latter.
int64_t checkedElementCount(std::span<const int64_t> sizes);

/// The innermost scope of this thread, or null. Threads that work for another take over its scope.
const CancelScope*& cancelScope();

inline void checkCancelled() {
  if (const CancelScope* scope = cancelScope()) scope->check();
}

}  // namespace dodiff
