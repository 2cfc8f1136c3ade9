#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace dodiff {

/// A cache line, which also suits every vector width.
inline constexpr size_t kAlignment = 64;
inline constexpr size_t kHugePage = size_t{2} << 20;

constexpr size_t alignUp(size_t bytes, size_t alignment = kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// Uninitialized, aligned memory. Throws Error if there is not enough.
std::shared_ptr<std::byte> allocate(size_t bytes);

// Sanitizers do not see into generated code. So in tests, memory starts out poisoned and has a guard zone on each side.

inline constexpr ptrdiff_t kGuardBytes = kAlignment;

/// For all that is allocated or planned from now on. Returns the old setting.
bool setMemoryChecks(bool isOn);
bool hasMemoryChecks();

void poison(std::span<std::byte> block);
void setGuards(std::span<std::byte> block);
bool guardsHold(std::span<const std::byte> block);

}  // namespace dodiff
