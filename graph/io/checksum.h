#pragma once

#include <cstdint>
#include <string_view>

namespace dodiff {

/// XXH3's 64-bit hash, which is the same on every machine and in every release.
uint64_t checksumOf(std::string_view bytes);

}  // namespace dodiff
