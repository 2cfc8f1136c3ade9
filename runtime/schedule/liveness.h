#pragma once

#include <vector>

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// Liveness analysis: the live range of each buffer, from the step that writes it to the last that reads it. The
/// prelude is not counted.
class Liveness {
 public:
  explicit Liveness(const Schedule& schedule);

  /// The last step that reads the buffer or, if none does, the one that writes it. -1 if there is neither.
  int64_t end(BufferId buffer) const { return ends_[buffer]; }
  /// Whether `newer` may reuse the memory of `older`. It may if `older` is dead by then, or dies in the step that
  /// writes `newer` and that step's kernel can work in place.
  bool mayReplace(BufferId newer, BufferId older) const;

 private:
  const Schedule* schedule_;
  std::vector<int64_t> starts_;
  std::vector<int64_t> ends_;
};

}  // namespace dodiff
