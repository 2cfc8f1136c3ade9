#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <dodiff/session.h>
#include <dodiff/tensor.h>

namespace dodiff {

/// Whose kernels run matmuls, convolutions and their gradients.
enum class Kernels : uint8_t {
  automatic,  ///< dodiff's, but on x86 oneDNN's for f32 of fixed sizes, unless dodiff's are clearly faster there.
  oneDnn,     ///< oneDNN's, wherever it has one.
  own,        ///< dodiff's, wherever it has one.
};

struct CompileOptions {
  static constexpr int kMaxThreads = 1024;

  /// The most threads that one run uses, up to `kMaxThreads`. 0 takes OMP_NUM_THREADS, or else one for each core that
  /// CPU affinity and a container's quota allow. Results have the same bits however many of them turn out to be free.
  int threads = 0;
  /// Without it, each op runs by itself in its plain implementation.
  bool optimize = true;
  /// Without it, a graph that has no gradients may fuse ReLU and clip in a way that turns NaN into a number.
  bool strictNan = true;
  /// For how many sets of input sizes the plan is kept. Making one compiles nothing, and takes a fraction of a run.
  size_t planCacheSize = 64;
  /// Lets 3x3 convolutions and their gradients use Winograd's F(4x4, 3x3). It is faster, but rounding errors then
  /// follow the largest input in a 6x6 tile, and not in an output's own window.
  bool largeWinogradTiles = false;
  Kernels kernels = Kernels::automatic;
  /// Lets f32 matmuls and convolutions round their operands to bf16, where the processor multiplies that faster.
  /// Sums, results and variables stay f32.
  bool mixedPrecision = false;
  /// The most bytes that the temporaries of a run or a training step may take, or 0 for no limit. Activations are
  /// recomputed to meet it. If that is not enough, the run throws, and says how much it needs.
  size_t memoryBudget = 0;
};

/// What one kernel cost in a run.
struct KernelProfile {
  /// The op and the value that it computes.
  std::string name;
  std::string implementation;
  double seconds = 0;
  /// Counted for matmuls, convolutions, attention and scans only.
  double flops = 0;
  /// The size of its operands and results.
  double bytes = 0;
};

/// A table with a line for each kernel, the slowest first.
DODIFF_API std::string toString(std::span<const KernelProfile> profile);
/// The kernels one after the other, as JSON in the trace event format, which Perfetto opens.
DODIFF_API std::string toTrace(std::span<const KernelProfile> profile);

/// What a search for a fault has found.
struct Finding {
  /// The name of the node at fault. For a part of a gradient, that of the forward node.
  std::string node;
  /// For people.
  std::string message;
  /// False if later ops remove the fault, as `where` does for a branch that is not taken.
  bool reachesOutputs = true;
};

/// Some outputs of a graph, compiled. The first run compiles them for all input sizes.
///
/// Many threads may run it at once. It sees the variables' current values, which must not change during a run.
/// Later edits to the graph do not affect it, and it may outlive its SameDiff. Copies share their plans.
class DODIFF_API Executable {
 public:
  /// The values to feed: the placeholders that the outputs reach, and whatever else was compiled as fed.
  const std::vector<std::string>& inputNames() const;
  const std::vector<std::string>& outputNames() const;

  /// Returns the outputs by name. Feeds for placeholders that the outputs do not reach are ignored.
  /// Throws if a feed is missing, unknown or of the wrong type or shape.
  TensorMap run(const TensorMap& feeds) const;

  /// Takes one tensor for each of `inputNames` and `outputNames`. An output that has the result's type and shape is
  /// written in place, and any other is replaced; but one that borrows memory and does not fit is an error.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const;

  /// Starts a series of calls in which these outputs are the next call's inputs. Throws if a pattern matches no output,
  /// or if an output does not fit its input.
  Session session(const std::vector<Carry>& carried) const;

  /// Runs once to warm up, then `repeats` times, and returns each kernel's median time, in the order of the run.
  std::vector<KernelProfile> profile(const TensorMap& feeds, int repeats = 10) const;

  /// Compares the optimized run with the op-by-op one. If an output differs by more than `tolerance` times its largest
  /// value, returns the first pass or kernel, and the first node, that differ.
  std::optional<Finding> findDifference(const TensorMap& feeds, double tolerance = 1e-3) const;

  /// Runs op by op, and returns the first node that makes a NaN or an infinity which reaches an output; or, if none
  /// does, the first that makes one at all. A feed or a variable that holds one counts as such a node.
  std::optional<Finding> findNonFinite(const TensorMap& feeds) const;

 private:
  friend class SameDiff;
  friend class Session;
  struct Impl;
  explicit Executable(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace dodiff
