#pragma once

// A graph is compiled once, on symbolic sizes. Where a rule has to know more than their form tells, such as whether two
// are equal, it gets the answer for the sizes of the first call, the hint. The question and its answer become a guard,
// and the compiled graph serves all sizes that pass its guards.
//
// Nothing reads the hint but through a guard. So all sizes that pass would have compiled to the very same graph.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "graph/tensor/binding.h"

namespace dodiff {

/// What a compiled graph does on the host for new sizes: it checks its guards, and computes what follows from sizes.
class SizeProgram {
 public:
  /// Completes a binding that has the inputs' symbols and tensors. Absent if a guard fails.
  std::optional<Binding> run(Binding binding) const;

 private:
  friend class Guards;

  /// Each may add to the binding, and returns whether to go on.
  std::vector<std::function<bool(Binding&)>> steps_;
};

/// Records a `SizeProgram`. While it lives, it answers the questions of its thread.
class Guards {
 public:
  using Computation = std::function<std::vector<Tensor>(const Binding&)>;

  /// `hint` has the inputs' symbols and tensors.
  explicit Guards(Binding hint);
  Guards(const Guards&) = delete;
  Guards& operator=(const Guards&) = delete;
  ~Guards();

  /// Null unless this thread is compiling.
  static Guards* current();
  static Dim symbol(size_t index);

  const SizeProgram& program() const { return program_; }
  /// With all that has been computed so far.
  const Binding& hint() const { return hint_; }

  // These take what `isBindable`.

  /// If so, one symbol is from now on replaced by an expression over the others, where there is one.
  bool isZero(const Dim& dim);
  bool isNonNegative(const Dim& dim);
  /// The same size with those replacements.
  Dim simplified(const Dim& dim) const;
  size_t replacementCount() const { return replacements_.size(); }

  /// Has tensors computed for each binding, once for each key, and returns the slot of the first. The guard is that
  /// the computation succeeds or, if it throws for the hint, that it throws.
  size_t compute(const std::string& key, const Computation& computation);
  /// Expressions for the elements of an integer tensor. Their number and their signs are guarded.
  std::vector<Dim> elementsOf(size_t slot);
  /// The tensor, all of which is guarded.
  Tensor fixed(size_t slot);

 private:
  /// Guards that `test` gives for the size what it does for the hint, and returns that.
  bool guard(const Dim& dim, bool (*test)(int64_t), char testName);
  void solve(const Dim& zero);

  Guards* outer_;
  Binding hint_;
  SizeProgram program_;
  std::map<size_t, Dim> replacements_;
  std::unordered_set<std::string> asked_;
  std::unordered_map<std::string, size_t> slots_;
  std::map<size_t, std::vector<Dim>> elements_;
};

// Questions for shape rules. Unless the sizes are numbers or a graph is being compiled, the answer is mostly absent.

std::optional<bool> areEqual(const Dim& a, const Dim& b);
std::optional<bool> isLess(const Dim& a, const Dim& b);
/// An unknown if there is no answer.
Dim larger(const Dim& a, const Dim& b);
Dim smaller(const Dim& a, const Dim& b);

}  // namespace dodiff
