#include "runtime/schedule/rematerialize.h"

#include <algorithm>
#include <ranges>

#include "graph/support/lists.h"
#include "graph/tensor/limits.h"

namespace dodiff {
namespace {

/// A position in a sequence.
using Time = int64_t;
constexpr Time kNever = INT64_MAX;

/// Without this limit, the last few bytes of a chain would cost quadratic time.
constexpr size_t kMostRunsOfStep = 4;
/// The most steps that run again for one buffer.
constexpr size_t kMostStepsInRecipe = 24;
/// What a recomputation that happens anyway counts for, if a recipe joins it. A long run of recomputed steps makes a
/// peak of its own, so this spreads the buffers that are kept evenly, as in dynamic tensor rematerialization (DTR).
constexpr double kWeightOfNeighbours = 0.125;
/// A round lowers the peak by about this share.
constexpr double kGainOfRound = 1.0 / 64;
/// A sequence is better than the last if its peak is lower by this share.
constexpr double kLeastGain = 1.0 / 256;
/// The search ends after this many rounds without a better one. Peaks of one height take a round each.
constexpr int kPatience = 256;
/// The top of the memory profile, which a dropped buffer should span, begins at this share of the peak.
constexpr double kTopOfProfile = 0.75;

/// In cycles, roughly.
double costOf(const Schedule& schedule, const Step& step) {
  constexpr double kCyclesToLaunch = 500;
  constexpr double kFlopsPerCycle = 48;
  constexpr double kBytesPerCycle = 12;
  double bytes = 0;
  for (const Location& operand : schedule.operandsOf(step)) {
    // Of a table, a gather reads only a few rows.
    const Buffer& buffer = schedule.buffers[operand.buffer];
    if (!buffer.isInvariant() || step.kernel().flops > 0) bytes += static_cast<double>(buffer.bytes);
  }
  return kCyclesToLaunch + (step.kernel().flops / kFlopsPerCycle) + (bytes / kBytesPerCycle);
}

/// Sorted.
struct Times {
  Time firstFrom(Time time) const {
    const auto* found = std::ranges::lower_bound(all, time);
    return found == all.end() ? kNever : *found;
  }
  /// -1 if there is none.
  Time lastBefore(Time time) const {
    const auto* found = std::ranges::lower_bound(all, time);
    return found == all.begin() ? -1 : found[-1];
  }

  SmallVector<Time, 4> all;
};

/// One way to drop a buffer: the steps that make it anew, just before it is read.
struct Recipe {
  /// The first is the buffer's writer.
  SmallVector<StepId, 4> steps;
  Time time = 0;
  /// The bytes that it takes off the peak.
  double gain = 0;
  /// The gain for a unit of cost.
  double score = 0;
};

/// Lowers the highest peak of one sequence.
class Round {
 public:
  Round(const Dataflow& dataflow, std::span<const double> costs, const StepSequence& sequence)
      : dataflow_(dataflow),
        costs_(costs),
        sequence_(sequence),
        runs_(dataflow.stepCount()),
        reads_(dataflow.bufferCount()),
        areaBefore_(sequence.size() + 1),
        recomputedFrom_(sequence.size() + 1) {
    const std::vector<size_t> live = dataflow.liveBytes(sequence);
    peak_ = std::ranges::max_element(live) - live.begin();
    peakBytes_ = static_cast<double>(live[peak_]);
    for (Time time = 0; time < std::ssize(sequence); ++time) {
      runs_[sequence[time]].all.push_back(time);
      for (const BufferId buffer : dataflow.step(sequence[time]).reads) reads_[buffer].all.push_back(time);
      areaBefore_[time + 1] =
          areaBefore_[time] + std::max(static_cast<double>(live[time]) - (kTopOfProfile * peakBytes_), 0.0);
    }
    for (Time time = std::ssize(sequence); time-- > 0;) {
      const StepId id = sequence[time];
      if (runs_[id].all.front() != time) recomputedFrom_[time] = recomputedFrom_[time + 1] + costs[id];
    }
  }

  /// Absent if nothing can be dropped.
  std::optional<StepSequence> run() const {
    std::vector<Recipe> recipes;
    for (StepId id = 0; id < dataflow_.stepCount(); ++id) {
      for (const BufferId buffer : dataflow_.step(id).writes) {
        if (!isIdleAtPeak(buffer)) continue;
        if (Recipe recipe = bestRecipeFor(buffer); recipe.gain > 0) recipes.push_back(std::move(recipe));
      }
    }
    if (recipes.empty()) return std::nullopt;
    std::ranges::stable_sort(recipes, std::greater{}, &Recipe::score);
    return dataflow_.withoutDeadRuns(with(bestIndependent(recipes)));
  }

 private:
  const Times& runsOfWriter(BufferId buffer) const { return runs_[dataflow_.writerOf(buffer)]; }
  Time nextRead(BufferId buffer) const { return reads_[buffer].firstFrom(peak_); }

  /// Whether it is kept through the peak's step, which neither reads nor writes it.
  bool isIdleAtPeak(BufferId buffer) const {
    return nextRead(buffer) > peak_ && nextRead(buffer) < runsOfWriter(buffer).firstFrom(peak_);
  }

  /// Whether a step at that time can read it without adding to the peak.
  bool isAtHand(BufferId buffer, Time time) const {
    const Time nextRun = runsOfWriter(buffer).firstFrom(peak_);
    return nextRun < time || nextRead(buffer) < nextRun;
  }

  /// A later run of a step that a recipe needs is moved up, and not repeated.
  Time runThatMoves(const Recipe& recipe, StepId id) const {
    return id == recipe.steps.front() ? kNever : runs_[id].firstFrom(recipe.time);
  }

  bool canRunIn(const Recipe& recipe, StepId id) const {
    const auto hasRun = [&](StepId overwriter) { return runs_[overwriter].all.front() < recipe.time; };
    return std::ranges::none_of(dataflow_.step(id).overwriters, hasRun) &&
           (runs_[id].all.size() < kMostRunsOfStep || runThatMoves(recipe, id) != kNever);
  }

  /// The share of the profile's top that lies between the last use of the buffer and its next.
  double coverageOf(BufferId buffer) const {
    const Time lastUse = std::max(reads_[buffer].lastBefore(peak_), runsOfWriter(buffer).lastBefore(peak_));
    return (areaBefore_[nextRead(buffer)] - areaBefore_[lastUse + 1]) / areaBefore_.back();
  }

  /// An operand that is not at hand has to be kept through the peak, or else be recomputed too. This starts by keeping
  /// all, and recomputes one after another, the largest first.
  Recipe bestRecipeFor(BufferId dropped) const {
    const double coverage = coverageOf(dropped);
    Recipe best;
    Recipe recipe{.steps = {dataflow_.writerOf(dropped)}, .time = nextRead(dropped)};
    double cost = kWeightOfNeighbours * recomputedFrom_[recipe.time];
    SmallVector<BufferId, 4> kept;
    while (recipe.steps.size() <= kMostStepsInRecipe && canRunIn(recipe, recipe.steps.back())) {
      const StepId id = recipe.steps.back();
      cost += costs_[id] * (runThatMoves(recipe, id) == kNever ? 1 : kWeightOfNeighbours);
      accountForLastStep(recipe, kept);
      recipe.score = recipe.gain * coverage / cost;
      if (recipe.score > best.score) best = recipe;
      if (kept.empty()) break;
      const auto size = [&](BufferId buffer) { return std::pair(dataflow_.bytesOf(buffer), buffer); };
      recipe.steps.push_back(dataflow_.writerOf(std::ranges::max(kept, {}, size)));
    }
    return best;
  }

  void accountForLastStep(Recipe& recipe, SmallVector<BufferId, 4>& kept) const {
    const Dataflow::StepFacts& step = dataflow_.step(recipe.steps.back());
    for (const BufferId buffer : step.writes) {
      const auto* place = std::ranges::find(kept, buffer);
      const bool wasKept = place != kept.end();
      if (wasKept) kept.erase(place);
      if (wasKept || (isIdleAtPeak(buffer) && nextRead(buffer) >= recipe.time))
        recipe.gain += static_cast<double>(dataflow_.bytesOf(buffer));
    }
    for (const BufferId buffer : step.reads) {
      if (isAtHand(buffer, recipe.time) || std::ranges::count(kept, buffer) > 0 ||
          std::ranges::count(recipe.steps, dataflow_.writerOf(buffer)) > 0)
        continue;
      kept.push_back(buffer);
      recipe.gain -= static_cast<double>(dataflow_.bytesOf(buffer));
    }
  }

  /// The first recipes, up to the gain of a round. One that drops what another reads waits for the next round, which
  /// knows its new cost; and so do those that are much worse than it.
  std::vector<Recipe> bestIndependent(const std::vector<Recipe>& recipes) const {
    std::vector<bool> isRepeated(dataflow_.stepCount());
    std::vector<bool> isRead(dataflow_.stepCount());
    const auto interferes = [&](StepId id) {
      const auto isRemade = [&](BufferId buffer) { return isRepeated[dataflow_.writerOf(buffer)]; };
      return isRepeated[id] || isRead[id] || std::ranges::any_of(dataflow_.step(id).reads, isRemade);
    };
    std::vector<Recipe> chosen;
    double gain = 0;
    double leastScore = 0;
    for (const Recipe& recipe : recipes) {
      if (gain >= kGainOfRound * peakBytes_ || recipe.score < leastScore) break;
      if (std::ranges::any_of(recipe.steps, interferes)) {
        leastScore = std::max(leastScore, recipe.score / 2);
        continue;
      }
      for (const StepId id : recipe.steps) {
        isRepeated[id] = true;
        for (const BufferId buffer : dataflow_.step(id).reads) isRead[dataflow_.writerOf(buffer)] = true;
      }
      gain += chosen.emplace_back(recipe).gain;
    }
    return chosen;
  }

  StepSequence with(const std::vector<Recipe>& recipes) const {
    // Ids are in topological order, so sorting puts the steps of a recipe in order.
    std::vector<std::pair<Time, StepId>> added;
    std::vector<bool> hasMoved(sequence_.size());
    for (const Recipe& recipe : recipes) {
      for (const StepId id : recipe.steps) {
        added.emplace_back(recipe.time, id);
        if (const Time time = runThatMoves(recipe, id); time != kNever) hasMoved[time] = true;
      }
    }
    std::ranges::sort(added);
    StepSequence result;
    auto next = added.begin();
    for (Time time = 0; time < std::ssize(sequence_); ++time) {
      for (; next != added.end() && next->first == time; ++next) result.push_back(next->second);
      if (!hasMoved[time]) result.push_back(sequence_[time]);
    }
    return result;
  }

  const Dataflow& dataflow_;
  std::span<const double> costs_;
  const StepSequence& sequence_;
  Time peak_ = 0;
  double peakBytes_ = 0;
  /// For each step.
  std::vector<Times> runs_;
  /// For each buffer.
  std::vector<Times> reads_;
  /// For each time, the area of the profile's top so far.
  std::vector<double> areaBefore_;
  /// For each time, the cost of the unbroken run of recomputed steps that begins there.
  std::vector<double> recomputedFrom_;
};

}  // namespace

Rematerializer::Rematerializer(const Dataflow& dataflow, StepSequence order)
    : dataflow_(&dataflow),
      costs_(mapped(dataflow.schedule().steps, [&](const Step& step) { return costOf(dataflow.schedule(), step); })),
      sequence_(std::move(order)),
      leastPeak_(dataflow.peakBytes(sequence_)) {}

std::optional<StepSequence> Rematerializer::next() {
  for (int round = 0; round < kPatience && leastPeak_ > 0; ++round) {
    checkCancelled();
    std::optional<StepSequence> lowered = Round(*dataflow_, costs_, sequence_).run();
    if (!lowered) break;
    sequence_ = std::move(*lowered);
    const size_t peak = dataflow_->peakBytes(sequence_);
    if (static_cast<double>(peak) > (1 - kLeastGain) * static_cast<double>(leastPeak_)) continue;
    leastPeak_ = peak;
    return sequence_;
  }
  return std::nullopt;
}

}  // namespace dodiff
