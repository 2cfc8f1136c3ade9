#pragma once

// What the rules of the ops with regions share.

#include <optional>
#include <span>

#include "graph/gradient_flow.h"
#include "graph/support/lists.h"
#include "graph/transform_rules.h"
#include "ops/control_flow/ops.h"
#include "ops/control_flow/trace.h"

namespace dodiff {

/// The element types of a region's results. Throws unless its parameters have those of the operands after the first.
DTypes checkRegion(const InferContext& c, size_t region = 0);

/// Throws unless the value is one bool.
void checkCondition(const Type& type);
bool holds(const Tensor& condition);

/// Whether the two can be equal once all sizes are known.
bool canMatch(const Type& a, const Type& b);

/// Throws unless a body returns its states in their element types. `results` may go on with its outputs.
void checkStateTypes(const Types& states, const Types& results);

Types typesOf(const Graph& graph, const ValueIds& values);
Types typesOf(const Variables& values);

/// All that inference knows about the value.
Value factsOf(const SDVariable& x);

/// The same for one example of it.
Value exampleFacts(const MappedValue& x);

/// What is known about the operands after the first.
std::vector<Value> argumentsOf(const InferContext& c);
std::vector<Value> argumentsOf(const BuildContext& c);
std::vector<Value> argumentsOf(const EvalContext& c);

/// The types of a region's results for these arguments, by its nodes' shape rules. Throws if one does.
Types replay(const Graph& region, std::span<const Value> arguments);
/// Absent if the region does not fit the arguments, which is an error only once it runs.
std::optional<Types> tryReplay(const Graph& region, std::span<const Value> arguments);

/// The types of the stacked results of a body that never runs. Sizes that only running could tell are 0.
Types typesOfNoSteps(const Graph& body, std::span<const Value> arguments);

/// The outputs of the steps that have run so far.
class StepOutputs {
 public:
  explicit StepOutputs(size_t resultCount) : rows_(resultCount) {}

  /// Throws once all that is kept passes the limit on memory.
  void add(size_t result, Tensor row);
  std::span<Tensor> of(size_t result) { return rows_[result]; }

 private:
  std::vector<std::vector<Tensor>> rows_;
  uint64_t bytes_ = 0;
};

/// The values of one output, one for each step, along a new axis 0. Throws if their shapes differ.
Tensor stacked(std::span<const Tensor> rows);

/// A copy under the same ids that knows what follows from the arguments, as the rules of a transformation need ranks
/// and axes. A branch that does not fit them is never taken, and stays as it is.
std::shared_ptr<Graph> informedBy(const Graph& region, std::span<const Value> arguments);

using IndexTest = std::function<bool(size_t)>;

/// The values that change, in some step, with the parameters for which `isSource` holds.
ValueSet activeInBody(const Graph& body, size_t stateCount, const IndexTest& isSource);
/// For each result of the body, whether its derivative is needed, in some step, for those for which `isRoot` holds.
std::vector<bool> reachedResults(const Graph& body, size_t stateCount, const ValueSet& active, const IndexTest& isRoot);

/// A copy of a region that goes on to differentiate it, for the node of a `GradContext`.
struct Backward {
  /// `arguments` hold in each run of the region. Its first `stateCount` results come back as its first parameters.
  Backward(const GradContext& c, const Graph& region, std::span<const Value> arguments, size_t stateCount);

  std::shared_ptr<Graph> graph;
  /// The states that a gradient passes from step to step, and the other results at which one arrives.
  std::vector<size_t> states;
  std::vector<size_t> outputs;
  /// New parameters for those gradients.
  ValueIds stateGrads;
  ValueIds outputGrads;
  /// For each of the region's parameters, its gradient if that is wanted and not zero. Each of `states` has one.
  Variables gradients;
};

}  // namespace dodiff
