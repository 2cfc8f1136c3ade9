#pragma once

#include <span>
#include <vector>

#include <dodiff/executable.h>

namespace dodiff {

/// A record for each kernel of one run, in order.
using Profile = std::vector<KernelProfile>;

/// Each kernel's median time over several runs on the same inputs.
Profile medianOf(std::span<const Profile> runs);

}  // namespace dodiff
