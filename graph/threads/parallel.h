#pragma once

// All parallel work goes through here. How it is cut into chunks follows from the thread setting alone, and partial
// results belong to chunks. So the bits are the same however many threads turn out to be free.

#include <cstdint>
#include <functional>

#include <absl/functional/function_ref.h>

namespace dodiff {

/// `thread` is below the number of threads asked for, and no two calls that overlap have the same. It selects scratch
/// memory, and must not affect results.
using ChunkAction = std::function<void(int64_t chunk, int thread)>;

/// The part of `parallelFor` that needs the pool.
void shareChunks(int64_t chunks, int threads, const ChunkAction& action);

/// Calls `action(chunk, thread)` for each chunk, on up to `threads` threads. The caller is one of them, and takes all
/// chunks that no other has begun, so it never waits for a thread to start. Within a chunk it uses no further threads.
///
/// The chunks see the caller's `CancelScope`, thread limit and floating-point mode. Of their exceptions, that of the
/// first chunk comes out.
void parallelFor(int64_t chunks, int threads, const auto& action) {
  if (chunks > 1 && threads > 1) return shareChunks(chunks, threads, std::cref(action));
  for (int64_t chunk = 0; chunk < chunks; ++chunk) action(chunk, 0);
}

/// For work that is planned as one chunk for each thread: calls `action(chunk)`.
void parallelFor(int chunks, const auto& action) {
  parallelFor(chunks, chunks, [&](int64_t chunk, int) { action(static_cast<int>(chunk)); });
}

/// Calls `action(begin, end)` for ranges that together cover [0, count), on several threads if that pays.
/// `work` is about how many elements all of them touch.
void parallelForRanges(int64_t count, int64_t work, absl::FunctionRef<void(int64_t begin, int64_t end)> action);

/// The most threads that `parallelForRanges` uses when this thread calls it. 0 stands for `defaultThreadCount`.
int& threadLimit();

}  // namespace dodiff
