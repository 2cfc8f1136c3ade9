#pragma once

#include <absl/functional/function_ref.h>

#include "graph/tensor/guards.h"
#include "runtime/lower/lowering.h"

namespace dodiff {

/// Calls `compile` with what is known about the inputs of a plannable graph for all calls like this one, under `Guards`
/// if anything is left open. `call` has their types, and the contents of those that decide sizes. A symbol stands for
/// each size that the graph does not fix, and for each integer of those contents.
///
/// If that throws, it calls `compile` again with `call` itself, so that the message has the numbers.
void withSymbolicInputs(const Graph& graph, std::span<const Value> call,
                        absl::FunctionRef<void(std::span<const Value>)> compile);

/// Within such a `compile`: the graph for the sizes of the call.
Graph boundToCall(Graph graph);

/// A plannable graph, compiled for all calls that pass the guards of a first one. Thread-safe.
class Program {
 public:
  Program(const Graph& graph, std::span<const Value> call, const CompileOptions& options);

  /// Absent unless the inputs pass the guards.
  std::optional<Binding> bind(std::span<const Tensor> inputs) const;

  const std::shared_ptr<const Lowering>& lowering() const { return lowering_; }

 private:
  std::vector<Value> inputs_;
  SizeProgram sizes_;
  std::shared_ptr<const Lowering> lowering_;
};

}  // namespace dodiff
