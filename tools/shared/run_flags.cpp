#include "tools/shared/run_flags.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>

namespace dodiff::tools {
namespace {

std::string checkDuration(const std::string& text) {
  const double seconds = std::strtod(text.c_str(), nullptr);
  return seconds > 0 && std::isfinite(seconds) ? "" : text + " is not a positive number of seconds";
}

/// A number with an optional k, M, G or T, each a power of 1000; with an i after it, of 1024. A B may follow.
std::optional<size_t> parseBytes(const std::string& text) {
  char* end = nullptr;
  double bytes = std::strtod(text.c_str(), &end);
  if (end == text.c_str()) return std::nullopt;
  std::string unit = CLI::detail::to_lower(CLI::detail::trim_copy(end));
  if (unit.ends_with('b')) unit.pop_back();
  if (!unit.empty()) {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    if (power == std::string_view::npos || (unit.size() > 1 && unit.substr(1) != "i")) return std::nullopt;
    bytes *= std::pow(unit.size() > 1 ? 1024 : 1000, power + 1);
  }
  const bool isInRange = bytes == 0 || (bytes >= 1 && bytes < static_cast<double>(INT64_MAX));
  return isInRange ? std::optional(static_cast<size_t>(std::llround(bytes))) : std::nullopt;
}

std::vector<double> timeRepeatedly(const std::function<void()>& action, double seconds) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<double> times;
  do {
    times.push_back(millisecondsOf(action));
  } while (std::chrono::steady_clock::now() - start < std::chrono::duration<double>(seconds));
  return times;
}

}  // namespace

void declareKernelFlags(CLI::App& app, CompileOptions& options) {
  const std::map<std::string, Kernels> choices = {
      {"auto", Kernels::automatic}, {"onednn", Kernels::oneDnn}, {"own", Kernels::own}};
  app.add_option_function<std::string>(
         "--kernels", [&options, choices](const std::string& name) { options.kernels = choices.at(name); },
         "Run matmuls and convolutions on oneDNN's kernels or on dodiff's own, wherever they can")
      ->transform(CLI::IsMember(choices, CLI::ignore_case));
  app.add_flag("--large-winograd-tiles", options.largeWinogradTiles, "Run 3x3 convolutions faster and less exactly");
  app.add_flag("--mixed-precision", options.mixedPrecision, "Multiply in bf16 where the processor is faster at that");
  app.add_option_function<std::string>(
         "--memory-budget", [&options](const std::string& text) { options.memoryBudget = parseBytes(text).value(); },
         "Recompute activations so that they take at most this, such as 512M or 1.5G")
      ->check(
          [](const std::string& text) { return parseBytes(text) ? "" : text + " is not a size such as 512M or 1.5G"; })
      ->type_name("BYTES");
}

void RunFlags::declare(CLI::App& app) {
  app.add_option("--threads", options.threads, "Use at most N threads; the default is one for each usable core")
      ->check(CLI::Range(1, CompileOptions::kMaxThreads).description(""))
      ->type_name("N");
  app.add_option("--seed", seed, "Replace the model's random seed")->type_name("N");
  app.add_flag_callback("--no-optimize", [this] { options.optimize = false; }, "Run op by op");
  declareKernelFlags(app, options);
  app.add_option("--bench", benchSeconds, "Repeat for this long, and report the median time")
      ->check(checkDuration)
      ->type_name("SECONDS");
  app.add_flag("--json", json, "Print one JSON object with the figures, and nothing else");
  app.add_flag("--profile", profile, "Print the time that each kernel takes");
  app.add_option("--trace", tracePath, "Write these times as a trace that Perfetto opens")->type_name("FILE");
}

void RunFlags::applyTo(SameDiff& model) const {
  model.setCompileOptions(options);
  if (seed) model.setSeed(*seed);
}

void RunFlags::showProfile(const std::function<std::vector<KernelProfile>()>& measure) const {
  if (!profile && !tracePath) return;
  const std::vector<KernelProfile> kernels = measure();
  if (profile) (json ? std::cerr : std::cout) << toString(kernels);
  if (tracePath) saveText(toTrace(kernels), *tracePath);
}

// `getrusage` would count what the process that started this one held.
double peakMegabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024 / 1e6;
}

double millisecondsOf(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double medianOf(std::vector<double> times) {
  const auto middle = times.begin() + (std::ssize(times) / 2);
  std::ranges::nth_element(times, middle);
  return *middle;
}

double medianMilliseconds(const std::function<void()>& action, double seconds) {
  timeRepeatedly(action, seconds / 10);
  return medianOf(timeRepeatedly(action, seconds));
}

}  // namespace dodiff::tools
