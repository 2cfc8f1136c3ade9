#include "graph/tensor/memory.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>

#include <sys/mman.h>

#include "graph/support/fail.h"
#include "graph/tensor/limits.h"

namespace dodiff {
namespace {

constexpr std::byte kGuard{0xa5};
/// Fills memory that must not be read. A float made of these bytes is NaN.
constexpr std::byte kPoison{0xff};

std::atomic<bool> checksMemory = false;

std::byte* allocateAligned(size_t bytes) {
  auto* memory = static_cast<std::byte*>(std::aligned_alloc(kAlignment, alignUp(std::max<size_t>(bytes, 1))));
  if (memory == nullptr) fail("cannot allocate {} bytes", bytes);
  // Huge pages save page faults and TLB misses. Only those wholly inside the block are asked for, to waste no memory.
  const size_t lead = -reinterpret_cast<uintptr_t>(memory) % kHugePage;
  if (bytes >= lead + kHugePage) madvise(memory + lead, (bytes - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

std::shared_ptr<std::byte> allocateGuarded(size_t bytes) {
  const std::span block(allocateAligned(bytes + (2 * kGuardBytes)) + kGuardBytes, bytes);
  poison(block);
  setGuards(block);
  return {block.data(), [block](std::byte* memory) {
            if (!guardsHold(block)) std::abort();
            std::free(memory - kGuardBytes);
          }};
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  checkLimit(&Limits::memoryBytes, bytes, "one block of memory would take");
  return checksMemory ? allocateGuarded(bytes) : std::shared_ptr<std::byte>(allocateAligned(bytes), std::free);
}

bool setMemoryChecks(bool isOn) { return checksMemory.exchange(isOn); }
bool hasMemoryChecks() { return checksMemory; }

void poison(std::span<std::byte> block) { std::ranges::fill(block, kPoison); }

void setGuards(std::span<std::byte> block) {
  std::fill_n(block.data() - kGuardBytes, kGuardBytes, kGuard);
  std::fill_n(block.data() + block.size(), kGuardBytes, kGuard);
}

bool guardsHold(std::span<const std::byte> block) {
  const auto holds = [](const std::byte* zone) { return std::count(zone, zone + kGuardBytes, kGuard) == kGuardBytes; };
  return holds(block.data() - kGuardBytes) && holds(block.data() + block.size());
}

}  // namespace dodiff
