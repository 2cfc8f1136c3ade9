#include "runtime/exec/print_plan.h"

#include <algorithm>
#include <map>

#include <fmt/ranges.h>

namespace dodiff {
namespace {

std::string placeOf(const Array& array, const Buffer& buffer) {
  if (buffer.kind == Buffer::Kind::output) return fmt::format("output {}", buffer.position);
  std::string text = withPrefix(static_cast<double>(buffer.bytes), "B");
  text += buffer.kind == Buffer::Kind::temporary ? fmt::format(" at {}", buffer.position) : " kept";
  if (!array.layout.isRowMajor()) text += fmt::format(" with the axes {}", fmt::join(array.layout.order(), ","));
  return text;
}

std::string noteOf(const Step& step, const Schedule& schedule) {
  std::vector<std::string> places;
  for (size_t i = 0; const Location& output : schedule.outputsOf(step))
    places.push_back(placeOf(step.call->outputs[i++], schedule.buffers[output.buffer]));
  const std::string work = step.kernel().flops > 0 ? ", " + withPrefix(step.kernel().flops, "FLOP") : "";
  return fmt::format("{}{} -> {}", step.kernel().implementation, work, fmt::join(places, ", "));
}

std::vector<std::string> summaryOf(const Plan& plan) {
  const Schedule& schedule = plan.schedule();
  double flops = 0;
  for (const Step& step : schedule.steps) flops += step.kernel().flops;
  std::vector<std::string> lines = {
      fmt::format("kernels in each run: {}, with {}; run when variables change: {}", schedule.steps.size(),
                  withPrefix(flops, "FLOP"), schedule.prelude.size()),
      fmt::format("arena: {} bytes, of which at most {} are live", plan.arena().bytes, plan.arena().liveBytes),
      fmt::format("weights, as the kernels read them: {} bytes", Invariants::bytesOf(schedule))};
  if (const auto repeats = std::ranges::count(plan.memory().repeats, true); repeats > 0) {
    lines.push_back(fmt::format("kernels that recompute: {}; without them the arena would take {} bytes", repeats,
                                plan.memory().bytesWithoutRecomputing));
  }
  return lines;
}

}  // namespace

std::string withPrefix(double count, std::string_view unit) {
  std::string_view prefixes = " kMGT";
  for (; count >= 999.5 && prefixes.size() > 1; prefixes.remove_prefix(1)) count /= 1000;
  return fmt::format("{:.3g} {}{}", count, prefixes[0] == ' ' ? "" : prefixes.substr(0, 1), unit);
}

View viewOf(const Plan& plan) {
  const Schedule& schedule = plan.schedule();
  std::map<const Node*, std::vector<std::string>> notes;
  for (const Step& step : schedule.prelude) notes[step.node].push_back(noteOf(step, schedule));
  for (size_t i = 0; const Step& step : schedule.steps)
    notes[step.node].push_back((plan.memory().isRecomputed(i++) ? "recomputed by " : "") + noteOf(step, schedule));
  const auto note = [notes = std::move(notes)](const Node& node) {
    const auto found = notes.find(&node);
    if (found != notes.end()) return fmt::to_string(fmt::join(found->second, "; "));
    return std::string(node.op->view ? "view" : "");
  };
  return {plan.graph(), note, summaryOf(plan)};
}

}  // namespace dodiff
