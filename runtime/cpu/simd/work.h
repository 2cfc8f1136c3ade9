#pragma once

// How kernels share their work among threads.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "graph/tensor/memory.h"
#include "runtime/schedule/chunks.h"

namespace dodiff::cpu {

inline constexpr int64_t kFloatsPerLine = kAlignment / sizeof(float);

constexpr int64_t roundUp(int64_t count, int64_t unit) { return divideUp(count, unit) * unit; }

/// The size of equal blocks that cover `count`. It is a multiple of `unit`, as is its limit `most`.
constexpr int64_t evenBlock(int64_t count, int64_t most, int64_t unit) {
  return roundUp(count <= most ? count : divideUp(count, divideUp(count, most)), unit);
}

/// Calls `action(interval)` for each such block of `whole`.
void forEachBlock(Interval whole, int64_t most, int64_t unit, const auto& action) {
  const int64_t step = evenBlock(whole.size(), most, unit);
  for (int64_t first = whole.begin; first < whole.end; first += step) {
    action(Interval{first, std::min(first + step, whole.end)});
  }
}

/// How many threads a job of that many vector instructions is worth.
inline int threadsFor(double instructions, int most) {
  constexpr double kInstructionsPerThread = 4e4;
  return static_cast<int>(std::clamp<double>(instructions / kInstructionsPerThread, 1, most));
}

/// An array in a thread's scratch memory.
template <class T>
struct ScratchSlice {
  ScratchSlice() = default;
  /// Takes room for `count` items behind the first `used` bytes, and adds it to them.
  ScratchSlice(int64_t count, size_t& used) : start(used) { used += alignUp(static_cast<size_t>(count) * sizeof(T)); }

  T* in(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + start); }

  size_t start = 0;
};

inline float* floats(std::byte* address) { return reinterpret_cast<float*>(address); }

/// Such as "winograd avx2, 2 threads".
std::string implementationName(std::string_view method, int threads);

}  // namespace dodiff::cpu
