#pragma once

#include <map>
#include <optional>
#include <string>

#include <dodiff/dim.h>

namespace dodiff::test {

/// The number that each name stands for. Names consist of letters, digits and underscores.
using SizeValues = std::map<std::string, int64_t>;

/// What a size comes to, worked out from its text. Absent if it is unknown.
std::optional<int64_t> valueOf(const Dim& dim, const SizeValues& values);

}  // namespace dodiff::test
