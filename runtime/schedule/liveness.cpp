#include "runtime/schedule/liveness.h"

#include <algorithm>

namespace dodiff {

Liveness::Liveness(const Schedule& schedule)
    : schedule_(&schedule), starts_(schedule.buffers.size(), -1), ends_(starts_) {
  int64_t time = 0;
  for (const Step& step : schedule.steps) {
    for (const Location& input : schedule.inputsOf(step)) ends_[input.buffer] = time;
    for (const Location& output : schedule.outputsOf(step)) starts_[output.buffer] = ends_[output.buffer] = time;
    ++time;
  }
}

bool Liveness::mayReplace(BufferId newer, BufferId older) const {
  if (ends_[older] != starts_[newer]) return ends_[older] < starts_[newer];
  const Step& step = schedule_->steps[static_cast<size_t>(starts_[newer])];
  const std::span inputs = schedule_->inputsOf(step);
  const std::span outputs = schedule_->outputsOf(step);
  const auto output = static_cast<size_t>(std::ranges::find(outputs, newer, &Location::buffer) - outputs.begin());
  const auto& mayOverwrite = step.kernel().mayOverwrite;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].buffer != older) continue;
    if (inputs[i].byteOffset != 0 || !mayOverwrite || !mayOverwrite(output, i)) return false;
  }
  return true;
}

}  // namespace dodiff
