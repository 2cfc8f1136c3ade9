#pragma once

#include "ops/formats/common/dataflow/scope.h"

namespace dodiff::dataflow {

/// Makes one bool of what a condition gives.
using TruthOf = SDVariable (*)(const SDVariable&);

/// The results of a loop. One that only counts becomes a scan, and the lists that it
/// reads or writes at its counter become the scan's sequences and outputs. If it is a check, its token follows them.
Variables importLoop(const Routine& condition, const Routine& body, Variables initial, TruthOf truthOf);

}  // namespace dodiff::dataflow
