#pragma once

#include "runtime/schedule/dataflow.h"

namespace dodiff {

/// Rematerialization, also known as activation checkpointing: a buffer that is live at the peak but is not read until
/// later is dropped, and the steps that made it run again before that read. They are the very same kernels on the same
/// operands, so results keep their bits.
///
/// This is a greedy search that gives one sequence after another, each with a lower peak and more work. It knows no
/// budget, so any budget that one of them meets is found, and so is any larger one.
class Rematerializer {
 public:
  Rematerializer(const Dataflow& dataflow, StepSequence order);

  /// Absent once the search finds no lower peak.
  std::optional<StepSequence> next();

 private:
  const Dataflow* dataflow_;
  /// An estimate of each step's time.
  std::vector<double> costs_;
  StepSequence sequence_;
  size_t leastPeak_;
};

}  // namespace dodiff
