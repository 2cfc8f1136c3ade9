#include "runtime/schedule/step_order.h"

#include <algorithm>
#include <ranges>

namespace dodiff {
namespace {

/// The given order keeps each result close to its readers, so it is not given up for less than this share of the peak.
constexpr size_t kLeastGainDivisor = 64;

/// Places steps in the order given, but takes any step ahead of its turn that is ready and does not add to the live
/// bytes. It works from either end of a sequence. From the back, a step frees what it writes, and allocates those of
/// its operands that no later step reads.
class ListScheduler {
 public:
  enum class From : uint8_t { front, back };

  ListScheduler(const Dataflow& dataflow, From from)
      : dataflow_(dataflow),
        from_(from),
        isPlaced_(dataflow.stepCount()),
        readers_(dataflow.bufferCount()),
        placedReaders_(dataflow.bufferCount()) {
    for (StepId id = 0; id < dataflow.stepCount(); ++id) {
      const Dataflow::StepFacts& step = dataflow.step(id);
      waitingFor_.push_back((from == From::front ? step.predecessors : step.successors).size());
      for (const BufferId buffer : step.reads) readers_[buffer].push_back(id);
    }
  }

  StepSequence run(StepSequence order) {
    if (from_ == From::back) std::ranges::reverse(order);
    for (const StepId next : order) {
      if (!isPlaced_[next]) place(next);
      while (!affected_.empty()) {
        const StepId id = affected_.back();
        affected_.pop_back();
        if (!isPlaced_[id] && waitingFor_[id] == 0 && addsNothing(dataflow_.step(id))) place(id);
      }
    }
    if (from_ == From::back) std::ranges::reverse(placed_);
    return std::move(placed_);
  }

 private:
  /// Whether the next reader that is placed is the last to read the buffer in a run.
  bool endsWithNextReader(BufferId buffer) const {
    return placedReaders_[buffer] == (from_ == From::front ? readers_[buffer].size() - 1 : 0);
  }

  bool addsNothing(const Dataflow::StepFacts& step) const {
    size_t born = 0;
    size_t dying = 0;
    for (const BufferId buffer : step.writes) born += readers_[buffer].empty() ? 0 : dataflow_.bytesOf(buffer);
    for (const BufferId buffer : step.reads) dying += endsWithNextReader(buffer) ? dataflow_.bytesOf(buffer) : 0;
    return from_ == From::front ? born <= dying : born > 0 && dying <= born;
  }

  void place(StepId id) {
    const Dataflow::StepFacts& step = dataflow_.step(id);
    isPlaced_[id] = true;
    placed_.push_back(id);
    for (const StepId other : (from_ == From::front ? step.successors : step.predecessors) | std::views::reverse) {
      if (--waitingFor_[other] == 0) affected_.push_back(other);
    }
    for (const BufferId buffer : step.reads) {
      const bool ended = endsWithNextReader(buffer);
      ++placedReaders_[buffer];
      if (ended != endsWithNextReader(buffer)) std::ranges::copy(readers_[buffer], std::back_inserter(affected_));
    }
  }

  const Dataflow& dataflow_;
  From from_;
  std::vector<bool> isPlaced_;
  /// For each step, how many others have to be placed before it.
  std::vector<size_t> waitingFor_;
  std::vector<SmallVector<StepId, 4>> readers_;
  std::vector<size_t> placedReaders_;
  /// The steps that may have become worth placing.
  std::vector<StepId> affected_;
  StepSequence placed_;
};

}  // namespace

StepSequence orderSteps(const Dataflow& dataflow) {
  StepSequence best = dataflow.givenOrder();
  size_t least = dataflow.peakBytes(best);
  const auto consider = [&](StepSequence order) {
    const size_t peak = dataflow.peakBytes(order);
    if (peak + (least / kLeastGainDivisor) >= least) return;
    best = std::move(order);
    least = peak;
  };
  const auto hoisted = [&](const StepSequence& order) {
    return ListScheduler(dataflow, ListScheduler::From::front).run(order);
  };
  const StepSequence sunk = ListScheduler(dataflow, ListScheduler::From::back).run(best);
  consider(hoisted(best));
  consider(hoisted(sunk));
  consider(sunk);
  return best;
}

}  // namespace dodiff
