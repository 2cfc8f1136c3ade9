#pragma once

// A check is a node that is there to stop a run: an Assert, a CheckNumerics, or a call, branch or loop that holds one.
// TensorFlow runs it because of a control input, or because its function is called. A graph here computes only what
// its outputs need. So each check gives a token (see `assertAll`), and the values that come after it are `guarded` by
// it.

#include "graph/op_def.h"
#include "ops/formats/common/dataflow/dataflow.h"

namespace dodiff::dataflow {

/// What a step is translated to.
struct Outcome {
  Variables results;
  /// An empty handle unless the step is a check.
  SDVariable token;
};

/// One token for all of these. Empty handles are left out, as are checks that are known to pass, so it may be empty.
SDVariable joinTokens(const Variables& tokens);

/// Makes the values of the main graph depend on the checks that TensorFlow runs before them.
class GuardedValues {
 public:
  explicit GuardedValues(const Dataflow& steps) : steps_(steps), tokens_(steps.size()) {}

  /// Returns the step's results, guarded. It takes each step after all that this one reads or waits for, also those
  /// that are not translated.
  Variables apply(size_t step, Outcome outcome);

 private:
  struct Tokens {
    /// For all checks up to and including the step.
    SDVariable upstream;
    /// For those that its readers have to be guarded by, since its results are not.
    SDVariable passedOn;
  };

  const Dataflow& steps_;
  std::vector<Tokens> tokens_;
};

}  // namespace dodiff::dataflow
