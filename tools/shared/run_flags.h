#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// --kernels, --large-winograd-tiles, --mixed-precision and --memory-budget.
void declareKernelFlags(CLI::App& app, CompileOptions& options);

/// Those, and --threads, --seed, --no-optimize, --bench, --json, --profile and --trace.
struct RunFlags {
  void declare(CLI::App& app);
  void applyTo(SameDiff& model) const;
  /// Prints or saves the profile that `measure` returns, if the flags ask for one.
  void showProfile(const std::function<std::vector<KernelProfile>()>& measure) const;

  CompileOptions options;
  std::optional<uint64_t> seed;
  std::optional<double> benchSeconds;
  bool json = false;
  bool profile = false;
  std::optional<std::string> tracePath;
};

/// The most memory that this process has held.
double peakMegabytes();

double millisecondsOf(const std::function<void()>& action);

/// There is at least one.
double medianOf(std::vector<double> times);

/// Repeats the action for about that long, after a warm-up of a tenth of it. Each phase has at least one call.
double medianMilliseconds(const std::function<void()>& action, double seconds);

}  // namespace dodiff::tools
