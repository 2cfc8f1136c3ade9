#include "runtime/exec/arena.h"

#include <tuple>

#include <sys/mman.h>

#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/memory.h"

namespace dodiff {

void Arena::Unmap::operator()(std::byte* memory) const { munmap(memory, bytes); }

void Arena::grow(size_t bytes) {
  if (bytes < kHugePage || hasMemoryChecks()) {
    *this = {};  // Frees the old memory first.
    heap_ = allocate(bytes);
    bytes_ = bytes;
    return;
  }
  checkLimit(&Limits::memoryBytes, bytes, "one block of memory would take");
  const size_t whole = alignUp(bytes, kHugePage);
  void* memory = mapping_ ? mremap(mapping_.get(), bytes_, whole, MREMAP_MAYMOVE)
                          : mmap(nullptr, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("cannot allocate {} bytes", bytes);
  madvise(memory, whole, MADV_HUGEPAGE);
  std::ignore = mapping_.release();
  mapping_ = {static_cast<std::byte*>(memory), {whole}};
  heap_.reset();
  bytes_ = whole;
}

}  // namespace dodiff
