#include "graph/io/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace dodiff {

uint64_t checksumOf(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace dodiff
