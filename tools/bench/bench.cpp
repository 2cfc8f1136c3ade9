#include "tools/bench/bench.h"

#include <algorithm>
#include <chrono>
#include <map>

#include <fmt/format.h>
#include <omp.h>

namespace dodiff::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kTurns = 5;
/// Calls are timed in batches that last at least this long, so that reading the clock does not count.
constexpr double kLeastBatchSeconds = 20e-6;

struct Session {
  std::map<std::string, std::function<void()>> benchmarks;
  bool showsProfiles = false;
  bool missedGoal = false;
};

Session& session() {
  static Session instance;
  return instance;
}

double secondsPerCall(const Action& action, int64_t calls) {
  const Clock::time_point start = Clock::now();
  for (int64_t call = 0; call < calls; ++call) action();
  return std::chrono::duration<double>(Clock::now() - start).count() / static_cast<double>(calls);
}

void takeTurn(const Action& action, double seconds, std::vector<double>& samples) {
  const auto calls = 1 + static_cast<int64_t>(kLeastBatchSeconds / secondsPerCall(action, 1));
  double spent = 0;
  while (spent < seconds) spent += samples.emplace_back(secondsPerCall(action, calls)) * calls;
}

double bytesOf(std::span<const Tensor> tensors) {
  double total = 0;
  for (const Tensor& tensor : tensors) total += static_cast<double>(tensor.bytes().size());
  return total;
}

int printUsage() {
  fmt::println(stderr,
               "usage: dodiff-bench [--profile] [NAME...]\n\nRuns the benchmarks whose names begin with a NAME:");
  for (const auto& [name, run] : session().benchmarks) fmt::println(stderr, "  {}", name);
  return 2;
}

int runBenchmarks(std::vector<std::string> prefixes) {
  session().showsProfiles = std::erase(prefixes, "--profile") > 0;
  if (prefixes.empty()) prefixes.emplace_back();
  std::vector<std::string> chosen;
  for (const std::string& prefix : prefixes) {
    const size_t before = chosen.size();
    for (const auto& [name, run] : session().benchmarks) {
      if (name.starts_with(prefix)) chosen.push_back(name);
    }
    if (chosen.size() == before) return printUsage();
  }
  fmt::println("On up to {} threads. Times are medians, with the quartiles in brackets.", omp_get_max_threads());
  for (const std::string& name : chosen) {
    fmt::println("\n{}", name);
    session().benchmarks.at(name)();
  }
  return session().missedGoal ? 1 : 0;
}

}  // namespace

Benchmark::Benchmark(std::string name, std::function<void()> run) {
  session().benchmarks.emplace(std::move(name), std::move(run));
}

double secondsOf(const Action& action) { return secondsPerCall(action, 1); }

Timing quartiles(std::vector<double> samples) {
  std::ranges::sort(samples);
  const auto at = [&](size_t quarter) { return samples[samples.size() * quarter / 4]; };
  return {at(1), at(2), at(3)};
}

std::vector<Timing> race(const std::vector<Action>& actions, double secondsForEach) {
  for (const Action& action : actions) action();
  std::vector<std::vector<double>> samples(actions.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < actions.size(); ++i) takeTurn(actions[i], secondsForEach / kTurns, samples[i]);
  }
  std::vector<Timing> timings(actions.size());
  std::ranges::transform(samples, timings.begin(), quartiles);
  return timings;
}

void report(std::string_view label, const Timing& timing) {
  fmt::println("  {:48} {:9.4f} ms [{:.4f}, {:.4f}]", label, timing.median * 1e3, timing.lowerQuartile * 1e3,
               timing.upperQuartile * 1e3);
}

void report(std::string_view label, double value) { fmt::println("  {:48} {:9.2f}", label, value); }

void reportAtMost(std::string_view label, double value, double limit) {
  const bool isMet = value <= limit;
  fmt::println("  {:48} {:9.2f}    goal: at most {}{}", label, value, limit, isMet ? "" : ", MISSED");
  session().missedGoal |= !isMet;
}

Call::Call(const SameDiff& sd, const VariableList& outputs, TensorMap feeds)
    : executable_(sd.compile(outputs)), feeds_(std::move(feeds)), outputs_(executable_.outputNames().size()) {
  for (const std::string& name : executable_.inputNames()) inputs_.push_back(feeds_.at(name));
}

double Call::passesOverMemory() {
  (*this)();
  double moved = 0;
  for (const KernelProfile& kernel : executable_.profile(feeds_, 1)) moved += kernel.bytes;
  return moved / (bytesOf(inputs_) + bytesOf(outputs_));
}

KernelProfile Call::heaviestKernel() const {
  return std::ranges::max(executable_.profile(feeds_, 1), {}, &KernelProfile::flops);
}

void Call::showProfile() const {
  if (session().showsProfiles) fmt::print("{}", toString(executable_.profile(feeds_)));
}

SDVariable randomInput(SameDiff& sd, TensorMap& feeds, const std::string& name, const Sizes& sizes,
                       const WeightInit& init) {
  feeds[name] = init(sizes, feeds.size()).castTo(DType::f32);
  return sd.placeHolder(name, DType::f32, Shape(sizes.begin(), sizes.end()));
}

}  // namespace dodiff::bench

int main(int argc, char** argv) {
  try {
    return dodiff::bench::runBenchmarks({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::println(stderr, "dodiff-bench: {}", error.what());
    return 1;
  }
}
