#include "graph/memory.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "graph/fail.h"

namespace dodiff {

std::shared_ptr<std::byte> allocate(size_t bytes) {
  void* memory = bytes <= PTRDIFF_MAX ? std::aligned_alloc(kAlignment, alignUp(std::max<size_t>(bytes, 1))) : nullptr;
  if (memory == nullptr) fail("cannot allocate {} bytes", bytes);
  return {static_cast<std::byte*>(memory), std::free};
}

}  // namespace dodiff
