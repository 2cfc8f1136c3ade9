#include "runtime/schedule/liveness.h"

#include <algorithm>

namespace dodiff {

Liveness::Liveness(const Schedule& schedule)
    : schedule_(&schedule), starts_(schedule.buffers.size(), -1), ends_(starts_) {
  int64_t time = 0;
  for (const Step& step : schedule.steps) {
    for (const Array& input : step.inputs) ends_[input.buffer] = time;
    for (const Array& output : step.outputs) starts_[output.buffer] = ends_[output.buffer] = time;
    ++time;
  }
}

bool Liveness::mayReplace(BufferId newer, BufferId older) const {
  if (ends_[older] != starts_[newer]) return ends_[older] < starts_[newer];
  const Step& step = schedule_->steps[static_cast<size_t>(starts_[newer])];
  const auto output =
      static_cast<size_t>(std::ranges::find(step.outputs, newer, &Array::buffer) - step.outputs.begin());
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.inputs[i].buffer != older) continue;
    if (step.inputs[i].layout.offset != 0 || !step.kernel.mayOverwrite || !step.kernel.mayOverwrite(output, i))
      return false;
  }
  return true;
}

}  // namespace dodiff
