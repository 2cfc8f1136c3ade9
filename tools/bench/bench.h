#pragma once

// To add a benchmark, define a `Benchmark` in a new file of this folder.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <dodiff/samediff.h>

namespace dodiff::bench {

/// Makes a benchmark known to `dodiff-bench`.
struct Benchmark {
  Benchmark(std::string name, std::function<void()> run);
};

using Action = std::function<void()>;

/// The time of one call, in seconds.
struct Timing {
  double lowerQuartile = 0;
  double median = 0;
  double upperQuartile = 0;
};

double secondsOf(const Action& action);
Timing quartiles(std::vector<double> samples);

/// Times the actions in turns after a warm-up, so that all meet the same disturbances.
std::vector<Timing> race(const std::vector<Action>& actions, double secondsForEach = 0.3);
inline Timing measure(const Action& action) { return race({action}).front(); }

/// Prints a line of results.
void report(std::string_view label, const Timing& timing);
void report(std::string_view label, double value);
/// Prints a figure with its goal. If it is over the limit, the program ends with status 1.
void reportAtMost(std::string_view label, double value, double limit);

/// Some outputs of a graph with their feeds, for timing. Each call writes into the same tensors.
class Call {
 public:
  Call(const SameDiff& sd, const VariableList& outputs, TensorMap feeds);

  void operator()() { executable_.run(inputs_, outputs_); }
  /// The bytes that all kernels read and write, over those of the inputs and outputs.
  double passesOverMemory();
  /// The kernel with the most flops.
  KernelProfile heaviestKernel() const;
  /// Prints the kernels' times, if the command line asks for them.
  void showProfile() const;

 private:
  Executable executable_;
  TensorMap feeds_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

/// Adds a placeholder for f32 values drawn by `init`, and puts these among the feeds.
SDVariable randomInput(SameDiff& sd, TensorMap& feeds, const std::string& name, const Sizes& sizes,
                       const WeightInit& init = init::normal(0, 1));

}  // namespace dodiff::bench
