#pragma once

#include <functional>
#include <vector>

#include <dodiff/executable.h>

namespace dodiff {

/// A record for each kernel of one run, in order.
using Profile = std::vector<KernelProfile>;

/// Calls `run` once with null to warm up, then `repeats` times with a profile to fill, and returns each kernel's median
/// time. If the runs differ in their kernels, those of the first count.
Profile medianProfile(int repeats, const std::function<void(Profile*)>& run);

}  // namespace dodiff
