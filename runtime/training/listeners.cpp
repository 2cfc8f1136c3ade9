#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <ostream>
#include <span>

#include <dodiff/listeners.h>
#include <dodiff/samediff.h>

#include "graph/support/fail.h"

namespace dodiff {
namespace {

using Clock = std::chrono::steady_clock;

double secondsSince(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// A hook that calls a member of an object that it shares with other hooks, on rank 0.
template <class T>
Listener::Hook onFirstRank(const std::shared_ptr<T>& object, void (T::*member)(const FitState&)) {
  return [=](const FitState& fit) {
    if (fit.rank == 0) std::invoke(member, *object, fit);
  };
}

class Progress {
 public:
  Progress(std::ostream& stream, ProgressStyle style) : stream_(stream), style_(style) {}

  void start(const FitState& fit) {
    shownAt_ = Clock::now();
    shownSteps_ = fit.history.stepLosses.size();
  }

  void stepDone(const FitState& fit) {
    if (secondsSince(shownAt_) < (style_ == ProgressStyle::bar ? 0.1 : 10)) return;
    if (style_ == ProgressStyle::bar) {
      stream_ << kClearLine << bar(fit) << recentSteps(fit) << std::flush;
    } else {
      printLine(recentSteps(fit));
    }
    start(fit);
  }

  void epochDone(const FitState& fit) {
    const History& history = fit.history;
    const std::string validation = history.validationLosses.empty()
                                       ? ""
                                       : fmt::format(", validation loss {:.5g}", history.validationLosses.back());
    printLine(fmt::format("epoch {}: loss {:.5g}{}", fit.progress.epochs, history.epochLosses.back(), validation));
  }

  void finish(const FitState&) {
    if (style_ == ProgressStyle::bar) stream_ << kClearLine << std::flush;
  }

 private:
  static constexpr std::string_view kClearLine = "\r\x1b[K";
  static constexpr size_t kBarWidth = 20;

  static std::string bar(const FitState& fit) {
    if (!fit.plannedSteps) return "";
    const size_t filled = kBarWidth * fit.history.stepLosses.size() / std::max<size_t>(*fit.plannedSteps, 1);
    return fmt::format("[{:{}}] ", std::string(std::min(filled, kBarWidth), '='), kBarWidth);
  }

  /// The mean loss and the pace since the last report.
  std::string recentSteps(const FitState& fit) const {
    const std::span<const double> all = fit.history.stepLosses;
    const auto count = static_cast<double>(all.size() - shownSteps_);
    const double loss = std::accumulate(all.begin() + static_cast<ptrdiff_t>(shownSteps_), all.end(), 0.0) / count;
    const double pace = secondsSince(shownAt_) / count;
    const std::string figures = fmt::format("loss {:.4g}, {:.3g} ms a step", loss, pace * 1e3);
    if (!fit.plannedSteps) return fmt::format("step {}: {}", all.size(), figures);
    const double left = pace * static_cast<double>(*fit.plannedSteps - std::ssize(all));
    return fmt::format("step {}/{}: {}, {:.0f} s left", all.size(), *fit.plannedSteps, figures, left);
  }

  void printLine(const std::string& line) {
    stream_ << (style_ == ProgressStyle::bar ? kClearLine : "") << line << '\n' << std::flush;
  }

  std::ostream& stream_;
  ProgressStyle style_;
  Clock::time_point shownAt_;
  size_t shownSteps_ = 0;
};

class Checkpoints {
 public:
  Checkpoints(std::filesystem::path path, const CheckpointOptions& options)
      : path_(std::move(path)), options_(options) {}

  void start(const FitState&) {
    checkSavePath(path_, FileKind::checkpoint);
    savedAt_ = Clock::now();
  }

  void stepDone(const FitState& fit) {
    const bool isLate = options_.everySeconds > 0 && secondsSince(savedAt_) >= options_.everySeconds;
    if (isLate || isDue(fit.history.stepLosses, options_.everySteps)) save(fit);
  }

  void epochDone(const FitState& fit) {
    if (isDue(fit.history.epochLosses, options_.everyEpochs)) save(fit);
  }

  void save(const FitState& fit) {
    fit.model.saveCheckpoint(path_, {.withoutBase = options_.withoutBase});
    savedAt_ = Clock::now();
  }

 private:
  static bool isDue(const std::vector<double>& losses, int64_t period) {
    return period > 0 && std::ssize(losses) % period == 0;
  }

  std::filesystem::path path_;
  CheckpointOptions options_;
  Clock::time_point savedAt_;
};

/// It keeps no state of its own, so it resumes with the history.
void stopEarly(const EarlyStoppingOptions& options, FitState& fit) {
  const History& history = fit.history;
  if (history.epochEnds.empty() || history.epochEnds.back() != std::ssize(history.stepLosses)) return;
  double best = HUGE_VAL;
  int64_t idleEpochs = 0;
  for (const double loss : history.validationLosses.empty() ? history.epochLosses : history.validationLosses) {
    const bool improves = loss < best - options.minImprovement;
    if (improves) best = loss;
    idleEpochs = improves ? 0 : idleEpochs + 1;
  }
  if (idleEpochs == 0 && options.restoreBest) fit.isBest = true;
  if (idleEpochs >= options.patience) fit.stop = true;
}

}  // namespace

Listener listeners::progress(std::ostream& stream, ProgressStyle style) {
  const auto shown = std::make_shared<Progress>(stream, style);
  return {onFirstRank(shown, &Progress::start), onFirstRank(shown, &Progress::stepDone),
          onFirstRank(shown, &Progress::epochDone), onFirstRank(shown, &Progress::finish)};
}

Listener listeners::checkpoints(const std::filesystem::path& path, const CheckpointOptions& options) {
  if (options.everySteps < 0 || options.everyEpochs < 0 || options.everySeconds < 0)
    fail("the time between checkpoints cannot be negative");
  const auto saver = std::make_shared<Checkpoints>(path, options);
  return {onFirstRank(saver, &Checkpoints::start), onFirstRank(saver, &Checkpoints::stepDone),
          onFirstRank(saver, &Checkpoints::epochDone), onFirstRank(saver, &Checkpoints::save)};
}

Listener listeners::earlyStopping(const EarlyStoppingOptions& options) {
  if (options.patience < 1) fail("patience must be at least 1, not {}", options.patience);
  const Listener::Hook check = std::bind_front(stopEarly, options);
  return {.fitStarted = check, .epochDone = check};
}

}  // namespace dodiff
