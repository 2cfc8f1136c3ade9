#include "runtime/plan/print_plan.h"

#include <map>

#include <fmt/ranges.h>

namespace dodiff {
namespace {

std::string placeOf(const Buffer& buffer) {
  if (buffer.kind == Buffer::Kind::output) return fmt::format("output {}", buffer.position);
  return buffer.kind == Buffer::Kind::temporary ? fmt::format("arena+{}", buffer.position) : "kept";
}

}  // namespace

NodeNote planNotes(const Plan& plan) {
  const Schedule& schedule = plan.schedule();
  std::map<const Node*, std::vector<std::string>> notes;
  for (const std::vector<Step>* steps : {&schedule.prelude, &schedule.steps}) {
    for (const Step& step : *steps) {
      std::vector<std::string> places;
      for (const Array& output : step.outputs) places.push_back(placeOf(schedule.buffers[output.buffer]));
      notes[step.node].push_back(fmt::format("{} -> {}", step.kernel.implementation, fmt::join(places, ", ")));
    }
  }
  return [notes = std::move(notes)](const Node& node) {
    const auto found = notes.find(&node);
    if (found != notes.end()) return fmt::to_string(fmt::join(found->second, "; "));
    return std::string(node.op->view ? "view" : "");
  };
}

std::string planTotals(const Plan& plan) {
  return fmt::format(
      "kernels in each run: {}; run when variables change: {}; arena: {} bytes, of which at most {} are live",
      plan.schedule().steps.size(), plan.schedule().prelude.size(), plan.arena().bytes, plan.arena().liveBytes);
}

}  // namespace dodiff
