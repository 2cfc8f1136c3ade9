#pragma once

// What each row of the case table is put through. A check throws an Error that says what went wrong.
// All but `checkFailure` are for rows that run.

#include <set>
#include <string>

#include "tests/ops/case.h"

namespace dodiff::test {

/// The row's known values come out.
void checkKnownValues(const Case& row);

/// Op by op, each floating-point type gives what f64 gives, up to its rounding.
void checkFloatTypes(const Case& row);

/// With names for its sizes the graph gives the same results, and all that was inferred about its values is true.
void checkSymbolicSizes(const Case& row);

/// A row that has to fail does, with its message. It also fails if its sizes are known only when it runs.
void checkFailure(const Case& row);

}  // namespace dodiff::test
