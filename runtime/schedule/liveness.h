#pragma once

#include <vector>

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// When each buffer of a schedule is in use, counted in steps. The prelude plays no part.
class Liveness {
 public:
  explicit Liveness(const Schedule& schedule);

  /// The last step that reads the buffer or, if none does, the one that writes it. -1 if there is neither.
  int64_t end(BufferId buffer) const { return ends_[buffer]; }
  /// Whether the step that writes `newer` may write it where `older` lies.
  bool mayReplace(BufferId newer, BufferId older) const;

 private:
  const Schedule* schedule_;
  std::vector<int64_t> starts_;
  std::vector<int64_t> ends_;
};

}  // namespace dodiff
