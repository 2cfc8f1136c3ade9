#pragma once

// What each row of the case table is put through. A check throws an Error that says what went wrong.
// All but `checkFailure` are for rows that run. Where a row has gradients, they count among its results.

#include <set>
#include <string>

#include "tests/ops/case.h"

namespace dodiff::test {

/// The row's known values and gradients come out, op by op and optimized.
void checkKnownValues(const Case& row);

/// Op by op, each floating-point type gives what f64 gives, up to its rounding.
void checkFloatTypes(const Case& row);

/// The optimized runs, on oneDNN's kernels and on ours, agree with the op-by-op one: in each floating-point type, with
/// the inputs as weights, and at large sizes.
void checkOptimized(const Case& row);

/// First and second derivatives agree with finite differences in f64, as far as the ops have gradient rules.
void checkFiniteDifferences(const Case& row);

/// Forward mode is the transpose of reverse mode, also for the gradients, and gives the same when it is optimized.
void checkForwardMode(const Case& row);

/// `vmap` of the results and their derivatives gives what a loop over the examples does, whichever inputs they share.
void checkBatching(const Case& row);

/// Both modes give the Jacobian that one gradient for each result element does, with and without compressed rows.
void checkJacobians(const Case& row);

/// With names for its sizes the graph gives the same results, and all that was inferred about its values is true.
void checkSymbolicSizes(const Case& row);

/// The graph gives the same results after a trip through each file format.
void checkSaveAndLoad(const Case& row);

/// A row that has to fail does, with its message. It also fails if its sizes are known only when it runs.
void checkFailure(const Case& row);

/// Throws unless two ways to compute the same from these arguments gave the same, up to rounding.
void expectAgreement(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                     const std::vector<Tensor>& arguments);

/// The names of the ops that some rows exercise.
struct Coverage {
  void add(const Case& row);

  /// In a row's graph or in that of its gradients.
  std::set<std::string> run;
  /// With a gradient rule that `checkFiniteDifferences` puts to the test. Finite differences see nothing of one that
  /// passes straight through quantized integers, so that needs a row with known gradients.
  std::set<std::string> differentiated;
};

}  // namespace dodiff::test
