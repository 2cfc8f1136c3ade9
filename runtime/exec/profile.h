#pragma once

#include <functional>
#include <vector>

#include <dodiff/executable.h>

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// A record for each kernel of one run, in order.
using Profile = std::vector<KernelProfile>;

/// The record of one launch of a step, which belongs to a plan of `graph`.
KernelProfile recordOf(const Graph& graph, const Step& step, double seconds);

/// Calls `run` once with null to warm up, then `repeats` times with a profile to fill, and returns each kernel's median
/// time. If the runs differ in their kernels, those of the first count.
Profile medianProfile(int repeats, const std::function<void(Profile*)>& run);

}  // namespace dodiff
