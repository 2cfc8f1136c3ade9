#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// --threads, --seed, --no-optimize, --bench and --json.
struct RunFlags {
  void declare(CLI::App& app);
  void applyTo(SameDiff& model) const;

  CompileOptions options;
  std::optional<uint64_t> seed;
  std::optional<double> benchSeconds;
  bool json = false;
};

double millisecondsOf(const std::function<void()>& action);

/// Repeats the action for about that long, after a warm-up of a tenth of it. Each phase has at least one call.
double medianMilliseconds(const std::function<void()>& action, double seconds);

}  // namespace dodiff::tools
