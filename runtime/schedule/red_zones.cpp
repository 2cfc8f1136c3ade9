#include "runtime/schedule/red_zones.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensor/memory.h"

namespace dodiff {
namespace {

/// An operand in the arena that a step writes.
struct Written {
  size_t operand;
  size_t bytes;
  /// False if it overwrites an input in place, and so must not be poisoned.
  bool isFresh;
};

std::vector<Written> writtenBy(const Step& step, const Schedule& schedule) {
  const std::vector<Buffer>& buffers = schedule.buffers;
  const std::span inputs = schedule.inputsOf(step);
  const std::span outputs = schedule.outputsOf(step);
  std::vector<Written> written;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Buffer& buffer = buffers[outputs[i].buffer];
    const auto hasSameAddress = [&](const Location& input) {
      return buffers[input.buffer].kind == buffer.kind && buffers[input.buffer].position == buffer.position;
    };
    if (buffer.kind != Buffer::Kind::temporary) continue;
    written.push_back({inputs.size() + i, buffer.bytes, std::ranges::none_of(inputs, hasSameAddress)});
  }
  return written;
}

struct CheckedLaunch {
  void operator()(std::span<std::byte* const> operands, std::byte* scratch) const {
    const auto forEachWritten = [&](const auto& action) {
      for (const auto& [operand, bytes, isFresh] : written) action(std::span(operands[operand], bytes), isFresh);
      if (scratchBytes > 0) action(std::span(scratch, scratchBytes), true);
    };
    forEachWritten([](std::span<std::byte> memory, bool isFresh) {
      if (isFresh) poison(memory);
      setGuards(memory);
    });
    launch(operands, scratch);
    forEachWritten([&](std::span<std::byte> memory, bool) {
      if (!guardsHold(memory)) fail("the kernel {} wrote outside a block of {} bytes", implementation, memory.size());
    });
  }

  std::string implementation;
  std::vector<Written> written;
  size_t scratchBytes;
  Launch launch;
};

}  // namespace

void addRedZoneChecks(Schedule& schedule) {
  for (Step& step : schedule.steps) {
    const auto checked = std::make_shared<Call>(*step.call);
    checked->kernel.instantiate = [&kernel = step.kernel(), written = writtenBy(step, schedule)] {
      return CheckedLaunch{kernel.implementation, written, kernel.scratchBytes, kernel.newLaunch()};
    };
    step.call = checked.get();
    schedule.owned.push_back(checked);
  }
}

}  // namespace dodiff
