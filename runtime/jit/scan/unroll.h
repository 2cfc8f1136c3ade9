#pragma once

#include <optional>

#include "graph/tensor/binding.h"
#include "runtime/jit/scan/scalar_graph.h"

namespace dodiff::jit {

/// An array of a body. If it has a batch axis, its scalars stand for any one index of the batch. Their size along that
/// axis is 1, unless a reshape has merged the batch with the axes after it.
struct BodyArray {
  ScalarArray scalars;
  std::optional<size_t> batchAxis;
};

/// One step of a scan, as scalars.
struct UnrolledBody {
  /// A reduction over the batch axis. Its result is an input of the scalar graph.
  struct Total {
    ScalarArray terms;
    ReduceOp reduceOp;
    size_t input;
  };

  /// Whether an input has other elements in each step.
  bool changes(size_t input) const { return input < firstCapture || input >= firstTotal(); }
  size_t firstTotal() const { return inputs.size() - totals.size(); }
  /// For each scalar, whether one of `roots` depends on it, in the same step or through the states.
  std::vector<bool> reachedFrom(std::vector<Scalar> roots) const;
  /// The width that those scalars need.
  Width widthOf(const std::vector<bool>& reached) const;

  ScalarGraph graph;
  size_t states = 0;
  size_t firstCapture = 0;
  /// Whether the last output says if there is another step, as in a `loop`.
  bool hasCondition = false;
  /// The size of the batch, or 0.
  int64_t batch = 0;
  /// The body's parameters, then `leaves`, then the totals.
  std::vector<BodyArray> inputs;
  std::vector<BodyArray> outputs;
  /// The leaves, other than parameters, whose elements are read from memory.
  ValueIds leaves;
  std::vector<Total> totals;
};

/// Unrolls the specialized body of a scan or loop, or returns nothing if it is too large or has an op that cannot be
/// unrolled.
///
/// Unless `batch` is 0, each axis whose size is a multiple of it is taken for a batch axis, and is not unrolled. Then
/// it also returns nothing if an element depends on those at other indices of the batch, other than as a total does.
///
/// The result holds for any binding that gives the body's values the same sizes, and the same contents to those that
/// follow from sizes and select elements.
std::optional<UnrolledBody> unroll(const Graph& body, const Node& scan, const Binding& binding, int64_t batch);

}  // namespace dodiff::jit
